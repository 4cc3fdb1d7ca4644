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
      is_output_ = region.is_output;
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

  /// Fetches the next lines into the L2 cache: `most`, or fewer at the end of a run. With
  /// `ClaimsOutputs`, those of an output are fetched to be written.
  template <bool ClaimsOutputs = true>
  [[gnu::always_inline]] void fetch(std::int64_t most) {
    for (auto [line, lines] = take(most); lines > 0; --lines, line += line_bytes) {
      if (ClaimsOutputs && is_output_) {
        fetch_to_write(reinterpret_cast<const void*>(line));
      } else {
        __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
      }
    }
  }

 private:
  /// Takes the line from the other cores' caches. Fetched to be read, it would stay there too, and
  /// the store would have to wait for them.
  [[gnu::always_inline]] static void fetch_to_write(const void* line) {
#ifdef __x86_64__
    // The builtin gives this only under a flag that Highway's targets lack.
    asm volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1, 2);
#endif
  }

  std::span<const Region> regions_;
  std::int64_t run_ = 0;
  std::uintptr_t line_ = 0;
  std::uintptr_t end_ = 0;
  bool is_output_ = false;
};

}  // namespace tenslet::cpu
