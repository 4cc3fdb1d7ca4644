// A transcript as plain text, and as SubRip or WebVTT subtitles.
#pragma once

#include <cstdint>
#include <string>

#include <tenslet/models/transcriber.hpp>

namespace tenslet::cli {

enum class TranscriptFormat : std::uint8_t { text, srt, vtt };

/// The segment's words on one line, with no line break or other control character.
std::string line_of(const models::Segment& segment);

/// A SubRip cue and the blank line after it. Cues count from one.
std::string cue_of(const models::Segment& segment, std::int64_t number);

inline constexpr const char* vtt_header = "WEBVTT\n\n";
/// A WebVTT cue and the blank line after it. If the segment has words, their times are in its text.
std::string vtt_cue_of(const models::Segment& segment);

/// "01:02:03,450".
std::string clock_time(double seconds, char decimal_mark = ',');

}  // namespace tenslet::cli
