// A transcript as plain text, and as SubRip subtitles.
#pragma once

#include <cstdint>
#include <string>

#include <tenslet/models/transcriber.hpp>

namespace tenslet::cli {

/// The segment's words on one line, with no line break or other control character.
std::string line_of(const models::Segment& segment);

/// A cue and the blank line after it. Cues count from one.
std::string cue_of(const models::Segment& segment, std::int64_t number);

/// "01:02:03,450".
std::string clock_time(double seconds);

}  // namespace tenslet::cli
