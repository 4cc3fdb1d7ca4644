// What the kernels of a decoding step take over from their neighbours. A dispatch that waits for
// the one before it takes microseconds, which for one row is more than a norm, RoPE or gating
// costs. resident.cpp finds these patterns.
#pragma once

#include <optional>
#include <vector>

#include "backends/webgpu/plan/planning.hpp"

namespace tenslet::webgpu {

/// For a product of one row: see shaders/gemv_fusion.wgsl.
struct ProductFusion {
  struct RmsNorm {
    std::optional<View> weight;
    /// Its number among the scalars, counted from the epilogue's first.
    int epsilon = 0;
  };

  /// The row goes through this first.
  std::optional<RmsNorm> norm;
  /// Whether the outputs have half of the product's columns. The epilogue's only inputs are then
  /// the first half and the second.
  bool is_gated = false;

  void add_to(Space& space) const;
  void define_in(Step& step) const;
  /// How many of the epilogue's inputs are products.
  int products() const { return is_gated ? 2 : 1; }
};

/// Whether a product runs as a GEMV without split-K, which is what can take a fusion.
bool can_fuse(const ir::Matmul& matmul, const Planning& planning, bool is_gated = false);
bool can_fuse(const ir::QuantizedMatmul& matmul, const Planning& planning, bool is_gated = false);

void add_fused(const ir::Matmul& matmul, const ProductFusion& fusion, const Planning& planning);
void add_fused(const ir::QuantizedMatmul& matmul, const ProductFusion& fusion,
               const Planning& planning);

/// A Map without scalars, such as RoPE, whose two results are the halves of each head of one
/// token's queries, and then of its keys.
struct Rotation {
  ir::Expr body;
  /// Each is [heads + key heads, dim / 2].
  std::vector<View> inputs;
  /// Which result is the first half.
  int first_half = 0;
};

bool can_fuse(const Rotation& rotation, const Planning& attention);

/// CachedAttention, which does not read its inputs q and k.
void add_fused(const Rotation& rotation, const Planning& attention);

}  // namespace tenslet::webgpu
