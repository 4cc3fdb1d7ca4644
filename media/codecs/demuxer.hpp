// FFmpeg's demuxers, confined to one file.
#pragma once

#include <cstdint>

#include "codecs/containers.hpp"
#include "codecs/ffmpeg.hpp"

namespace tenslet::media {

/// Gives the packets of a file's main audio stream. It reads `part` of `file` and nothing else.
class Demuxer {
 public:
  Demuxer(const InputFile& file, const Part& part);
  Demuxer(const Demuxer&) = delete;
  Demuxer& operator=(const Demuxer&) = delete;

  const AVFormatContext& format() const { return *format_; }
  const AVStream& stream() const { return *stream_; }

  /// The next packet, which lasts until the next call, or null at the end.
  const AVPacket* next();

  /// Whether the file ended in the middle of something.
  bool is_cut_short() const { return is_cut_short_; }
  /// Whether something before the end could not be read.
  bool is_damaged() const { return is_damaged_; }

 private:
  static int read(void* self, std::uint8_t* bytes, int count);
  static std::int64_t seek(void* self, std::int64_t offset, int whence);

  void open(const AVInputFormat* container);
  void note_error();

  const InputFile& file_;
  Part part_;
  /// From the start of the part.
  std::int64_t position_ = 0;
  Owned<AVIOContext> input_;
  Owned<AVFormatContext> format_;
  AVStream* stream_ = nullptr;
  Owned<AVPacket> packet_ = own(av_packet_alloc());
  bool is_cut_short_;
  bool is_damaged_ = false;
};

}  // namespace tenslet::media
