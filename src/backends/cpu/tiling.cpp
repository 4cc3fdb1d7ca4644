#include "backends/cpu/tiling.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/shape.hpp"

namespace tenslet::cpu {
namespace {

/// The side of a tile that is transposed: two cache lines of f32.
constexpr std::int64_t transposed_side = 32;
/// A row this long is a tile by itself, which can then be read where it lies.
constexpr std::int64_t long_row = 256;

/// An axis along which some operand is contiguous although it is strided along the last.
int transposed_axis(std::span<const ir::Operand> operands) {
  for (const ir::Operand& operand : operands) {
    if (operand.strides[-1] <= 1) continue;
    for (int axis = 0; axis < operand.rank() - 1; ++axis) {
      if (operand.strides[axis] == 1) return axis;
    }
  }
  return Side::no_axis;
}

/// The innermost axis but the last that can fill `rows` rows, or else the longest.
int filling_axis(const Shape& shape, std::int64_t rows) {
  int best = Side::no_axis;
  for (int axis = shape.size() - 2; axis >= 0; --axis) {
    if (shape[axis] >= std::min(rows, max_lanes)) return axis;
    if (best == Side::no_axis || shape[axis] > shape[best]) best = axis;
  }
  return best;
}

}  // namespace

Grid::Grid(const Shape& shape, int first, int last, Side rows, Side columns)
    : shape_(shape), first_(first), last_(last), rows_(rows), columns_(columns) {
  std::ranges::copy(shape, counts_.begin());
  for (Side* side : {&rows_, &columns_}) {
    const std::int64_t size = side->axis == Side::no_axis ? 1 : shape[side->axis];
    side->length = std::max<std::int64_t>(1, std::min(side->length, size));
    if (side->axis != Side::no_axis) counts_[side->axis] = ceil_div(size, side->length);
  }
  for (int axis = first; axis < last; ++axis) count_ *= counts_[axis];
}

void Grid::place(std::int64_t number, Tile& tile) const {
  for (int axis = last_ - 1; axis > first_; --axis) {
    tile.origin[axis] = number % counts_[axis];
    number /= counts_[axis];
  }
  if (first_ < last_) tile.origin[first_] = number;
  const auto cut = [&](const Side& whole, Side& side) {
    if (whole.axis == Side::no_axis) return;
    tile.origin[whole.axis] *= whole.length;
    side = {whole.axis, std::min(whole.length, shape_[whole.axis] - tile.origin[whole.axis])};
  };
  cut(rows_, tile.rows);
  cut(columns_, tile.columns);
}

std::vector<ir::Operand> operands_of(const ir::Problem& problem) {
  std::vector<ir::Operand> operands = problem.inputs;
  operands.insert(operands.end(), problem.outputs.begin(), problem.outputs.end());
  return operands;
}

ir::Operand positions_of(const Shape& shape) {
  return {.shape = shape, .strides = contiguous_strides(shape)};
}

void move_axis(std::span<ir::Operand> operands, int from, int to) {
  for (ir::Operand& operand : operands) {
    for (Dims* dims : {&operand.shape, &operand.strides}) {
      const std::int64_t value = (*dims)[from];
      dims->erase(from);
      dims->insert(to, value);
    }
  }
}

int simplify_axes(std::span<ir::Operand> operands, int first, int last, const ir::Operand& leader) {
  // As an unsigned number, a broadcast axis's stride less one is the largest, so it goes outside.
  const auto is_inside = [](std::uint64_t a, std::uint64_t b) { return a - 1 < b - 1; };
  for (int axis = first; axis < last; ++axis) {
    const std::int64_t* strides = leader.strides.begin();
    const std::int64_t* outermost = std::max_element(strides + axis, strides + last, is_inside);
    move_axis(operands, static_cast<int>(outermost - strides), axis);
  }
  return ir::merge_axes(operands, first, last);
}

Grid elementwise_grid(std::span<ir::Operand> operands, const ir::Operand& leader,
                      std::int64_t capacity) {
  const int rank = simplify_axes(operands, 0, leader.rank(), leader);
  if (rank == 0) return {};
  const Shape& shape = leader.shape;
  Side columns{rank - 1, std::min(shape[-1], capacity)};
  Side rows{transposed_axis(operands)};
  if (rows.axis != Side::no_axis) {
    const std::int64_t wide = capacity / std::min(shape[rows.axis], transposed_side);
    columns.length = std::min(columns.length, std::max(wide, max_lanes));
  } else if (columns.length < long_row) {
    rows.axis = filling_axis(shape, capacity / columns.length);
  }
  rows.length = capacity / columns.length;
  return {shape, 0, rank, rows, columns};
}

}  // namespace tenslet::cpu
