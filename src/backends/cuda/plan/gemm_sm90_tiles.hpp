// The shapes that kernels/gemm_sm90.cuh comes in, and the model of their speed.
#pragma once

#include <vector>

#include "backends/cuda/plan/gemm.hpp"

namespace tenslet::cuda {

/// The bytes of k in one stage.
inline constexpr int sm90_step_bytes = 128;

inline int sm90_step_depth(const Gemm& gemm) {
  return sm90_step_bytes / static_cast<int>(size_of(gemm.a.dtype));
}

/// The kernel's opening comment explains the members.
struct Sm90Tile {
  int m;
  int n;
  int consumers = 1;
  bool pingpong = false;
  bool pair = false;
  int splits = 1;
  /// Blocks to a multiprocessor. With room for two, the next kernel can set itself up meanwhile.
  int resident = 1;
  /// Whether another tile is better wherever sums are not promoted.
  bool only_to_promote = false;

  /// Of 64 rows, in each consumer.
  int slabs() const { return m / 64 / (pingpong ? 1 : consumers); }
  std::int64_t concurrent_clusters(const Target& target) const {
    // A cluster lies within one group of multiprocessors, and groups are not all multiples of four:
    // of 132, clusters of four whole ones were seen to fill 120, but not 128.
    const int usable =
        splits > 2 && resident == 1 ? target.multiprocessors * 10 / 11 : target.multiprocessors;
    return usable * resident / (pair ? 2 : splits);
  }
};

/// Those that can solve this problem.
std::vector<Sm90Tile> sm90_tiles(const Gemm& gemm, const Target& target);

/// In nanoseconds.
double estimated_time(const Gemm& gemm, const Sm90Tile& tile, int stages, const Target& target);

}  // namespace tenslet::cuda
