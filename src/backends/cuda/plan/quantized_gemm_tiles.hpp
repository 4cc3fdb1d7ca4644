// The tiles of the products with quantized weights, and a model of their cost.
#pragma once

#include <cstdint>

#include "backends/cuda/plan/gemm.hpp"

namespace tenslet::cuda {

/// How a kernel of kernels/quantized_gemm_*.cuh takes m rows of x by n rows of weights.
struct QuantizedTile {
  /// Which of the three kernels. The sm90 path runs the mma kernel too, for few rows.
  KernelPath kernel = KernelPath::mma;
  int m = 0;
  int n = 0;
  /// Of 16 rows of weights.
  int warp_tiles = 1;
  /// The groups of warps, and the blocks, that divide k.
  int layers = 1;
  int splits = 1;
  /// One, or all the splits. Splits that are no cluster leave their sums to a second step.
  int cluster = 1;
  /// Blocks to a multiprocessor.
  int resident = 1;
  int stages = 0;
  int shared_bytes = 0;

  /// Those that multiply.
  int warps() const { return n / 16 / warp_tiles * layers; }
};

/// Whether the sm90 kernel may be chosen. Its copy of x moves whole slices.
bool suits_wgmma(KernelPath path, std::int64_t k);

/// The one that is expected to be fastest on that path, or the runner-up that the planning asks
/// for.
QuantizedTile choose_quantized_tile(const Gemm& gemm, WeightFormat format, KernelPath path,
                                    const Planning& planning);

}  // namespace tenslet::cuda
