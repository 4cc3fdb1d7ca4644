// What the planners of tiled products share: see shaders/tile.wgsl and shaders/factor.wgsl.
#pragma once

#include <cstdint>

#include "backends/webgpu/plan/space.hpp"

namespace tenslet::webgpu {

/// In packets. Eight neighbouring threads store at once, to `depth / 4` slabs.
constexpr std::int64_t slab_padding(std::int64_t depth) { return depth >= 32 ? 1 : 2; }

/// The workgroup memory of one stage of a tile.
constexpr std::int64_t tile_bytes(std::int64_t outer, std::int64_t lines, std::int64_t padding) {
  return lines / 4 * 16 * (outer + padding);
}

/// Lays a factor's packets along whichever of its two axes is closer in memory.
inline void orient(Space& space, std::string_view name, Label outer, Label depth) {
  Operand& factor = space.operand(name);
  const std::int64_t outer_stride = space.stride(factor, outer);
  const std::int64_t depth_stride = space.stride(factor, depth);
  const bool is_outer = outer_stride != 0 && (depth_stride == 0 || outer_stride < depth_stride);
  factor.along = is_outer ? outer : depth;
}

}  // namespace tenslet::webgpu
