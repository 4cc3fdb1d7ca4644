// FFmpeg 5.1 or later, with owning pointers and without its printing.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libswresample/swresample.h>
}

#include <array>
#include <cstdarg>
#include <memory>
#include <new>
#include <string>

namespace tenslet::media {

struct Free {
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVFormatContext* format) const { avformat_close_input(&format); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(SwrContext* resampler) const { swr_free(&resampler); }
  void operator()(AVIOContext* input) const {
    av_freep(static_cast<void*>(&input->buffer));
    avio_context_free(&input);
  }
};

template <class T>
using Owned = std::unique_ptr<T, Free>;

/// Takes what one of FFmpeg's allocating functions returned.
template <class T>
Owned<T> own(T* allocated) {
  if (allocated == nullptr) throw std::bad_alloc();
  return Owned<T>(allocated);
}

/// While it lives, FFmpeg's messages on this thread come here and are not printed. FFmpeg has one
/// callback for the whole process, so other threads' messages are passed on to its default one.
class LogCapture {
 public:
  /// Given a `source`, it keeps only the errors of that context.
  explicit LogCapture(const void* source = nullptr);
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture();

  bool has_error() const { return first_error_[0] != '\0'; }
  /// The first error that was logged, or else what the failed call's `status` means.
  std::string cause(int status) const;

 private:
  static void receive(void* source, int level, const char* format, std::va_list values);

  const void* source_;
  LogCapture* outer_;
  std::array<char, 256> first_error_{};
};

/// Throws a FileError that gives FFmpeg's meaning of `status`, if that is negative.
int check(int status);

}  // namespace tenslet::media
