#include "autograd/sum.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "autograd/arithmetic.hpp"
#include "base/shape.hpp"
#include "runtime/overlap.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::autograd {
namespace {

/// Telling whether parts tile their base takes a test for each pair. Past this many, zeros serve.
constexpr std::size_t max_tiles = 256;

/// Each term that is added to a half rounds it, and bfloat16 stalls after 256 equal ones. The few
/// terms of a residual or a tied weight lose little, and are not worth a pass in float32.
constexpr std::size_t max_rounded_terms = 8;

/// With one element left along each broadcast axis.
std::optional<Part> without_repeats(std::optional<Part> part) {
  for (int axis = 0; part && axis < part->layout.rank(); ++axis) {
    std::int64_t& size = part->layout.shape[axis];
    if (part->layout.strides[axis] == 0) size = std::min<std::int64_t>(size, 1);
  }
  return part;
}

bool has_repeats(const std::optional<Part>& part) {
  return part && runtime::overlaps_itself(part->layout);
}

bool meet(const Part& a, const Part& b) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(a.layout.dtype));
  const std::int64_t distance = (b.offset - a.offset) * element_bytes;
  return runtime::overlap(a.layout, b.layout, distance) != runtime::Overlap::none;
}

bool is_laid_out_as(const Tensor& tensor, const ir::Operand& layout) {
  return runtime::overlap(view_of(tensor).layout, layout, 0) == runtime::Overlap::same;
}

}  // namespace

Tensor part_of(const Tensor& whole, const std::optional<Part>& part) {
  return part ? whole.as_strided(part->layout.shape, part->layout.strides, part->offset) : whole;
}

Tensor empty_for(const Edge& edge) {
  const ir::Operand& layout = edge.layout();
  if (runtime::overlaps_itself(layout)) return empty(layout.shape, layout.dtype, edge.device);
  if (!edge.part) return empty_strided(layout.shape, layout.strides, layout.dtype, edge.device);
  Dims inner_first = layout.shape;
  std::iota(inner_first.begin(), inner_first.end(), 0);
  std::ranges::stable_sort(
      inner_first, {}, [&](std::int64_t axis) { return layout.strides[static_cast<int>(axis)]; });
  Strides strides = layout.shape;
  std::int64_t stride = 1;
  for (const std::int64_t axis : inner_first) {
    stride *= std::max<std::int64_t>(std::exchange(strides[static_cast<int>(axis)], stride), 1);
  }
  return empty_strided(layout.shape, strides, layout.dtype, edge.device);
}

Sum::Sum(const Edge& edge) : layout_(edge.base), dtype_(edge.base.dtype), device_(edge.device) {
  if (runtime::overlaps_itself(layout_)) layout_.strides = contiguous_strides(layout_.shape);
}

void Sum::expect(const Edge& edge) {
  ++waiting_;
  const std::optional<Part> part = without_repeats(edge.part);
  may_tile_ = may_tile_ && part && !has_repeats(part) && tiles_.size() < max_tiles &&
              std::ranges::none_of(tiles_, [&](const Part& other) { return meet(*part, other); });
  if (may_tile_) return tiles_.push_back(*part);
  const bool is_half = dtype_ == float16 || dtype_ == bfloat16;
  if (is_half && (waiting_ > max_rounded_terms || has_repeats(part))) layout_.dtype = float32;
}

bool Sum::count_down() {
  if (--waiting_ > 0) return false;
  if (is_widened()) {
    layout_.dtype = dtype_;
    total_ = allocate().copy_(total_);
  }
  return true;
}

Tensor Sum::allocate() const {
  return empty_strided(layout_.shape, layout_.strides, layout_.dtype, device_);
}

bool Sum::covers(const std::optional<Part>& part) const {
  return !part ||
         (element_count(part->layout.shape) == element_count(layout_.shape) && !has_repeats(part));
}

bool Sum::is_tiled() const {
  if (!may_tile_) return false;
  std::int64_t count = 0;
  for (const Part& tile : tiles_) count += element_count(tile.layout.shape);
  return count == element_count(layout_.shape);
}

/// The part of the buffer, if no term has gone there yet.
Tensor Sum::unwritten(const std::optional<Part>& part) {
  if (has_repeats(part)) return {};
  if (total_.defined()) return is_own_ && may_tile_ ? part_of(total_, part) : Tensor();
  total_ = allocate();
  is_own_ = true;
  if (!covers(part) && !is_tiled()) fill(total_, 0);
  return part_of(total_, part);
}

std::optional<Backward::Accumulation> Sum::claim(const Edge& edge, bool can_add, bool in_place) {
  if (is_widened()) return std::nullopt;
  const bool was_claimed = std::exchange(is_claimed_, true);
  if (Tensor place = unwritten(edge.part); place.defined()) return {{.destination = place}};
  if (!can_add || was_claimed || has_repeats(edge.part)) return std::nullopt;
  if (is_own_ && in_place) return {{part_of(total_, edge.part), part_of(total_, edge.part)}};
  if (!covers(edge.part) || (edge.part && !is_laid_out_as(total_, layout_))) return std::nullopt;
  const Tensor earlier = std::exchange(total_, allocate());
  is_own_ = true;
  return {{part_of(total_, edge.part), part_of(earlier, edge.part)}};
}

/// A first term that is all of the base serves as it is, if some view of it has the base's shape.
bool Sum::borrow(const std::optional<Part>& part, const Tensor& term) {
  if (total_.defined() || is_widened() || !covers(part) || term.dtype() != dtype_) return false;
  if (part && (term.numel() == 0 || !is_laid_out_as(term, part->layout))) return false;
  total_ = part ? term.as_strided(layout_.shape, layout_.strides) : term;
  return true;
}

bool Sum::accepts(const Edge& edge, const Tensor& term) {
  const std::optional<Part> part = without_repeats(edge.part);
  const Shape& shape = part ? part->layout.shape : edge.base.shape;
  return is_float(term.dtype()) &&
         (term.numel() == element_count(shape) || broadcasts_to(shape, term.shape()));
}

void Sum::add(const Edge& edge, Tensor term) {
  term = term.to(device_);
  const std::optional<Part> part = without_repeats(edge.part);
  const Shape& shape = part ? part->layout.shape : layout_.shape;
  if (term.shape() != shape && term.numel() == element_count(shape) && term.numel() > 0) {
    term = term.reshape(shape);
  }
  const bool needs_sum = term.shape() != shape;
  if (!needs_sum && borrow(part, term)) return;

  if (const Tensor place = unwritten(part); place.defined()) {
    if (needs_sum) return sum_into(place, term);
    place.copy_(term);
    return;
  }
  if (needs_sum) {
    const Tensor wide = std::exchange(term, empty(shape, float32, device_));
    sum_into(term, wide);
  }
  if (!total_.defined()) {
    total_ = allocate();
    is_own_ = true;
    fill(total_, 0);
  }
  if (part || is_own_) return add_in_place(part_of(own_total(), part), term);
  const Tensor earlier = std::exchange(total_, allocate());
  is_own_ = true;
  add_into(total_, earlier, term);
}

void Sum::adopt(const Edge& edge, const Tensor& term) {
  if (total_.defined() || is_widened()) return add(edge, term);
  total_ = term;
  is_own_ = true;
}

const Tensor& Sum::own_total() {
  if (!std::exchange(is_own_, true)) total_ = allocate().copy_(total_);
  return total_;
}

}  // namespace tenslet::autograd
