// Operators that make tensors, or rearrange their elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <tenslet/creation.hpp>
#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

std::int64_t count_between(const Shape& shape, int first, int last) {
  return element_count(shape.slice(first, last));
}

/// The axes that are given, or else the first `count`.
Ints axes_or_first(Ints axes, std::size_t count, int rank) {
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  expect(axes.size() == count, "an entry for each of its axes");
  for (std::int64_t& axis : axes) axis = checked_axis(axis, rank);
  return axes;
}

Tensor shape_of(const Call& call) {
  const Shape& shape = call.value(0).shape;
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + shape.size() : axis, 0, shape.size());
  };
  const std::int64_t start = bound(call.integer("start", 0));
  const std::int64_t end = std::max(start, bound(call.integer("end", shape.size())));
  return tensor(Ints(shape.begin() + start, shape.begin() + end), {}, call.device());
}

Tensor size_of_input(const Call& call) {
  return tensor(Ints{element_count(call.value(0).shape)}, Shape{}, call.device());
}

Tensor constant_of_shape(const Call& call) {
  const Tensor value = call.has(1) ? call[1].reshape({}) : zeros({}, float32, call.device());
  const Shape shape = call.ints(0);
  element_count(shape);
  return value.expand(shape);
}

Tensor range(const Call& call) {
  const DType dtype = call.value(0).dtype;
  if (is_integer(dtype)) {
    const std::int64_t start = call.integer(0);
    const std::int64_t step = call.integer(2);
    const std::int64_t stop =
        step > 0 ? std::max(start, call.integer(1)) : std::min(start, call.integer(1));
    return arange(start, stop, step, int64, call.device()).to(dtype);
  }
  const double count = std::ceil((call.real(1) - call.real(0)) / call.real(2));
  expect(count < 1e15, "a finite range, whose step is not zero");
  const Tensor steps =
      arange(static_cast<std::int64_t>(std::max(count, 0.0)), float32, call.device());
  return (steps * call.real(2) + call.real(0)).to(call[0].dtype());
}

Tensor eye_like(const Call& call) {
  const Value& like = call.value(0);
  expect(like.shape.size() == 2, "a matrix");
  const Tensor rows = arange(like.shape[0], int64, call.device()).unsqueeze(1);
  const Tensor columns = arange(like.shape[1], int64, call.device());
  return (rows + call.integer("k", 0) == columns).to(call.dtype("dtype", like.dtype));
}

Tensor reshape(const Call& call) {
  const Tensor x = call[0];
  Shape shape = call.ints(1);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = x.size(axis);
  }
  return x.reshape(shape);
}

Tensor flatten_to_matrix(const Call& call) {
  const Tensor x = call[0];
  return as_matrix(x, call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(1));
}

Tensor squeeze_axes(const Call& call) {
  Tensor x = call[0];
  const Ints axes = call.axes(1);
  if (axes.empty()) return call.has(1) ? x : squeeze(x);
  for (const std::int64_t axis : axes) {
    expect(x.size(checked_axis(axis, x.rank())) == 1, "axes of size one");
  }
  return squeeze(x, Dims(axes));
}

Tensor unsqueeze_axes(const Call& call) {
  Tensor x = call[0];
  Dims axes = call.axes(1);
  for (std::int64_t& axis : axes) axis = checked_axis(axis, x.rank() + axes.size());
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) x = x.unsqueeze(static_cast<int>(axis));
  return x;
}

Tensor expand(const Call& call) {
  const Tensor x = call[0];
  Shape shape = call.ints(1);
  while (shape.size() < x.rank()) shape.insert(0, 1);
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (shape[axis] == 1) shape[axis] = x.size(axis);
  }
  return x.expand(shape);
}

Tensor slice(const Call& call) {
  const Tensor x = call[0];
  expect(call.has(1) && call.has(2), "starts and ends");
  const Ints starts = call.ints(1);
  const Ints ends = call.ints(2);
  const Ints axes = axes_or_first(call.ints(3), starts.size(), x.rank());
  const Ints steps = call.has(4) ? call.ints(4) : Ints(starts.size(), 1);
  std::vector<Subscript> key(x.rank(), Slice{});
  for (std::size_t at = 0; at < axes.size(); ++at) {
    // Going backwards, a start before the first element is that element, unlike in Python.
    const std::int64_t size = x.size(static_cast<int>(axes[at]));
    key[axes[at]] = Slice{std::max(starts[at], -size), ends.at(at), steps.at(at)};
  }
  return index(x, key);
}

Tensors split_up(const Call& call) {
  const Tensor x = call[0];
  const int axis = call.axis(0);
  Ints sizes = call.has("split") ? call.ints("split") : call.ints(1);
  const int parts = call.output_count();
  if (sizes.empty()) {
    sizes.assign(parts, (x.size(axis) + parts - 1) / parts);
    sizes.back() += x.size(axis) - parts * sizes[0];
  }
  expect(std::ssize(sizes) == parts, "a size for each output");
  return split(x, sizes, axis);
}

/// Unlike `pad`, it reflects and wraps by any amount.
Tensor extend(const Tensor& x, int axis, std::int64_t before, std::int64_t after,
              std::string_view mode) {
  const std::int64_t size = x.size(axis);
  Tensor at = arange(-before, size + after, 1, int64, x.device());
  if (mode == "wrap") {
    at = at % size;
  } else if (mode == "edge" || size == 1) {
    at = clamp(at, 0, size - 1);
  } else {
    at = (size - 1) - abs(at % (2 * size - 2) - (size - 1));
  }
  return index_select(x, axis, at);
}

/// Leaves zeros in their places.
Ints take_negatives(Ints& values) {
  Ints negatives;
  for (std::int64_t& value : values) negatives.push_back(value < 0 ? std::exchange(value, 0) : 0);
  return negatives;
}

Tensor pad_axes(const Call& call) {
  Tensor x = call[0];
  expect(call.has(1), "pads");
  const Ints pads = call.ints(1);
  const Ints axes = axes_or_first(call.ints(3), pads.size() / 2, x.rank());
  Ints before(x.rank());
  Ints after(x.rank());
  for (std::size_t at = 0; at < axes.size(); ++at) {
    before[axes[at]] = pads[at];
    after[axes[at]] = pads[at + axes.size()];
  }
  const std::string_view mode = call.text("mode", "constant");
  const Ints removed_before = take_negatives(before);
  const Ints removed_after = take_negatives(after);
  if (mode == "constant") {
    Number value = 0;
    if (call.has(2) && element_count(call.value(2).shape) > 0) {
      value = is_real(x.dtype()) ? Number(call.real(2)) : Number(call.integer(2));
    }
    // What is removed from one end may reach into what is added at the other.
    return pad_last_axes(pad_last_axes(x, before, after, value), removed_before, removed_after, 0);
  }
  x = pad_last_axes(x, removed_before, removed_after, 0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    element_count({before[axis]});
    element_count({after[axis]});
    if (before[axis] + after[axis] > 0) x = extend(x, axis, before[axis], after[axis], mode);
  }
  return x;
}

Tensor center_crop_pad(const Call& call) {
  const Tensor x = call[0];
  const Ints sizes = call.ints(1);
  const Ints axes = axes_or_first(call.ints("axes"), sizes.size(), x.rank());
  element_count(sizes);
  Ints before(x.rank());
  Ints after(x.rank());
  for (std::size_t at = 0; at < axes.size(); ++at) {
    const std::int64_t change = sizes[at] - x.size(static_cast<int>(axes[at]));
    before[axes[at]] = change / 2;
    after[axes[at]] = change - change / 2;
  }
  return pad_last_axes(x, before, after, 0);
}

Tensor depth_to_space(const Call& call) {
  const Tensor x = call[0];
  const std::int64_t block = call.count("blocksize");
  expect(x.rank() == 4, "four axes");
  const Tensor blocks = call.text("mode") == "CRD"
                            ? unflatten(x, 1, {-1, block, block}).permute({0, 1, 4, 2, 5, 3})
                            : unflatten(x, 1, {block, block, -1}).permute({0, 3, 4, 1, 5, 2});
  return flatten(flatten(blocks, 4, 5), 2, 3);
}

Tensor space_to_depth(const Call& call) {
  const std::int64_t block = call.count("blocksize");
  const Tensor blocks = unflatten(unflatten(call[0], 3, {-1, block}), 2, {-1, block});
  const Dims order = call.text("mode") == "CRD" ? Dims{0, 1, 3, 5, 2, 4} : Dims{0, 3, 5, 1, 2, 4};
  return flatten(blocks.permute(order), 1, 3);
}

Tensor triangle(const Call& call) {
  const std::int64_t diagonal = call.has(1) ? call.integer(1) : 0;
  return call.flag("upper", true) ? triu(call[0], diagonal) : tril(call[0], diagonal);
}

}  // namespace

Tensor as_matrix(const Tensor& x, int axis) {
  return x.reshape({count_between(x.shape(), 0, axis), count_between(x.shape(), axis, x.rank())});
}

Operators shaping_operators() {
  using C = const Call&;
  constexpr Kind moves = Kind::movement;
  return {
      {"CenterCropPad", "dh", "axes", center_crop_pad, moves},
      {"Concat", "*", "axis", [](C call) { return concat(call.tensors(), call.axis(0)); }, moves},
      {"ConstantOfShape", "h", "value", constant_of_shape, moves},
      {"DepthToSpace", "d", "blocksize mode=DCR|CRD", depth_to_space, moves},
      {"Expand", "dh", "", expand, moves},
      {"EyeLike", "t", "dtype k", eye_like, moves},
      {"Flatten", "d", "axis", flatten_to_matrix, moves},
      {"Identity", "d", "", [](C call) { return call[0]; }, moves, 1},
      {"Pad", "dhhh", "mode=constant|reflect|edge|wrap", pad_axes, moves},
      {"Range", "hhh", "stash_type=1", range},
      {"Reshape", "dh", "allowzero", reshape, moves},
      {"Shape", "t", "end start", shape_of, moves},
      {"Size", "t", "", size_of_input, moves},
      {"Slice", "dhhhh", "", slice, moves},
      {"SpaceToDepth", "d", "blocksize mode=DCR|CRD", space_to_depth, moves},
      {"Split", "dh", "axis num_outputs split", split_up, moves},
      {"Squeeze", "dh", "axes", squeeze_axes, moves},
      {"Tile", "dh", "", [](C call) { return tile(call[0], call.ints(1)); }, moves},
      {"Transpose", "d", "perm",
       [](C call) { return call.has("perm") ? call[0].permute(call.ints("perm")) : call[0].T(); },
       moves},
      {"Trilu", "dh", "upper", triangle},
      {"Unsqueeze", "dh", "axes", unsqueeze_axes, moves},
  };
}

}  // namespace tenslet::onnx
