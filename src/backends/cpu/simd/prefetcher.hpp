#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "backends/cpu/simd/routines.hpp"

namespace tenslet::cpu {

/// Walks through regions a cache line at a time. Prefetches issued in a burst would stall once the
/// line fill buffers ran out, so a product issues them one by one between its multiplications.
class Prefetcher {
 public:
  explicit Prefetcher(std::span<const Region> regions) : regions_(regions) {}

  /// The next run of lines, or an empty one when none is left.
  [[gnu::always_inline]] std::pair<std::uintptr_t, std::int64_t> take(std::int64_t most) {
    if (line_ >= end_) {
      if (regions_.empty()) return {};
      const Region& region = regions_.front();
      const auto start = reinterpret_cast<std::uintptr_t>(region.start + run_ * region.pitch);
      line_ = start & ~std::uintptr_t{line_bytes - 1};
      end_ = start + region.bytes;
      if (++run_ == region.runs) {
        run_ = 0;
        regions_ = regions_.subspan(1);
      }
    }
    const std::uintptr_t first = line_;
    const auto left = static_cast<std::int64_t>((end_ - first + line_bytes - 1) / line_bytes);
    const std::int64_t lines = std::min(most, left);
    line_ += lines * line_bytes;
    return {first, lines};
  }

  /// Fetches the next lines into the L2 cache: `most`, or fewer at the end of a run.
  [[gnu::always_inline]] void fetch(std::int64_t most) {
    for (auto [line, lines] = take(most); lines > 0; --lines, line += line_bytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
  }

 private:
  std::span<const Region> regions_;
  std::int64_t run_ = 0;
  std::uintptr_t line_ = 0;
  std::uintptr_t end_ = 0;
};

}  // namespace tenslet::cpu
