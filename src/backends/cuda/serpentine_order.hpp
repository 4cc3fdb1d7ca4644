// Kernels in a chain walk their operands in opposite directions by turns. Each then starts with
// what the last one touched last, which is what L2 still holds. Were they all to go forwards over
// more than L2 holds, each would evict a line shortly before it came to need it.
#pragma once

#include <atomic>

#include "backends/cuda/kernel.hpp"

namespace tenslet::cuda {

/// Any thread may use it. The direction changes no result, so a race costs at most a few misses.
class SerpentineOrder {
 public:
  /// Whether this stage, the next in the chain, is to go backwards.
  bool turn(const Kernel& kernel, const Stage& stage) {
    if (kernel.operand_bytes < least_bytes) return false;
    const bool is_backwards =
        stage.parameters.traversal() && !was_backwards_.load(std::memory_order_relaxed);
    was_backwards_.store(is_backwards, std::memory_order_relaxed);
    return is_backwards;
  }

 private:
  /// A kernel with less leaves L2 much as it found it.
  static constexpr std::int64_t least_bytes = 4 << 20;

  std::atomic<bool> was_backwards_ = false;
};

}  // namespace tenslet::cuda
