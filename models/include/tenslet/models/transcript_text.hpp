// A transcript as plain text, and as SubRip or WebVTT subtitles.
#pragma once

#include <cstdint>
#include <string>

#include <tenslet/export.hpp>
#include <tenslet/models/transcriber.hpp>

namespace tenslet::models {

/// The segment's words on one line, with no line break or other control character.
TENSLET_API std::string line_of(const Segment& segment);

/// A SubRip cue and the blank line after it. Cues count from one.
TENSLET_API std::string srt_cue_of(const Segment& segment, std::int64_t number);

inline constexpr const char* vtt_header = "WEBVTT\n\n";
/// A WebVTT cue and the blank line after it. If the segment has words, their times are in its text.
TENSLET_API std::string vtt_cue_of(const Segment& segment);

/// "01:02:03,450".
TENSLET_API std::string clock_time(double seconds, char decimal_mark = ',');

}  // namespace tenslet::models
