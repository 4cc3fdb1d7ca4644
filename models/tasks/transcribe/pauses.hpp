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

/// The part of a word that lies in the activity which it overlaps most, if it overlaps any. If the
/// word before it ended before that activity, it also takes up to half a second of its start.
Interval spoken_part(Interval word, std::int64_t previous_end, std::span<const Interval> activity);

/// If two seconds of activity follow the last phrase, the model has stopped early, and the rest of
/// the window starts there. It also starts at the latest in the next long pause, which the model
/// may have taken for the end of the speech.
void keep_unheard_activity(Finalized& finalized, std::span<const Interval> activity,
                           std::int64_t least_advance);

}  // namespace tenslet::models
