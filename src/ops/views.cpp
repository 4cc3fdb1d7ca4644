// The views that are not members of Tensor.
#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

#include <tenslet/shaping.hpp>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/gather_scatter.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// Parts of `size` along `axis`, of which the last ones may be cut short.
std::vector<Tensor> equal_parts(const Tensor& x, int axis, std::int64_t count, std::int64_t size) {
  std::vector<Tensor> parts;
  parts.reserve(static_cast<std::size_t>(count));
  for (std::int64_t at = 0; at < count; ++at) {
    parts.push_back(x.slice(axis, at * size, (at + 1) * size));
  }
  return parts;
}

}  // namespace

Tensor view(const Tensor& x, const Shape& shape) {
  Tensor result = x.reshape(shape);
  require(view_of(result).storage == view_of(x).storage,
          "view: shape {} with strides {} has no view of shape {}; use reshape", x.shape(),
          x.strides(), shape);
  return result;
}

Tensor squeeze(const Tensor& x, const Axes& axis) {
  const auto& list = axis.list();
  const Dims named = list ? ops::checked_axes("squeeze", *list, x.rank()) : Dims{};
  Tensor result = x;
  for (int at = x.rank() - 1; at >= 0; --at) {
    if (x.size(at) == 1 && (!list || std::ranges::count(named, at) > 0))
      result = result.squeeze(at);
  }
  return result;
}

Tensor flatten(const Tensor& x, int start_axis, int end_axis) {
  const Shape shape = ops::at_least_1d(x).shape();
  const int first = checked_axis("flatten", start_axis, shape.size());
  const int last = checked_axis("flatten", end_axis, shape.size()) + 1;
  require(first < last, "flatten: start_axis {} comes after end_axis {} in shape {}", start_axis,
          end_axis, x.shape());
  return x.reshape(spliced(shape, first, last, {element_count(shape.slice(first, last))}));
}

Tensor unflatten(const Tensor& x, int axis, const Shape& sizes) {
  axis = checked_axis("unflatten", axis, x.rank());
  Shape parts = sizes;
  std::int64_t* unknown = std::ranges::find(parts, -1);
  if (unknown != parts.end()) *unknown = 1;
  check_shape("unflatten", parts);
  const std::int64_t known = element_count(parts);
  if (unknown != parts.end() && known > 0) *unknown = x.size(axis) / known;
  require(!parts.empty() && element_count(parts) == x.size(axis) &&
              (known > 0 || unknown == parts.end()),
          "unflatten: axis {} of {} does not split into {}", axis, x.shape(), sizes);
  return x.reshape(spliced(x.shape(), axis, axis + 1, parts));
}

Tensor narrow(const Tensor& x, int axis, std::int64_t start, std::int64_t length) {
  const std::int64_t size = x.size(checked_axis("narrow", axis, x.rank()));
  const std::int64_t first = start < 0 ? start + size : start;
  require(first >= 0 && length >= 0 && length <= size - first,
          "narrow: {} elements from {} are out of range for axis {} of {}", length, start, axis,
          x.shape());
  return x.slice(axis, first, first + length);
}

Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination) {
  require(source.size() == destination.size(), "movedim: axes {} cannot go to the places {}",
          source, destination);
  const Dims from = ops::checked_axes("movedim", source, x.rank());
  const Dims to = ops::checked_axes("movedim", destination, x.rank());
  Dims order;
  std::int64_t next = 0;
  for (int place = 0; place < x.rank(); ++place) {
    const auto at = static_cast<int>(std::ranges::find(to, place) - to.begin());
    while (std::ranges::count(from, next) > 0) ++next;
    order.push_back(at < to.size() ? from[at] : next++);
  }
  return x.permute(order);
}

Tensor movedim(const Tensor& x, int source, int destination) {
  return movedim(x, Dims{source}, Dims{destination});
}

Tensor unfold(const Tensor& x, int axis, std::int64_t size, std::int64_t step) {
  runtime::View windows = view_of(ops::at_least_1d(x));
  ir::Operand& layout = windows.layout;
  axis = checked_axis("unfold", axis, layout.rank());
  require(size >= 0 && size <= layout.shape[axis] && step > 0,
          "unfold: axis {} of {} has no windows of {} elements in steps of {}", axis, x.shape(),
          size, step);
  if (x.rank() == 0) return x.unsqueeze(0).slice(0, 0, size);
  layout.shape.push_back(size);
  layout.strides.push_back(layout.strides[axis]);
  layout.shape[axis] = (layout.shape[axis] - size) / step + 1;
  if (layout.shape[axis] > 1) layout.strides[axis] *= step;
  check_shape("unfold", layout.shape);
  return make_view(x, std::move(windows));
}

Tensor diagonal(const Tensor& x, std::int64_t offset, int axis1, int axis2) {
  require(x.rank() >= 2, "diagonal: expected at least two axes, but got {}", x.shape());
  const Dims axes = ops::checked_axes("diagonal", {axis1, axis2}, x.rank());
  const Tensor matrices = movedim(x, axes, {-2, -1});
  offset = std::clamp(offset, -matrices.size(-2), matrices.size(-1));
  runtime::View line = view_of(matrices.slice(offset < 0 ? -2 : -1, std::abs(offset)));
  ir::Operand& layout = line.layout;
  layout.shape[-2] = std::min(layout.shape[-2], layout.shape[-1]);
  if (layout.shape[-2] > 1) layout.strides[-2] += layout.strides[-1];
  layout.shape.erase(x.rank() - 1);
  layout.strides.erase(x.rank() - 1);
  return make_view(x, std::move(line));
}

std::vector<Tensor> broadcast_tensors(const std::vector<Tensor>& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    const std::optional<Shape> common = ops::broadcast_shape(shape, tensor.shape());
    if (!common)
      fail("broadcast_tensors: shapes {} and {} do not broadcast", shape, tensor.shape());
    shape = *common;
  }
  std::vector<Tensor> expanded = tensors;
  for (Tensor& tensor : expanded) tensor = tensor.expand(shape);
  return expanded;
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, GridIndexing indexing) {
  require(!tensors.empty() && tensors.size() <= max_rank,
          "meshgrid: expected 1 to {} tensors, but got {}", max_rank, tensors.size());
  const auto rank = static_cast<int>(tensors.size());
  std::vector<Tensor> lines;
  for (const Tensor& tensor : tensors) {
    ops::require_same_device("meshgrid", tensors[0], tensor);
    require(tensor.rank() <= 1 && tensor.dtype() == tensors[0].dtype(),
            "meshgrid: expected vectors of {}, but got {} {}", tensors[0].dtype(), tensor.dtype(),
            tensor.shape());
    const auto at = static_cast<int>(lines.size());
    const bool is_swapped = indexing == GridIndexing::xy && rank > 1 && at < 2;
    lines.push_back(ops::along_axis(tensor, is_swapped ? 1 - at : at, rank));
  }
  return broadcast_tensors(lines);
}

std::vector<Tensor> split(const Tensor& x, std::int64_t size, int axis) {
  const std::int64_t length = x.size(checked_axis("split", axis, x.rank()));
  require(size > 0 || (size == 0 && length == 0), "split: the size must be positive, but is {}",
          size);
  size = std::min(size, length);
  return equal_parts(x, axis, length == 0 ? 1 : ceil_div(length, size), size);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& sizes, int axis) {
  const std::int64_t length = x.size(checked_axis("split", axis, x.rank()));
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    require(size >= 0 && size <= length - start,
            "split: a part of {} from {} is out of range for axis {} of {}", size, start, axis,
            x.shape());
    parts.push_back(x.slice(axis, start, start + size));
    start += size;
  }
  require(start == length, "split: the sizes must add up to axis {} of {}, but add up to {}", axis,
          x.shape(), start);
  return parts;
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, int axis) {
  const std::int64_t length = x.size(checked_axis("chunk", axis, x.rank()));
  require(chunks > 0, "chunk: the number of chunks must be positive, but is {}", chunks);
  if (length == 0) return equal_parts(x, axis, chunks, 0);
  return split(x, ceil_div(length, std::min(chunks, length)), axis);
}

std::vector<Tensor> tensor_split(const Tensor& x, std::int64_t sections, int axis) {
  const std::int64_t length = x.size(checked_axis("tensor_split", axis, x.rank()));
  require(sections > 0, "tensor_split: the number of sections must be positive, but is {}",
          sections);
  std::vector<std::int64_t> sizes(static_cast<std::size_t>(sections), length / sections);
  std::fill_n(sizes.begin(), length % sections, length / sections + 1);
  return split(x, sizes, axis);
}

std::vector<Tensor> tensor_split(const Tensor& x, const std::vector<std::int64_t>& positions,
                                 int axis) {
  axis = checked_axis("tensor_split", axis, x.rank());
  std::vector<Tensor> parts;
  parts.reserve(positions.size() + 1);
  std::int64_t start = 0;
  for (const std::int64_t stop : positions) {
    parts.push_back(x.slice(axis, std::exchange(start, stop), stop));
  }
  parts.push_back(x.slice(axis, start));
  return parts;
}

std::vector<Tensor> unbind(const Tensor& x, int axis) {
  axis = checked_axis("unbind", axis, x.rank());
  std::vector<Tensor> slices = equal_parts(x, axis, x.size(axis), 1);
  for (Tensor& slice : slices) slice = slice.squeeze(axis);
  return slices;
}

}  // namespace tenslet
