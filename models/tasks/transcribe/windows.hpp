// How much of a window its text accounts for. Times count samples from the window's start.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tasks/transcribe/rules.hpp"

namespace tenslet::models {

/// 20 ms, which is also what a position of the encoder stands for.
inline constexpr std::int64_t samples_per_timestamp = 320;

struct Phrase {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::vector<std::int32_t> tokens{};

  friend bool operator==(const Phrase&, const Phrase&) = default;
};

struct Finalized {
  /// In order, not empty, and within `advance`.
  std::vector<Phrase> phrases;
  /// Where the rest of the window starts, which is decoded again.
  std::int64_t advance = 0;
};

/// Keeps the phrases that the model has ended, in a window of `length` samples. `advance` is at
/// least `least_advance`, or else the whole length.
Finalized finalize(std::span<const std::int32_t> generated, const TokenRules& rules,
                   std::int64_t length, std::int64_t least_advance);

/// If the rest would start at a timestamp, starts it in the pause nearby instead. Timestamps are
/// often a tenth or two of a second late, which is enough to cut off a "the".
void move_to_pause(Finalized& finalized, std::span<const float> samples,
                   std::int64_t least_advance);

/// The middle of the quietest `span` samples from `earliest` on, which by default are a tenth of a
/// second. `span` is a multiple of 160.
std::int64_t find_pause(std::span<const float> samples, std::int64_t earliest,
                        std::int64_t span = 1600);

}  // namespace tenslet::models
