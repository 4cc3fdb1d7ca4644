// Operands are contracted a pair at a time, each pair by one matmul. Axes are merged in the order
// in which they lie in memory, and batch axes not at all, so that the factors are usually views.
#include "ops/contraction.hpp"

#include <algorithm>
#include <bitset>
#include <functional>
#include <limits>
#include <utility>

#include <tenslet/math.hpp>
#include <tenslet/shaping.hpp>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/promotion.hpp"
#include "ops/statistics.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using ops::Labelled;
using LabelSet = std::bitset<ops::label_count>;

LabelSet set_of(const Dims& labels) {
  LabelSet set;
  for (const std::int64_t label : labels) set.set(static_cast<std::size_t>(label));
  return set;
}

bool has(const LabelSet& set, std::int64_t label) { return set[static_cast<std::size_t>(label)]; }

/// The first axis with that label, or the rank if there is none.
int axis_of(const Labelled& x, std::int64_t label) {
  return static_cast<int>(std::ranges::find(x.labels, label) - x.labels.begin());
}

Dims joined(Dims first, const Dims& second) {
  for (const std::int64_t value : second) first.push_back(value);
  return first;
}

Shape sizes_of(const Labelled& x, const Dims& labels) {
  Shape sizes;
  for (const std::int64_t label : labels) sizes.push_back(x.tensor.size(axis_of(x, label)));
  return sizes;
}

/// Those of x's labels that are in `set`, from the outermost in memory.
Dims in_memory_order(const Labelled& x, const LabelSet& set) {
  Dims labels;
  for (const std::int64_t label : x.labels) {
    if (has(set, label)) labels.push_back(label);
  }
  std::ranges::stable_sort(labels, std::greater(), [&](std::int64_t label) {
    return x.tensor.strides()[axis_of(x, label)];
  });
  return labels;
}

/// A view with the given labels, among which are all of x's. The others get the size 1.
Tensor arranged(Labelled x, const Dims& labels) {
  Dims order;
  for (const std::int64_t label : labels) {
    order.push_back(axis_of(x, label));
    if (order[-1] < x.labels.size()) continue;
    x.tensor = x.tensor.unsqueeze(-1);
    x.labels.push_back(label);
  }
  return x.tensor.permute(order);
}

/// Takes the diagonal of axes that share a label, and drops those of size 1, which is all that
/// broadcasting needs.
void simplify(Labelled& x) {
  for (int axis = x.labels.size(); axis-- > 0;) {
    const std::int64_t label = x.labels[axis];
    const int first = axis_of(x, label);
    if (x.tensor.size(axis) == 1) {
      x.tensor = x.tensor.squeeze(axis);
      x.labels.erase(axis);
    } else if (first < axis) {
      x.tensor = movedim(diagonal(x.tensor, 0, first, axis), -1, first);
      x.labels.erase(axis);
    }
  }
}

void sum_all_but(Labelled& x, const LabelSet& kept) {
  Dims summed;
  for (int axis = x.labels.size(); axis-- > 0;) {
    if (has(kept, x.labels[axis])) continue;
    summed.push_back(axis);
    x.labels.erase(axis);
  }
  if (!summed.empty()) x.tensor = sum(x.tensor, summed);
}

/// sum(a * b, axes) for operands of one shape. As a matmul, each result would take a whole tile.
Tensor inner_products(std::string_view name, const Tensor& a, const Tensor& b, const Dims& axes) {
  const ops::Reducer reducer(name, axes, a.shape());
  ops::MapBuilder map(name);
  const ops::Term first = load(map, a);
  const ops::Term product = first * load(map, b);
  const Tensor result = map.reduce(ir::Reduce::Kind::sum, product.value, axes, true, a.dtype());
  using autograd::needs;
  if (needs(a) || needs(b)) {
    autograd::record(name, result, {a, b},
                     {autograd::only_if(needs(a), b), autograd::only_if(needs(b), a)},
                     [](autograd::Backward& backward) {
                       for (const std::size_t input : {0U, 1U}) {
                         if (!backward.needs(input)) continue;
                         backward.add(input, backward.saved(input) * backward.gradient());
                       }
                     });
  }
  return reducer.finish(result, false);
}

/// [batch..., first, second], where each of the last two merges a group of axes.
Tensor as_matrices(const Labelled& x, const Dims& batch, const Dims& first, const Dims& second) {
  const Shape matrix{element_count(sizes_of(x, first)), element_count(sizes_of(x, second))};
  return arranged(x, joined(joined(batch, first), second))
      .reshape(joined(sizes_of(x, batch), matrix));
}

/// Sums the products of a and b over their shared labels, but for those that are `kept`.
Labelled contract_pair(std::string_view name, const Labelled& a, const Labelled& b,
                       const LabelSet& kept) {
  const LabelSet shared = set_of(a.labels) & set_of(b.labels);
  // If only one factor can merge its summed axes without a copy, it should be the larger.
  const Labelled& larger = a.tensor.numel() >= b.tensor.numel() ? a : b;
  const Dims inner = in_memory_order(larger, shared & ~kept);
  const Dims batch = in_memory_order(larger, shared & kept);
  const Dims rows = in_memory_order(a, ~shared);
  const Dims columns = in_memory_order(b, ~shared);
  const Dims labels = joined(joined(batch, rows), columns);
  if (inner.empty()) return {arranged(a, labels) * arranged(b, labels), labels};

  ops::require_factors(name, a.tensor, b.tensor);
  if (rows.empty() && columns.empty()) {
    const Dims all = joined(batch, inner);
    Dims axes;
    for (int axis = batch.size(); axis < all.size(); ++axis) axes.push_back(axis);
    return {inner_products(name, arranged(a, all), arranged(b, all), axes), labels};
  }
  const Tensor product =
      matmul(as_matrices(a, batch, rows, inner), as_matrices(b, batch, inner, columns));
  return {product.reshape(joined(sizes_of(a, joined(batch, rows)), sizes_of(b, columns))), labels};
}

/// The labels that the output has, or an operand other than the two given.
LabelSet wanted_elsewhere(const std::vector<Labelled>& operands, std::size_t first,
                          std::size_t second, const Dims& output) {
  LabelSet wanted = set_of(output);
  for (std::size_t at = 0; at < operands.size(); ++at) {
    if (at != first && at != second) wanted |= set_of(operands[at].labels);
  }
  return wanted;
}

/// The two operands whose contraction has the fewest elements.
std::pair<std::size_t, std::size_t> cheapest_pair(const std::vector<Labelled>& operands,
                                                  const Dims& output) {
  std::pair<std::size_t, std::size_t> best{0, 1};
  double least = std::numeric_limits<double>::infinity();
  for (std::size_t second = 1; second < operands.size(); ++second) {
    for (std::size_t first = 0; first < second; ++first) {
      LabelSet left = wanted_elsewhere(operands, first, second, output);
      double count = 1;
      for (const Labelled* x : {&operands[first], &operands[second]}) {
        count *= static_cast<double>(element_count(sizes_of(*x, in_memory_order(*x, left))));
        left &= ~set_of(x->labels);
      }
      if (count < least) best = {first, second};
      least = std::min(least, count);
    }
  }
  return best;
}

}  // namespace

Tensor ops::contract(std::string_view operation, std::vector<Labelled> operands,
                     const Dims& output) {
  for (Labelled& x : operands) {
    require_same_device(operation, operands[0].tensor, x.tensor);
    simplify(x);
  }
  for (std::size_t at = 0; at < operands.size(); ++at) {
    sum_all_but(operands[at], wanted_elsewhere(operands, at, at, output));
  }
  while (operands.size() > 1) {
    const auto [first, second] = cheapest_pair(operands, output);
    const LabelSet kept = wanted_elsewhere(operands, first, second, output);
    // The operand that has the output's last axis goes on the right, so that it is innermost.
    const bool swaps = !output.empty() && !has(set_of(operands[second].labels), output[-1]) &&
                       has(set_of(operands[first].labels), output[-1]);
    if (swaps) std::swap(operands[first], operands[second]);
    operands[first] = contract_pair(operation, operands[first], operands[second], kept);
    operands.erase(operands.begin() + static_cast<std::ptrdiff_t>(second));
  }
  return arranged(std::move(operands[0]), output);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  require(a.rank() == 1 && b.rank() == 1, "outer: expected two vectors, but got {} and {}",
          a.shape(), b.shape());
  return a.unsqueeze(1) * b;
}

Tensor dot(const Tensor& a, const Tensor& b) {
  require(a.rank() == 1 && a.shape() == b.shape(),
          "dot: expected two vectors of one length, but got {} and {}", a.shape(), b.shape());
  ops::require_factors("dot", a, b);
  return inner_products("dot", a, b, {0});
}

Tensor tensordot(const Tensor& a, const Tensor& b, int axes) {
  require(axes >= 0 && axes <= std::min(a.rank(), b.rank()),
          "tensordot: {} and {} cannot be summed over {} axes", a.shape(), b.shape(), axes);
  Dims a_axes;
  Dims b_axes;
  for (int at = 0; at < axes; ++at) {
    a_axes.push_back(at - axes);
    b_axes.push_back(at);
  }
  return tensordot(a, b, a_axes, b_axes);
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_axes, const Dims& b_axes) {
  constexpr std::string_view name = "tensordot";
  require(a_axes.size() == b_axes.size(), "tensordot: axes {} and {} do not pair up", a_axes,
          b_axes);
  Labelled left{a, {}};
  Labelled right{b, {}};
  for (int axis = 0; axis < a.rank(); ++axis) left.labels.push_back(axis);
  for (int axis = 0; axis < b.rank(); ++axis) right.labels.push_back(max_rank + axis);
  LabelSet summed;
  for (int at = 0; at < a_axes.size(); ++at) {
    const int of_a = checked_axis(name, a_axes[at], a.rank());
    const int of_b = checked_axis(name, b_axes[at], b.rank());
    require(!has(summed, of_a) && right.labels[of_b] >= max_rank,
            "tensordot: axes {} and {} name an axis twice", a_axes, b_axes);
    require(a.size(of_a) == b.size(of_b) || a.size(of_a) == 1 || b.size(of_b) == 1,
            "tensordot: axis {} of {} and axis {} of {} must have one size", of_a, a.shape(), of_b,
            b.shape());
    right.labels[of_b] = of_a;
    summed.set(static_cast<std::size_t>(of_a));
  }
  require(a.rank() + b.rank() - 2 * a_axes.size() <= max_rank,
          "tensordot: the result of {} and {} would have more than {} axes", a.shape(), b.shape(),
          max_rank);
  Dims output;
  for (const Labelled* x : {&left, &right}) {
    for (const std::int64_t label : x->labels) {
      if (!has(summed, label)) output.push_back(label);
    }
  }
  // A sum of integers widens, but a product of them does not.
  return ops::contract(name, {left, right}, output).to(ops::promote(a.dtype(), b.dtype()));
}

}  // namespace tenslet
