#include "codecs/ffmpeg.hpp"

#include <cstdio>
#include <mutex>
#include <string_view>
#include <utility>

#include <tenslet/error.hpp>

namespace tenslet::media {
namespace {

thread_local LogCapture* innermost = nullptr;

std::string meaning_of(int status) {
  std::array<char, AV_ERROR_MAX_STRING_SIZE> text{};
  return av_make_error_string(text.data(), text.size(), status);
}

}  // namespace

LogCapture::LogCapture(const void* source)
    : source_(source), outer_(std::exchange(innermost, this)) {
  static std::once_flag once;
  std::call_once(once, av_log_set_callback, receive);
}

LogCapture::~LogCapture() { innermost = outer_; }

void LogCapture::receive(void* source, int level, const char* format, std::va_list values) {
  if (innermost == nullptr) return av_log_default_callback(source, level, format, values);
  LogCapture& self = *innermost;
  // The higher bits of a level are its colour.
  if ((level & 0xff) > AV_LOG_ERROR || self.has_error()) return;
  if (self.source_ != nullptr && self.source_ != source) return;
  std::vsnprintf(self.first_error_.data(), self.first_error_.size(), format, values);
}

std::string LogCapture::cause(int status) const {
  const std::string_view error = first_error_.data();
  return has_error() ? std::string(error.substr(0, error.find('\n'))) : meaning_of(status);
}

int check(int status) {
  if (status < 0) throw FileError(meaning_of(status));
  return status;
}

}  // namespace tenslet::media
