// Voice activity detection by energy. Whisper makes up words for steady noise, and gives the speech
// after a pause the time at which the pause began, so it is shown only where something happens.
#pragma once

#include <cstdint>
#include <optional>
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

/// Where 16 kHz samples may hold speech: wherever some band rises over its noise floor. How loud
/// that floor is does not matter. Music and other changing sounds count too, and are left for the
/// model to judge.
class VoiceActivity {
 public:
  explicit VoiceActivity(std::span<const float> samples);

  /// Those that are longer than a click, in order and at least half a second apart.
  std::vector<Interval> intervals() const;
  /// The last quarter of a second or more without activity that follows some.
  std::optional<Interval> last_gap() const;

 private:
  /// For each frame.
  std::vector<bool> is_active_;
};

}  // namespace tenslet::models
