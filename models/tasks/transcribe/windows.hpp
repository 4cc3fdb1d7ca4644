// How far a window's text carries a long recording. Times count samples from the window's start.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tasks/transcribe/rules.hpp"

namespace tenslet::models {

struct Phrase {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::vector<std::int32_t> tokens{};

  friend bool operator==(const Phrase&, const Phrase&) = default;
};

struct Window {
  /// What the model takes at once, and how much of that is audio and not padding.
  std::int64_t capacity = 0;
  std::int64_t length = 0;
  /// Whether it ends at an arbitrary place, which may be in the middle of a word.
  bool is_truncated = false;

  /// The last five seconds of thirty, where a cut may have kept a word from being recognised.
  std::int64_t tail() const { return capacity / 6; }
  /// One second of thirty: the least that a recording moves on by, and about a timestamp's error.
  std::int64_t margin() const { return capacity / 30; }
};

struct Finalized {
  /// In order, not empty, and within `advance`.
  std::vector<Phrase> phrases;
  /// Where the next window starts. It is at least the margin, or else the whole length.
  std::int64_t advance = 0;
};

/// Keeps the phrases that the window's edge cannot have cut. Gives nothing if the window is cut and
/// its timestamps offer no place to go on from: it must then be decoded again, cut at a pause.
std::optional<Finalized> finalize(std::span<const std::int32_t> generated, const TokenRules& rules,
                                  const Window& window);

/// If the next window would start at a timestamp, starts it in the pause nearby instead. Timestamps
/// are often a tenth or two of a second late, which is enough to cut off a "the".
void move_to_pause(Finalized& finalized, std::span<const float> samples, const Window& window);

/// The middle of the quietest tenth of a second from `earliest` on.
std::int64_t find_pause(std::span<const float> samples, std::int64_t earliest);

}  // namespace tenslet::models
