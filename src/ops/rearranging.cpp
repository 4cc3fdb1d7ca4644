// Copies in another order: reversed, rolled, repeated, or along a diagonal.
#include <algorithm>
#include <cstdlib>
#include <string_view>

#include <tenslet/creation.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/gather_scatter.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// Each shift is in [0, size). The blocks that move together are copied one by one, in one pass.
void roll_into(const Tensor& result, const Tensor& x, const Dims& shifts, int axis = 0) {
  while (axis < x.rank() && shifts[axis] == 0) ++axis;
  if (axis == x.rank()) {
    result.copy_(x);
    return;
  }
  const std::int64_t shift = shifts[axis];
  roll_into(result.slice(axis, shift), x.slice(axis, 0, -shift), shifts, axis + 1);
  roll_into(result.slice(axis, 0, shift), x.slice(axis, -shift), shifts, axis + 1);
}

/// Element i of the result along an axis is x's element i / inner[axis] % size, and there are
/// outer[axis] * size * inner[axis] of them. It is one copy of a broadcast view.
Tensor repeated(std::string_view operation, const Tensor& x, const Dims& outer, const Dims& inner) {
  Shape shape = x.shape();
  Shape sizes;
  Shape expanded;
  const auto add_axis = [&](std::int64_t size, std::int64_t copies) {
    if (size * copies == 1) return;
    require<UnsupportedError>(sizes.size() < max_rank,
                              "{}: repeating {} takes more than {} axes; merge some first",
                              operation, x.shape(), max_rank);
    sizes.push_back(size);
    expanded.push_back(size * copies);
  };
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Shape factors{outer[axis], x.size(axis), inner[axis]};
    require(outer[axis] >= 0 && inner[axis] >= 0, "{}: a count must not be negative, but is {}",
            operation, std::min(outer[axis], inner[axis]));
    check_shape(operation, factors);
    shape[axis] = element_count(factors);
    add_axis(1, outer[axis]);
    add_axis(x.size(axis), 1);
    add_axis(1, inner[axis]);
  }
  check_shape(operation, shape);
  return x.reshape(sizes).expand(expanded).clone().reshape(shape);
}

Tensor tiled(std::string_view operation, Tensor x, Dims repeats) {
  while (repeats.size() < x.rank()) repeats.insert(0, 1);
  while (x.rank() < repeats.size()) x = x.unsqueeze(0);
  return repeated(operation, x, repeats, Dims::filled(x.rank(), 1));
}

}  // namespace

Tensor flip(const Tensor& x, const Dims& axes) {
  const Dims reversed = ops::checked_axes("flip", axes, x.rank());
  Tensor result = x;
  bool is_copy = false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) <= 1 || std::ranges::count(reversed, axis) == 0) continue;
    const Tensor next = empty_like(x);
    ops::reverse_into(result, axis, next);
    result = next;
    is_copy = true;
  }
  if (!is_copy) return x.clone();
  if (autograd::needs(x)) {
    autograd::record("flip", result, {x}, {}, [axes](autograd::Backward& backward) {
      backward.add(0, flip(backward.gradient(), axes));
    });
  }
  return result;
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& axes) {
  if (axes.empty() && shifts.size() == 1) return roll(flatten(x), shifts, {0}).reshape(x.shape());
  require(shifts.size() == axes.size() && !axes.empty(),
          "roll: expected a shift for each axis, or one without axes, but got {} for {}", shifts,
          axes);
  Dims forwards = Dims::filled(x.rank(), 0);
  Dims backwards = forwards;
  for (int at = 0; at < axes.size(); ++at) {
    const int axis = checked_axis("roll", axes[at], x.rank());
    const std::int64_t size = std::max<std::int64_t>(x.size(axis), 1);
    forwards[axis] = (forwards[axis] + shifts[at] % size + size) % size;
    backwards[axis] = (size - forwards[axis]) % size;
  }
  Tensor result = empty_like(x);
  roll_into(result, x.detach(), forwards);
  if (autograd::needs(x)) {
    autograd::record("roll", result, {x}, {}, [backwards](autograd::Backward& backward) {
      roll_into(backward.destination(0), backward.gradient(), backwards);
    });
  }
  return result;
}

Tensor repeat(const Tensor& x, const Dims& repeats) {
  require(repeats.size() >= x.rank(), "repeat: expected a count for each axis of {}, but got {}",
          x.shape(), repeats);
  return tiled("repeat", x, repeats);
}

Tensor tile(const Tensor& x, const Dims& repeats) { return tiled("tile", x, repeats); }

Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, std::optional<int> axis) {
  if (!axis) return repeat_interleave(flatten(x), repeats, 0);
  const Dims ones = Dims::filled(x.rank(), 1);
  Dims inner = ones;
  inner[checked_axis("repeat_interleave", *axis, x.rank())] = repeats;
  return repeated("repeat_interleave", x, ones, inner);
}

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int> axis,
                         std::optional<std::int64_t> output_size) {
  constexpr std::string_view operation = "repeat_interleave";
  if (!axis) return repeat_interleave(flatten(x), repeats, 0, output_size);
  const int along = checked_axis(operation, *axis, x.rank());
  const std::int64_t size = x.size(along);
  ops::require_same_device(operation, x, repeats);
  require((repeats.dtype() == int32 || repeats.dtype() == int64) && repeats.rank() <= 1 &&
              (repeats.numel() == 1 || repeats.numel() == size),
          "{}: repeats must be int32 or int64 [{}] or [1], but are {} {}", operation, size,
          repeats.dtype(), repeats.shape());
  if (!output_size) ops::require_eager(operation, "output_size");
  require(!output_size || (*output_size >= 0 && (size > 0 || *output_size == 0)),
          "{}: {} slices cannot give an output_size of {}", operation, size,
          output_size.value_or(0));
  if (size == 0) return x.clone();

  const Tensor ends = cumsum(repeats.expand({size}), 0);
  const Tensor total = ends.select(0, -1);
  const Tensor least = min(repeats);
  if (!output_size) {
    const auto count = least.item<std::int64_t>();
    require(count >= 0, "{}: a count must not be negative, but is {}", operation, count);
  }
  const std::int64_t length = output_size ? *output_size : total.item<std::int64_t>();
  Tensor index = searchsorted(ends, ops::positions(length, x.device()), {.right = true});
  if (output_size) index = where(logical_and(total == length, least >= 0), index, size);
  return ops::gather_along(ir::Indexer::repeat_interleave, x, along,
                           ops::along_axis(index, along, x.rank()));
}

Tensor diag_embed(const Tensor& x, std::int64_t offset, int axis1, int axis2) {
  require(x.rank() > 0, "diag_embed: expected at least one axis, but got {}", x.shape());
  require(offset > -max_extent && offset < max_extent, "diag_embed: offset {} is too large",
          offset);
  const Dims axes = ops::checked_axes("diag_embed", {axis1, axis2}, x.rank() + 1);
  const std::int64_t side = x.size(-1) + std::abs(offset);
  Shape shape = x.shape().slice(0, -1);
  shape.insert(static_cast<int>(std::ranges::min(axes)), side);
  shape.insert(static_cast<int>(std::ranges::max(axes)), side);
  Tensor result = zeros(shape, x.dtype(), x.device());
  diagonal(result, offset, axis1, axis2).copy_(x.detach());
  if (autograd::needs(x)) {
    autograd::record("diag_embed", result, {x}, {}, [=](autograd::Backward& backward) {
      backward.add(0, diagonal(backward.gradient(), offset, axis1, axis2));
    });
  }
  return result;
}

Tensor diag(const Tensor& x, std::int64_t diagonal) {
  require(x.rank() == 1 || x.rank() == 2, "diag: expected a vector or a matrix, but got {}",
          x.shape());
  return x.rank() == 1 ? diag_embed(x, diagonal) : tenslet::diagonal(x, diagonal).clone();
}

}  // namespace tenslet
