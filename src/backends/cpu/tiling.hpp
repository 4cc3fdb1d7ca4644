// Cuts strided operands of one shape into two-dimensional tiles.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/simd/routines.hpp"
#include "ir/primitive.hpp"

namespace tenslet::cpu {

/// One side of a tile: `length` steps along an axis. With no axis, the length is one.
struct Side {
  static constexpr int no_axis = -1;

  int axis = no_axis;
  std::int64_t length = 1;

  std::int64_t stride(const ir::Operand& operand) const {
    return axis == no_axis ? 0 : operand.strides[axis];
  }
};

struct Tile {
  /// The index of the first element.
  std::array<std::int64_t, max_rank> origin{};
  Side rows;
  Side columns;

  std::int64_t size() const { return rows.length * columns.length; }

  /// Counted in elements. An operand of lower rank has the leading axes.
  std::int64_t offset(const ir::Operand& operand) const {
    std::int64_t elements = 0;
    for (int axis = 0; axis < operand.rank(); ++axis) {
      elements += origin[axis] * operand.strides[axis];
    }
    return elements;
  }

  /// This tile of the operand whose first element is at `base`.
  MatrixView of(const ir::Operand& operand, std::byte* base) const {
    return {base + offset(operand) * static_cast<std::int64_t>(size_of(operand.dtype)),
            operand.dtype,
            rows.length,
            columns.length,
            rows.stride(operand),
            columns.stride(operand)};
  }
};

/// The tiles that cover axes [first, last) of a shape, numbered in row-major order.
class Grid {
 public:
  Grid() = default;
  /// Tiles are one element thick along any axis but those of the two sides.
  Grid(const Shape& shape, int first, int last, Side rows = {}, Side columns = {});

  std::int64_t count() const { return count_; }
  /// The elements in a whole tile.
  std::int64_t tile_size() const { return rows_.length * columns_.length; }

  /// Moves `tile` to tile `number` along this grid's axes, and sets the sides that lie on them.
  void place(std::int64_t number, Tile& tile) const;

  Tile operator[](std::int64_t number) const {
    Tile tile;
    place(number, tile);
    return tile;
  }

 private:
  Shape shape_;
  std::array<std::int64_t, max_rank> counts_{};
  int first_ = 0;
  int last_ = 0;
  Side rows_;
  Side columns_;
  std::int64_t count_ = 1;
};

/// The inputs, then the outputs.
std::vector<ir::Operand> operands_of(const ir::Problem& problem);

/// An operand whose offsets are row-major positions, so that they survive any reordering of axes.
ir::Operand positions_of(const Shape& shape);

/// Moves an axis of every operand to position `to`.
void move_axis(std::span<ir::Operand> operands, int from, int to);

/// Puts axes [first, last) in the order in which `leader` lies in memory, and merges them. Returns
/// how many remain.
int simplify_axes(std::span<ir::Operand> operands, int first, int last, const ir::Operand& leader);

/// Tiles of up to `capacity` elements for work on each element by itself. It simplifies the
/// operands' axes so that `leader`, which is one of them, is walked in the order of its memory.
Grid elementwise_grid(std::span<ir::Operand> operands, const ir::Operand& leader,
                      std::int64_t capacity);

}  // namespace tenslet::cpu
