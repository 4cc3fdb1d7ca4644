// Holds Whisper's timestamps to the voice activity. Times count samples from the window's start.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tasks/transcribe/voice_activity.hpp"
#include "tasks/transcribe/windows.hpp"

namespace tenslet::models {

/// The half second that is kept on each side of activity, for sounds too weak to be detected.
inline constexpr std::int64_t activity_margin = 8000;
/// Two seconds. No phrase may span so long a pause.
inline constexpr std::int64_t long_pause = 32'000;

/// Where to cut the window: early in the first long pause between two intervals of activity that
/// ends after `time`.
std::optional<std::int64_t> next_long_pause(std::span<const Interval> activity, std::int64_t time);

/// Where to cut the window, if a phrase spans a long pause or lies in one. Its times are then
/// wrong.
std::optional<std::int64_t> pause_within(std::span<const Phrase> phrases,
                                         std::span<const Interval> activity);

/// Takes the silence off both ends of a phrase.
void trim_to_activity(Phrase& phrase, std::span<const Interval> activity);

}  // namespace tenslet::models
