// Operations along axes: joining, indexing, reductions, softmax and norms.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <span>

#include "cases/reference/ops.hpp"

namespace tenslet::reference {
namespace {

constexpr double unit = roundoff(float32);

using Row = std::span<Real>;

Array reduce(const Array& x, const Axes& axes, bool keepdims, DType dtype, Real (*fold)(Row)) {
  const auto is_reduced = [&](int axis) {
    if (!axes.list()) return true;
    return std::ranges::any_of(*axes.list(), [&](auto at) { return (at - axis) % x.rank() == 0; });
  };
  Dims order;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_reduced(axis)) order.push_back(axis);
    if (!is_reduced(axis) || keepdims) shape.push_back(is_reduced(axis) ? 1 : x.size(axis));
  }
  std::int64_t length = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_reduced(axis)) continue;
    order.push_back(axis);
    length *= x.size(axis);
  }
  Reader reader(x.permute(order));
  Array result(shape, dtype);
  std::vector<Real> row(length);
  for (Real& out : Row(result.data(), result.numel())) {
    for (Real& element : row) element = reader.next();
    out = fold(row);
  }
  return result;
}

Real float_sum(Row row) {
  Real total;
  double magnitude = 0;
  bool is_whole = true;
  for (const auto [value, error] : row) {
    total.value += value;
    total.error += error;
    magnitude += std::abs(value) + error;
    is_whole = is_whole && error == 0 && value == std::trunc(value);
  }
  // Small integers add up exactly, in any order.
  if (is_whole && magnitude <= 0x1p24) return total;
  const bool are_equal = std::ranges::all_of(row, [&](Real x) { return x.value == row[0].value; });
  return {total.value, total.error + summation_error(std::ssize(row), are_equal) * magnitude};
}

Real integer_sum(Row row) {
  Real total;
  for (const auto [value, error] : row) total = {total.value + value, total.error + error};
  return total;
}

/// Of exact values, no part of whose product overflows.
double product(Row row) {
  double result = 1;
  for (const Real factor : row) result *= factor.value;
  return result;
}

Real average(Row row) {
  const auto [total, error] = float_sum(row);
  const auto count = static_cast<double>(row.size());
  // Terms may be divided by up to twice their count before the sum, and flushed if then subnormal.
  const double underflow = error > 0 ? 2 * count * 0x1p-126 : 0;
  return computed(total / count, (error + 4 * unit * std::abs(total)) / count + underflow);
}

/// The position of the first NaN, or else of the first greatest of the values times `direction`.
std::size_t best(Row row, double direction) {
  std::size_t found = 0;
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (std::isnan(row[i].value)) return i;
    if (direction * row[i].value > direction * row[found].value) found = i;
  }
  return found;
}

double worst_error(Row row) { return std::ranges::max(row, {}, &Real::error).error; }

/// Applies `change` in place to each row of a copy of `x`.
template <class Change>
Array change_rows(const Array& x, int axis, DType dtype, Change change) {
  const Array rows = x.transpose(axis, -1);
  Array result(rows.shape(), dtype);
  Reader reader(rows);
  for (std::int64_t first = 0; first < rows.numel(); first += rows.size(-1)) {
    const Row row(result.data() + first, rows.size(-1));
    for (Real& element : row) element = reader.next();
    change(row);
  }
  return result.transpose(axis, -1);
}

/// Replaces each element with `step` of the last result and that element.
template <class Step>
Array scan(const Array& x, int axis, DType dtype, Step step) {
  return change_rows(x, axis, dtype, [&](Row row) {
    for (std::size_t at = 1; at < row.size(); ++at) row[at] = step(row[at - 1], row[at]);
  });
}

/// Sums of integers are exact, as are those of small whole floats.
void sum_in_turn(Row row, bool are_floats) {
  double total = 0;
  double magnitude = 0;
  bool is_whole = true;
  std::int64_t count = 0;
  for (Real& element : row) {
    total += element.value;
    magnitude += std::abs(element.value);
    is_whole = is_whole && element.value == std::trunc(element.value);
    const bool is_exact = !are_floats || (is_whole && magnitude <= 0x1p24);
    ++count;
    element = {total, is_exact ? 0 : summation_error(count) * magnitude};
  }
}

/// NaN is the greatest.
bool is_below(double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; }

/// `choose` fills in the positions that it takes from a row.
template <class Choose>
ValuesAndIndices chosen_by(const Array& x, int axis, Choose choose) {
  const auto picked = [&](DType dtype, bool gives_values) {
    return change_rows(x, axis, dtype, [&](Row row) {
      const std::vector<Real> given(row.begin(), row.end());
      std::vector<std::size_t> positions(row.size());
      std::iota(positions.begin(), positions.end(), 0);
      choose(given, positions);
      for (std::size_t at = 0; at < row.size(); ++at) {
        row[at] = {gives_values ? given[positions[at]].value : static_cast<double>(positions[at])};
      }
    });
  };
  return {picked(x.dtype(), true), picked(int32, false)};
}

ValuesAndIndices running_best(const Array& x, int axis, double direction) {
  return chosen_by(x, axis, [&](const auto& row, auto& positions) {
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t leader = positions[at - 1];
      if (is_below(direction * row[at].value, direction * row[leader].value))
        positions[at] = leader;
    }
  });
}

void softmax_row(Row row, bool is_log) {
  const double peak = row[best(row, 1)].value;
  // The exponent is rounded when it is formed, and again when it is scaled to base two.
  const auto exponent_error = [&](Real x) { return x.error + (8 + 3 * (peak - x.value)) * unit; };
  double total = 0;
  double total_error = 0;
  for (const Real x : row) {
    const double weight = std::exp(x.value - peak);
    total += weight;
    if (weight > 0) total_error += weight * std::expm1(exponent_error(x));
  }
  const double shared_error = total_error / total + summation_error(std::ssize(row));
  const double log_total = std::log(total);
  for (Real& x : row) {
    const double value = x.value - peak - log_total;
    if (is_log) {
      x = computed(value, x.error + shared_error + 8 * unit * std::abs(value));
    } else {
      const double share = std::exp(value);
      const double error = share > 0 ? share * std::expm1(exponent_error(x) + shared_error) : 0;
      x = computed(share, error + 0x1p-126);
    }
  }
}

void normalise_row(Row row, bool centred, double eps) {
  const auto count = static_cast<double>(row.size());
  const Real centre = centred ? average(row) : Real{};
  double variance = 0;
  double noise = 0;
  for (const auto [value, error] : row) {
    variance += (value - centre.value) * (value - centre.value) / count;
    noise += (error + centre.error) * (error + centre.error) / count;
  }
  const double scale = 1 / std::sqrt(variance + eps);
  const double scale_error = std::sqrt(noise) * scale + summation_error(std::ssize(row)) + 8 * unit;
  for (Real& x : row) {
    const double value = (x.value - centre.value) * scale;
    x = computed(value, (x.error + centre.error) * scale + std::abs(value) * scale_error);
  }
}

Array norm(const Array& x, const std::optional<Array>& weight, const std::optional<Array>& bias,
           bool centred, float eps) {
  Array y = change_rows(x, -1, float32, [&](Row row) { normalise_row(row, centred, eps); });
  if (weight) y = y * *weight;
  if (bias) y = y + *bias;
  return y.to(x.dtype());
}

}  // namespace

Array concat(const std::vector<Array>& arrays, int axis) {
  Shape shape = arrays[0].shape();
  shape[axis] = 0;
  for (const Array& array : arrays) shape[axis] += array.size(axis);
  Array result(shape, arrays[0].dtype());
  std::int64_t start = 0;
  for (const Array& array : arrays) {
    result.slice(axis, start, start + array.size(axis)).copy_(array);
    start += array.size(axis);
  }
  return result;
}

Array gather(const Array& x, int axis, const Array& indices) {
  Strides others = x.strides();
  others[axis] = 0;
  OffsetIterator walk(indices.shape(), others);
  Reader reader(indices);
  Array result(indices.shape(), x.dtype());
  for (Real& out : Row(result.data(), result.numel())) {
    const auto index = static_cast<std::int64_t>(reader.next().value);
    out = x.data()[walk.next() + index * x.strides()[axis]];
  }
  return result;
}

Array gather_gradient(const Shape& shape, int axis, const Array& indices, const Array& gradient) {
  Array result(shape, float32);
  Strides others = result.strides();
  others[axis] = 0;
  OffsetIterator walk(indices.shape(), others);
  Reader chosen(indices);
  Reader reader(gradient);
  std::map<std::int64_t, std::vector<Real>> terms;
  for (std::int64_t left = indices.numel(); left > 0; --left) {
    const auto index = static_cast<std::int64_t>(chosen.next().value);
    terms[walk.next() + index * result.strides()[axis]].push_back(reader.next());
  }
  for (auto& [offset, row] : terms) result.data()[offset] = float_sum(row);
  return result;
}

Array embedding(const Array& ids, const Array& table) {
  Shape shape = ids.shape();
  shape.push_back(table.size(1));
  const Array indices = ids.reshape({ids.numel(), 1}).expand({ids.numel(), table.size(1)});
  return gather(table, 0, indices).reshape(shape);
}

Array sum(const Array& x, const Axes& axis, bool keepdims) {
  if (!is_float(x.dtype())) return reduce(x, axis, keepdims, int64, integer_sum);
  return reduce(x, axis, keepdims, x.dtype(), [](Row row) {
    const auto [value, error] = float_sum(row);
    return computed(value, error);
  });
}

Array prod(const Array& x, const Axes& axis, bool keepdims) {
  if (!is_float(x.dtype())) {
    return reduce(x, axis, keepdims, int64, [](Row row) { return Real{product(row) + 0.0}; });
  }
  return reduce(x, axis, keepdims, x.dtype(), [](Row row) {
    const double value = product(row);
    return computed(value, summation_error(std::ssize(row)) * std::abs(value));
  });
}

Array any(const Array& x, const Axes& axis, bool keepdims) {
  return sum(x.to(bool_), axis, keepdims) > 0;
}

Array all(const Array& x, const Axes& axis, bool keepdims) {
  return logical_not(any(logical_not(x), axis, keepdims));
}

Array mean(const Array& x, const Axes& axis, bool keepdims) {
  const DType dtype = is_float(x.dtype()) ? x.dtype() : float32;
  return reduce(x.to(dtype), axis, keepdims, dtype, average);
}

Array max(const Array& x, const Axes& axis, bool keepdims) {
  return reduce(x, axis, keepdims, x.dtype(), [](Row row) {
    return Real{row[best(row, 1)].value, worst_error(row)};
  });
}

Array min(const Array& x, const Axes& axis, bool keepdims) {
  return reduce(x, axis, keepdims, x.dtype(), [](Row row) {
    return Real{row[best(row, -1)].value, worst_error(row)};
  });
}

Array argmax(const Array& x, const Axes& axis, bool keepdims) {
  return reduce(x, axis, keepdims, int32,
                [](Row row) { return Real{static_cast<double>(best(row, 1))}; });
}

Array argmin(const Array& x, const Axes& axis, bool keepdims) {
  return reduce(x, axis, keepdims, int32,
                [](Row row) { return Real{static_cast<double>(best(row, -1))}; });
}

Array softmax(const Array& x, int axis) {
  return change_rows(x, axis, x.dtype(), [](Row row) { softmax_row(row, false); });
}

Array log_softmax(const Array& x, int axis) {
  return change_rows(x, axis, x.dtype(), [](Row row) { softmax_row(row, true); });
}

Array layer_norm(const Array& x, const std::optional<Array>& weight,
                 const std::optional<Array>& bias, float eps) {
  return norm(x, weight, bias, true, eps);
}

Array rms_norm(const Array& x, const std::optional<Array>& weight, float eps) {
  return norm(x, weight, {}, false, eps);
}

ValuesAndIndices topk(const Array& x, std::int64_t k, int axis, bool largest) {
  const auto [values, indices] = chosen_by(x, axis, [&](const auto& row, auto& positions) {
    std::ranges::stable_sort(positions, [&](std::size_t a, std::size_t b) {
      return largest ? is_below(row[b].value, row[a].value) : is_below(row[a].value, row[b].value);
    });
  });
  return {values.slice(axis, 0, k), indices.slice(axis, 0, k)};
}

ValuesAndIndices cummax(const Array& x, int axis) { return running_best(x, axis, 1); }
ValuesAndIndices cummin(const Array& x, int axis) { return running_best(x, axis, -1); }

Array cumsum(const Array& x, int axis, bool from_end) {
  const bool are_floats = is_float(x.dtype());
  return change_rows(x, axis, are_floats ? x.dtype() : int64, [&](Row row) {
    if (from_end) std::ranges::reverse(row);
    sum_in_turn(row, are_floats);
    if (from_end) std::ranges::reverse(row);
  });
}

Array cumprod(const Array& x, int axis) {
  const bool are_floats = is_float(x.dtype());
  return scan(x, axis, are_floats ? x.dtype() : int64, [&](Real product, Real factor) {
    const double value = product.value * factor.value;
    const bool is_exact = !are_floats || static_cast<float>(value) == value;
    return Real{value,
                product.error * std::abs(factor.value) + (is_exact ? 0 : unit * std::abs(value))};
  });
}

Array logcumsumexp(const Array& x, int axis) {
  return scan(x, axis, x.dtype(), [](Real total, Real term) {
    const double peak = std::max(total.value, term.value);
    if (std::isinf(peak)) return Real{peak};
    const double value = peak + std::log1p(std::exp(-std::abs(total.value - term.value)));
    // The roundings of a long row add up like a random walk.
    return Real{value, std::hypot(total.error, 4 * unit * (1 + std::abs(value)))};
  });
}

}  // namespace tenslet::reference
