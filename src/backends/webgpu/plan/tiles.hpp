// What the planners of tiled products share: see shaders/tile.wgsl and shaders/tile_loader.wgsl.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::webgpu {

/// Up to this many rows of a product, or four columns, tiles would be mostly empty.
inline constexpr std::int64_t max_few_rows = 8;

/// In packets. Eight neighbouring threads store at once, to `depth / 4` slabs.
constexpr std::int64_t slab_padding(std::int64_t depth) { return depth >= 32 ? 1 : 2; }

/// The workgroup memory of one stage of a tile.
constexpr std::int64_t tile_bytes(std::int64_t outer, std::int64_t lines, std::int64_t padding) {
  return lines / 4 * 16 * (outer + padding);
}

/// Lays an operand's packets along whichever of its two axes is closer in memory.
inline void orient(Space& space, std::string_view name, Label outer, Label depth) {
  Operand& operand = space.operand(name);
  const std::int64_t outer_stride = space.stride(operand, outer);
  const std::int64_t depth_stride = space.stride(operand, depth);
  const bool is_outer = outer_stride != 0 && (depth_stride == 0 || outer_stride < depth_stride);
  operand.along = is_outer ? outer : depth;
}

/// A configuration of shaders/gemm.wgsl and shaders/convolution.wgsl.
struct GemmTile {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// What one thread computes.
  std::int64_t thread_rows;
  std::int64_t thread_columns;
  std::int64_t stages;
  /// An estimate of its speed on a full device, against the best.
  double efficiency;

  std::int64_t threads() const { return rows / thread_rows * (columns / thread_columns); }
  /// How many tiles cover some products of one size.
  std::int64_t count(std::int64_t products, std::int64_t height, std::int64_t width) const {
    return products * ceil_div(height, rows) * ceil_div(width, columns);
  }
  /// What one round of its main loop costs.
  double round_work() const { return 2 * static_cast<double>(rows * columns * depth) / efficiency; }
  /// The longest split of k that one workgroup may take.
  std::int64_t max_depth(const Target& target) const {
    return max_rounds_of(round_work(), target) * depth;
  }
  std::int64_t bytes() const {
    const std::int64_t padding = slab_padding(depth);
    return stages * (tile_bytes(rows, depth, padding) + tile_bytes(columns, depth, padding));
  }
};

GemmTile best_tile(std::int64_t products, std::int64_t rows, std::int64_t columns,
                   const Target& target);

/// Gives a step the constants of a tile, and a workgroup for each, which sums over `part_depth`.
void use_tile(Step& step, const GemmTile& tile, std::int64_t products, std::int64_t rows,
              std::int64_t columns, std::int64_t part_depth);

/// The operands "a" and "b" of a Matmul, and those of its epilogue.
Space matmul_space(const Planning& planning);

/// How one slice of a product's depth is multiplied.
struct ProductMethod {
  /// What one workgroup sums over.
  std::int64_t part_depth = 0;
  /// Appends the step for a piece, all but its epilogue.
  std::function<Step&(const Space& piece)> add_step;
  /// How many of the epilogue's inputs the step gives it.
  int products = 1;
};

/// By the tiles of shaders/`stem`.wgsl, which is gemm.wgsl or is built on it.
ProductMethod by_tiles(std::string_view stem, const Space& space, const Planning& planning);

struct ProductSlice {
  Space space;
  ProductMethod method;
};

/// Appends the steps of a product, with split-K if its slices have several parts in all. It is cut
/// along the `free` labels at need.
void add_matmul(std::string_view operation, Space space, std::vector<ProductSlice> slices,
                Labels free, const ir::Expr& epilogue, const Planning& planning);

/// Adds up `partial` along "part", and runs the epilogue. `space` is that of the whole product.
void add_split_k_reduce(Space space, Operand partial, const ir::Expr& epilogue,
                        const Planning& planning);

}  // namespace tenslet::webgpu
