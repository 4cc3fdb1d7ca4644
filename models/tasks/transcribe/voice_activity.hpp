// Voice activity detection by energy. Whisper makes up words for steady noise, and gives the speech
// after a pause the time at which the pause began, so it is shown only where something happens.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenslet::models {

/// The samples from `start` up to `end`.
struct Interval {
  std::int64_t start = 0;
  std::int64_t end = 0;

  std::int64_t length() const { return end - start; }
  friend bool operator==(const Interval&, const Interval&) = default;
};

/// Where 16 kHz samples may hold speech, in order and at least half a second apart: wherever some
/// band rises over its noise floor for longer than a click. How loud that floor is does not matter.
/// Music and other changing sounds count too, and are left for the model to judge.
std::vector<Interval> find_activity(std::span<const float> samples);

}  // namespace tenslet::models
