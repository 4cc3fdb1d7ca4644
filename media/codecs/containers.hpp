// What FFmpeg's demuxers do not report: that a file stops early, and that several were joined.
#pragma once

#include <cstdint>
#include <string_view>

#include "input_file.hpp"

namespace tenslet::media {

/// The bytes that one demuxer reads. Ogg and WAV files that were joined have several such parts.
struct Part {
  std::int64_t start = 0;
  std::int64_t end = 0;
  /// Where the following part starts, or else the size of the file.
  std::int64_t next = 0;
  /// Whether its own structure says that there should be more of it.
  bool is_cut_short = false;
  /// Whether it goes on past the length at which its demuxer will stop.
  bool has_unread_end = false;
  /// Whether its stated length is too short, or a placeholder as in a file that was written to a
  /// pipe.
  bool has_unknown_length = false;
  /// Whether it is a WAV with big-endian samples, which FFmpeg takes for little-endian ones.
  bool is_rifx = false;
};

/// The part at `start`, which is zero or an earlier part's `next`. Throws FileError for a WAV that
/// is longer than its header can say.
Part part_at(const InputFile& file, std::int64_t start);

/// Whether these bytes are the start of an MP3 frame, without its end.
bool is_partial_mp3_frame(std::string_view bytes);

}  // namespace tenslet::media
