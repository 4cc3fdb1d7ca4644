// Steps that choose elements: rearrangements, indexed reads and writes, and sorting.
#include <algorithm>
#include <numeric>
#include <span>

#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

using std::int64_t;
using Arrange = std::function<Array(const Arrays&)>;

Array vector_of(int64_t count, const std::function<int64_t(int64_t)>& element) {
  Array result(Shape{count}, int32);
  for (int64_t at = 0; at < count; ++at) result.data()[at].value = static_cast<double>(element(at));
  return result;
}

/// A vector along `axis`, repeated along the other axes of `shape`. Either side may call it.
template <class T>
T spread(const T& vector, int axis, Shape shape) {
  Shape line = Shape::filled(shape.size(), 1);
  line[axis] = shape[axis] = vector.numel();
  return vector.reshape(line).expand(shape);
}

Array picked(const Array& x, int axis, const Array& positions) {
  return gather(x, axis, spread(positions, axis, x.shape()));
}

/// For a step whose result holds only zeros and elements of its first `count` operands. Arranging
/// their numbers shows where each element came from.
Rule sent_back(std::size_t count, const Arrange& arrange) {
  return [=](Arrays in, const Array&, const Array& g) {
    int64_t total = 1;
    for (Array& operand : std::span(in).first(count)) {
      const auto number = [=](int64_t at) { return total + at; };
      operand = vector_of(operand.numel(), number).to(float32).reshape(operand.shape());
      total += operand.numel();
    }
    const Shape flat{g.numel()};
    const Array sums = gather_gradient({total}, 0, arrange(in).reshape(flat), g.reshape(flat));
    Arrays terms;
    int64_t start = 1;
    for (const Array& operand : std::span(in).first(count)) {
      terms.push_back(sums.slice(0, start, start + operand.numel()).reshape(operand.shape()));
      start += operand.numel();
    }
    return terms;
  };
}

template <class Run>
void add_arranged(Builder& builder, const Values& operands, std::size_t count,
                  const std::string& label, Run run, const Arrange& arrange) {
  const Value result = builder.compute(operands, {label, run, arrange}, sent_back(count, arrange));
  // Where nothing moves, Tenslet may give a view.
  builder.seal(operands[0]);
  builder.seal(result);
}

/// Of any dtype, with an axis and an element at least.
Value any_filled(Builder& builder) {
  const Value x = builder.any();
  if (x.numel() == 0) throw Unbounded();
  return x.rank() > 0 ? x : split(builder, x);
}

/// Slice i of the result along `axis` is slice source(i) of x, or zeros where that is past the end.
template <class Run, class Source>
void add_picked(Builder& builder, const Value& x, int axis, int64_t length, std::string_view name,
                Run run, Source source) {
  const Array positions = vector_of(length, source);
  add_arranged(
      builder, {x}, 1, fmt::format("{} axis={}", name, axis),
      [=](const Tensors& in) { return run(in[0]); },
      [=](const Arrays& in) {
        const Array zeros(in[0].slice(axis, 0, 1).shape(), in[0].dtype());
        return picked(reference::concat({in[0], zeros}, axis), axis, positions);
      });
}

void add_pad(Builder& builder, const Value& x) {
  const int64_t size = x.size(-1);
  const PadMode mode =
      builder.one_of({PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular});
  const int64_t before = builder.below(std::min<int64_t>(size, 4));
  const int64_t after = builder.below(std::min<int64_t>(size, 4));
  const auto source = [=](int64_t at) {
    at -= before;
    if (at >= 0 && at < size) return at;
    if (mode == PadMode::reflect) return at < 0 ? -at : 2 * (size - 1) - at;
    if (mode == PadMode::replicate) return at < 0 ? 0 : size - 1;
    return mode == PadMode::circular ? (at + size) % size : size;
  };
  const auto run = [=](const Tensor& in) { return pad(in, {before, after}, {.mode = mode}); };
  const std::string name = fmt::format("pad {} {} mode={}", before, after, static_cast<int>(mode));
  add_picked(builder, x, -1, before + size + after, name, run, source);
}

void add_triangle(Builder& builder) {
  const Value x = builder.any_float(2, 5);
  const int diagonal = builder.one_of({-1, 0, 2});
  const Array rows = vector_of(x.size(-2), std::identity()).unsqueeze(1);
  const Array is_lower = vector_of(x.size(-1), std::identity()) <= rows + diagonal;
  add_arranged(
      builder, {x}, 1, fmt::format("tril diagonal={}", diagonal),
      [=](const Tensors& in) { return tril(in[0], diagonal); },
      [=](const Arrays& in) { return where(is_lower, in[0], 0); });
}

void add_stack(Builder& builder, const Value& x, int axis) {
  add_arranged(
      builder, {x, builder.shaped(x.shape, x.dtype)}, 2, fmt::format("stack axis={}", axis),
      [=](const Tensors& in) { return stack(in, axis); },
      [=](const Arrays& in) {
        return reference::concat({in[0].unsqueeze(axis), in[1].unsqueeze(axis)}, axis);
      });
}

/// The subscript that has `index` at `axis`, which counts from the start.
std::vector<Subscript> key_of(int axis, const Subscript& index) {
  std::vector<Subscript> key(axis, Slice{});
  key.push_back(index);
  return key;
}

/// Some different positions below `size`, in any order.
std::vector<double> distinct_positions(Builder& builder, int64_t size) {
  std::vector<double> positions(size);
  std::iota(positions.begin(), positions.end(), 0);
  for (int64_t at = 1; at < size; ++at) std::swap(positions[at], positions[builder.below(at + 1)]);
  positions.resize(builder.between(1, size));
  return positions;
}

/// In place, by one of the three operations that can say it. The operands are x, source and index.
Tensor put(const Tensors& in, int axis, int64_t form, bool adds) {
  if (form == 0) return index_put_(in[0], key_of(axis, in[2]), in[1], adds);
  if (form == 1) {
    return adds ? index_add_(in[0], axis, in[2], in[1]) : index_copy_(in[0], axis, in[2], in[1]);
  }
  const Tensor index = spread(in[2], axis, in[0].shape());
  return adds ? scatter_add_(in[0], axis, index, in[1]) : scatter_(in[0], axis, index, in[1]);
}

Array after_copying(const Arrays& in, int axis) {
  const int64_t size = in[0].size(axis);
  const Array positions = vector_of(size, std::identity());
  reference::Reader index(in[2]);
  for (int64_t at = 0; at < in[2].numel(); ++at) {
    positions.data()[static_cast<int64_t>(index.next().value)].value =
        static_cast<double>(size + at);
  }
  return picked(reference::concat({in[0], in[1]}, axis), axis, positions);
}

Array after_adding(const Arrays& in, int axis) {
  const Shape& shape = in[0].shape();
  const Array places = reference::concat({vector_of(shape[axis], std::identity()), in[2]});
  const Array terms = reference::concat({in[0], in[1]}, axis);
  return unrounded(gather_gradient(shape, axis, spread(places, axis, shape), terms), in[0].dtype());
}

/// Throws unless any two elements are both exact, or else clearly apart.
void require_comparable(std::vector<Real> row) {
  std::ranges::sort(row, {}, &Real::value);
  const auto may_swap = [](Real a, Real b) {
    return a.error + b.error > 0 && a.value + a.error >= b.value - b.error;
  };
  if (std::ranges::adjacent_find(row, may_swap) != row.end()) throw Unbounded();
}

/// Of each row along `axis`: the positions in stable order or, if `is_running`, those of the last
/// best element so far.
Array ordering(const Array& x, int axis, bool descending, bool is_running) {
  const Array rows = x.transpose(axis, -1);
  Array result(rows.shape(), int32);
  reference::Reader reader(rows);
  std::vector<Real> row(rows.size(-1));
  std::vector<std::size_t> order(row.size());
  const auto key = [&](std::size_t at) { return descending ? -row[at].value : row[at].value; };
  for (Real* out = result.data(); out != result.data() + result.numel();) {
    for (Real& element : row) element = reader.next();
    require_comparable(row);
    std::iota(order.begin(), order.end(), 0);
    if (is_running) {
      const auto better = [&](std::size_t a, std::size_t b) { return key(b) <= key(a) ? b : a; };
      std::partial_sum(order.begin(), order.end(), order.begin(), better);
    } else {
      std::ranges::stable_sort(order, {}, key);
    }
    for (const std::size_t at : order) out++->value = static_cast<double>(at);
  }
  return result.transpose(axis, -1);
}

}  // namespace

void add_rearrangement(Builder& builder) {
  const Value x = any_filled(builder);
  const int axis = builder.axis_of(x);
  const int64_t size = x.size(axis);
  const int64_t count = builder.between(1, 3);
  Dims repeats = Dims::filled(x.rank(), 1);
  repeats[axis] = count;
  switch (builder.below(8)) {
    case 0:
      return add_picked(
          builder, x, axis, size, "flip", [=](const Tensor& in) { return flip(in, {axis}); },
          [=](int64_t at) { return size - 1 - at; });
    case 1:
      return add_picked(
          builder, x, axis, size, fmt::format("roll by {}", -count),
          [=](const Tensor& in) { return roll(in, {-count}, {axis}); },
          [=](int64_t at) { return (at + count) % size; });
    case 2:
      return add_picked(
          builder, x, axis, size * count, "repeat",
          [=](const Tensor& in) { return repeat(in, repeats); },
          [=](int64_t at) { return at % size; });
    case 3:
      return add_picked(
          builder, x, axis, size * count, "repeat_interleave",
          [=](const Tensor& in) { return repeat_interleave(in, count, axis); },
          [=](int64_t at) { return at / count; });
    case 4:
      return add_triangle(builder);
    case 5:
      return add_stack(builder, x, axis);
    default:
      return add_pad(builder, x);
  }
}

void add_indexed_read(Builder& builder) {
  const Value x = any_filled(builder);
  if (builder.one_in(3)) {
    const Value mask = builder.shaped(builder.partner_shape(x.shape, false), bool_);
    return add_arranged(
        builder, {x, mask}, 1, "masked_fill with 0",
        [](const Tensors& in) { return masked_fill(in[0], in[1], false); },
        [](const Arrays& in) { return where(in[1], false, in[0]); });
  }
  const auto axis = static_cast<int>(builder.below(x.rank()));
  const Value positions = builder.indices({builder.size(17)}, cases::integers(0, x.size(axis) - 1));
  const bool is_subscript = builder.one_in(2);
  add_arranged(
      builder, {x, positions}, 1,
      fmt::format("{} axis={}", is_subscript ? "index" : "index_select", axis),
      [=](const Tensors& in) {
        return is_subscript ? index(in[0], key_of(axis, in[1])) : index_select(in[0], axis, in[1]);
      },
      [=](const Arrays& in) { return picked(in[0], axis, in[1]); });
}

void add_indexed_write(Builder& builder) {
  const Value target = builder.destination();
  if (target.rank() == 0 || target.numel() == 0) throw Unbounded();
  const auto axis = static_cast<int>(builder.below(target.rank()));
  const bool adds = is_float(target.dtype) && builder.one_in(2);
  // A copy's indices differ, since PyTorch gives a gradient even to a slice that was overwritten.
  const std::vector<double> distinct = distinct_positions(builder, target.size(axis));
  Shape shape = target.shape;
  shape[axis] = adds ? builder.size(17) : std::ssize(distinct);
  const Value source = builder.source_for(target, builder.shaped(shape, target.dtype));
  const Value index = builder.indices(
      {shape[axis]}, adds ? cases::integers(0, target.size(axis) - 1) : cases::listed(distinct));

  const int64_t form = builder.below(3);
  constexpr const char* names[] = {"index_put_", "index_copy_ or index_add_", "scatter_"};
  const auto expect = [=](const Arrays& in) {
    return adds ? after_adding(in, axis) : after_copying(in, axis);
  };
  const Rule of_sum = [=](const Arrays& in, const Array&, const Array& g) {
    return Arrays{g, picked(g, axis, in[2])};
  };
  builder.write({target, source, index},
                {fmt::format("{} axis={} adds={}", names[form], axis, adds),
                 [=](const Tensors& in) { return put(in, axis, form, adds); }, expect},
                adds ? of_sum : sent_back(2, expect), Saves::nothing);
}

void add_ordering(Builder& builder) {
  const Value x = any_filled(builder);
  const int axis = builder.axis_of(x);
  const bool descending = builder.one_in(2);
  const int64_t kind = builder.below(5) / 2;
  const int64_t count = kind == 1 ? builder.between(1, x.size(axis)) : x.size(axis);
  const bool gives_indices = builder.one_in(4);
  const auto run = [=](const Tensors& in) {
    const auto [values, indices] = kind == 0   ? sort(in[0], axis, descending)
                                   : kind == 1 ? topk(in[0], count, axis, descending)
                                               : (descending ? cummax : cummin)(in[0], axis);
    return gives_indices ? indices : values;
  };
  const auto positions = [=](const Arrays& in) {
    return ordering(in[0], axis, descending, kind == 2).slice(axis, 0, count);
  };
  const auto expect = [=](const Arrays& in) {
    return gives_indices ? positions(in) : gather(in[0], axis, positions(in));
  };
  constexpr const char* names[] = {"sort", "topk", "cummin or cummax"};
  const std::string label = fmt::format("{} axis={} descending={}", names[kind], axis, descending);
  builder.compute({x}, {label, run, expect}, [=](auto& in, auto&, auto& g) {
    return Arrays{gather_gradient(x.shape, axis, positions(in), g)};
  });
}

}  // namespace tenslet::programs
