// Views: new metadata over the same storage.
#include <algorithm>
#include <bitset>
#include <utility>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// Moves the first element `count` places along `axis`. An empty view stays where it is, so that
/// no offset ever leaves the storage.
void skip(runtime::View& view, int axis, std::int64_t count) {
  if (element_count(view.layout.shape) == 0) return;
  const auto element_bytes = static_cast<std::int64_t>(size_of(view.layout.dtype));
  view.advance(count * view.layout.strides[axis] * element_bytes);
}

void remove_axis(ir::Operand& layout, int axis) {
  layout.shape.erase(axis);
  layout.strides.erase(axis);
}

/// Fills in the size given as -1, and checks that `requested` holds the elements of `shape`.
Shape resolve_reshape(const Shape& shape, const Shape& requested) {
  Shape sizes = requested;
  std::int64_t* unknown = std::ranges::find(sizes, -1);
  require(std::ranges::count(sizes, -1) <= 1, "reshape: only one size may be -1, but got {}",
          requested);
  if (unknown != sizes.end()) *unknown = 1;
  check_shape("reshape", sizes);

  const std::int64_t count = element_count(shape);
  if (unknown != sizes.end()) {
    const std::int64_t known = element_count(sizes);
    require(known != 0, "reshape: the -1 in {} could be any size", requested);
    *unknown = count / known;
  }
  require(element_count(sizes) == count, "reshape: {} cannot hold the {} elements of shape {}",
          requested, count, shape);
  return sizes;
}

}  // namespace

Tensor Tensor::transpose(int a, int b) const {
  runtime::View view = view_of(*this);
  ir::Operand& layout = view.layout;
  a = checked_axis("transpose", a, layout.rank());
  b = checked_axis("transpose", b, layout.rank());
  std::swap(layout.shape[a], layout.shape[b]);
  std::swap(layout.strides[a], layout.strides[b]);
  return make_view(*this, std::move(view));
}

Tensor Tensor::T() const {
  runtime::View view = view_of(*this);
  std::ranges::reverse(view.layout.shape);
  std::ranges::reverse(view.layout.strides);
  return make_view(*this, std::move(view));
}

Tensor Tensor::permute(const Dims& order) const {
  const ir::Operand& old = view_of(*this).layout;
  require(order.size() == old.rank(), "permute: expected an order of the {} axes of {}, but got {}",
          old.rank(), old.shape, order);
  runtime::View view = view_of(*this);
  std::bitset<max_rank> seen;
  for (int at = 0; at < order.size(); ++at) {
    const int axis = checked_axis("permute", order[at], old.rank());
    require(!seen[static_cast<std::size_t>(axis)], "permute: {} names axis {} twice", order, axis);
    seen.set(static_cast<std::size_t>(axis));
    view.layout.shape[at] = old.shape[axis];
    view.layout.strides[at] = old.strides[axis];
  }
  return make_view(*this, std::move(view));
}

Tensor Tensor::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  runtime::View view = view_of(*this);
  axis = checked_axis("slice", axis, view.layout.rank());
  require(step > 0, "slice: the step must be positive, but got {}", step);
  std::int64_t& size = view.layout.shape[axis];
  const auto clamped = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size);
  };
  start = clamped(start);
  stop = clamped(stop);
  size = stop > start ? (stop - start - 1) / step + 1 : 0;
  skip(view, axis, start);
  if (size > 1) view.layout.strides[axis] *= step;
  return make_view(*this, std::move(view));
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  runtime::View view = view_of(*this);
  axis = checked_axis("select", axis, view.layout.rank());
  const std::int64_t size = view.layout.shape[axis];
  require(index >= -size && index < size, "select: index {} is out of range for axis {} of {}",
          index, axis, view.layout.shape);
  skip(view, axis, index < 0 ? index + size : index);
  remove_axis(view.layout, axis);
  return make_view(*this, std::move(view));
}

Tensor Tensor::squeeze(int axis) const {
  runtime::View view = view_of(*this);
  axis = checked_axis("squeeze", axis, view.layout.rank());
  require(view.layout.shape[axis] == 1, "squeeze: expected axis {} to have size 1, but got {}",
          axis, view.layout.shape);
  remove_axis(view.layout, axis);
  return make_view(*this, std::move(view));
}

Tensor Tensor::unsqueeze(int axis) const {
  runtime::View view = view_of(*this);
  ir::Operand& layout = view.layout;
  axis = checked_axis("unsqueeze", axis, layout.rank() + 1);
  require(layout.rank() < max_rank,
          "unsqueeze: a tensor has at most {} axes, but {} would gain one", max_rank, layout.shape);
  const std::int64_t stride = axis < layout.rank() ? layout.strides[axis] * layout.shape[axis] : 1;
  layout.shape.insert(axis, 1);
  layout.strides.insert(axis, std::min(stride, max_extent));
  return make_view(*this, std::move(view));
}

Tensor Tensor::expand(const Shape& shape) const {
  const ir::Operand& old = view_of(*this).layout;
  const int added = shape.size() - old.rank();
  require(added >= 0, "expand: cannot broadcast {} to {}", old.shape, shape);
  runtime::View view = view_of(*this);
  view.layout.shape = shape;
  view.layout.strides = Strides::filled(shape.size(), 0);
  for (int axis = 0; axis < old.rank(); ++axis) {
    std::int64_t& size = view.layout.shape[added + axis];
    if (size == -1) size = old.shape[axis];
    if (size == old.shape[axis]) {
      view.layout.strides[added + axis] = old.strides[axis];
    } else {
      require(old.shape[axis] == 1, "expand: cannot broadcast {} to {}", old.shape, shape);
    }
  }
  check_shape("expand", view.layout.shape);
  return make_view(*this, std::move(view));
}

Tensor Tensor::as_strided(const Shape& shape, const Strides& strides, std::int64_t offset) const {
  runtime::View view = view_of(*this);
  view.layout.shape = shape;
  view.layout.strides = strides;
  check_layout("as_strided", view.layout);
  if (element_count(shape) == 0) return make_view(*this, std::move(view));

  const auto element_bytes = static_cast<std::int64_t>(size_of(view.layout.dtype));
  const std::int64_t before = view.offset / element_bytes;
  const std::int64_t after = (view.storage->bytes() - view.offset) / element_bytes;
  require(offset >= -before && offset <= after - view.layout.extent_bytes() / element_bytes,
          "as_strided: shape {} with strides {} at offset {} leaves the storage, whose elements "
          "lie at offsets [{}, {}){}",
          shape, strides, offset, -before, after,
          view.storage->is_placeholder() ? "; inside compile, an argument ends where its view does"
                                         : "");
  view.advance(offset * element_bytes);
  Tensor result = make_view(*this, std::move(view));
  result.state().is_strided = true;
  return result;
}

Tensor Tensor::reshape(const Shape& shape) const {
  runtime::View view = view_of(*this);
  const Shape sizes = resolve_reshape(view.layout.shape, shape);
  const std::optional<Strides> strides =
      reshaped_strides(view.layout.shape, view.layout.strides, sizes);
  if (!strides) return contiguous().reshape(sizes);
  view.layout.shape = sizes;
  view.layout.strides = *strides;
  return make_view(*this, std::move(view));
}

Tensor without_repeats(const Tensor& tensor) {
  runtime::View view = view_of(tensor);
  for (int axis = 0; axis < view.layout.rank(); ++axis) {
    std::int64_t& size = view.layout.shape[axis];
    if (view.layout.strides[axis] == 0) size = std::min<std::int64_t>(size, 1);
  }
  return make_view(tensor, std::move(view));
}

}  // namespace tenslet
