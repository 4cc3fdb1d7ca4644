// Cutting a problem until each operand fits one binding.
#include <algorithm>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

constexpr std::size_t max_pieces = 4096;

/// Positions are offsets like any other, so they too must fit 32 bits.
std::int64_t limit_for(const Operand& operand, const Target& target) {
  if (operand.place.kind == Place::Kind::position) return std::int64_t{1} << 31;
  return target.operand_bytes();
}

/// Halves `space`, each time along the axis among `axes` that adds most to the span of the operand
/// that `find_oversize` names, until it names none.
template <class FindOversize>
void halve(std::string_view operation, const Space& space, const std::vector<std::size_t>& axes,
           const FindOversize& find_oversize, std::vector<Space>& pieces) {
  const auto oversize = find_oversize(space);
  if (oversize == space.operands.end()) {
    require<UnsupportedError>(pieces.size() < max_pieces,
                              "{}: this would take more than {} dispatches under WebGPU", operation,
                              max_pieces);
    pieces.push_back(space);
    return;
  }
  const std::size_t number =
      std::ranges::max(axes, {}, [&](std::size_t at) { return space.span(*oversize, {at}); });
  const Axis whole = space.axes[number];
  // Round cuts keep tiles full and packets aligned.
  const std::int64_t grain = whole.size > 1024 ? 256 : whole.size > 8 ? 4 : 1;
  const std::int64_t cut = round_up(whole.size / 2, grain);
  Space half = space;
  half.axes[number].size = cut;
  halve(operation, half, axes, find_oversize, pieces);
  half.axes[number] = {.label = whole.label, .size = whole.size - cut, .first = whole.first + cut};
  halve(operation, half, axes, find_oversize, pieces);
}

/// Puts a compact copy in the operand's place, and returns the space that copies to or from it.
Space replace_by_copy(Space& space, Operand& operand, const std::vector<std::size_t>& free,
                      const std::vector<std::size_t>& fixed, const Planning& planning) {
  std::vector<std::size_t> order = free;
  order.insert(order.end(), fixed.begin(), fixed.end());
  std::erase_if(order, [&](std::size_t at) { return operand.strides[at] == 0; });
  std::ranges::stable_partition(
      order, [&](std::size_t at) { return space.axes[at].label != operand.along; });
  Operand compact = scratch_operand(space, operand.name, operand.dtype, order, planning);
  compact.place.offset -= space.start_bytes(compact);
  compact.along = operand.along;
  compact.is_written = operand.is_written;

  Space copy{.axes = space.axes, .operands = {operand, compact}};
  if (operand.is_written) std::swap(copy.operands[0], copy.operands[1]);
  for (Operand& side : copy.operands) {
    const std::int64_t start = space.start_bytes(side);
    side.is_written = &side == &copy.operands[1];
    side.name = side.is_written ? "output0" : "input0";
    side.dtype = words_of({{.dtype = side.dtype}, {}}).front().dtype;
    side.along = "column";
    side.place.offset += start;
    if (start != 0) side.alignment = 1;
  }
  for (std::size_t at = 0; at < copy.axes.size(); ++at) {
    copy.axes[at] = {.label = "row", .size = operand.strides[at] == 0 ? 1 : space.axes[at].size};
  }
  operand = std::move(compact);
  return copy;
}

}  // namespace

void require_bindable(std::string_view operation, std::string_view what, std::int64_t bytes,
                      const Target& target) {
  require<UnsupportedError>(
      bytes <= target.operand_bytes(),
      "{}: {} bytes of {} are needed at once, but this WebGPU device binds at most {}", operation,
      bytes, what, target.binding_bytes);
}

void for_each_piece(std::string_view operation, Space space, Labels free, const Planning& planning,
                    const std::function<void(const Space&)>& visit) {
  const std::vector<std::size_t> free_axes = space.axes_of(free);
  std::vector<std::size_t> fixed_axes;
  for (std::size_t at = 0; at < space.axes.size(); ++at) {
    if (std::ranges::count(free_axes, at) == 0) fixed_axes.push_back(at);
  }

  std::vector<Space> copies_back;
  for (Operand& operand : space.operands) {
    const std::int64_t limit = limit_for(operand, planning.target);
    if (space.span(operand, fixed_axes) <= limit) continue;
    Space copy = replace_by_copy(space, operand, free_axes, fixed_axes, planning);
    require_bindable(operation, "one operand", space.span(operand, fixed_axes), planning.target);
    if (operand.is_written) {
      copies_back.push_back(std::move(copy));
    } else {
      add_copy(std::move(copy), planning);
    }
  }

  const auto find_oversize = [&](const Space& piece) {
    return std::ranges::find_if(piece.operands, [&](const Operand& operand) {
      return piece.span(operand) > limit_for(operand, planning.target);
    });
  };
  std::vector<Space> pieces;
  halve(operation, space, free_axes, find_oversize, pieces);
  const std::int64_t shared_bytes = planning.plan.workspace_bytes;
  std::int64_t most_bytes = shared_bytes;
  for (const Space& piece : pieces) {
    planning.plan.workspace_bytes = shared_bytes;
    visit(piece);
    most_bytes = std::max(most_bytes, planning.plan.workspace_bytes);
  }
  planning.plan.workspace_bytes = most_bytes;
  for (Space& copy : copies_back) add_copy(std::move(copy), planning);
}

std::vector<Space> slices_of(std::string_view operation, const Space& space, Labels labels,
                             const Target& target) {
  const std::vector<std::size_t> axes = space.axes_of(labels);
  const auto find_oversize = [&](const Space& slice) {
    return std::ranges::find_if(slice.operands, [&](const Operand& operand) {
      const std::int64_t limit = limit_for(operand, target);
      return slice.span(operand) > limit && slice.span(operand, axes) > limit / 2;
    });
  };
  std::vector<Space> slices;
  halve(operation, space, axes, find_oversize, slices);
  return slices;
}

}  // namespace tenslet::webgpu
