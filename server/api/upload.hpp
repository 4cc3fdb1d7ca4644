// A recording that comes in a multipart form.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/media.hpp>
#include <tenslet/server.hpp>

#include "api/json.hpp"

namespace tenslet::server {

struct Upload {
  /// Throws HttpError if the request is no such form, or has no file.
  static Upload read(const HttpRequest& request);

  /// All the other parts, as strings, or as lists of them where the name ends with "[]".
  Field fields;
  /// It points into the request's body.
  std::string_view file;
};

/// Decodes it from a file in memory. Throws HttpError if it cannot be read, or is too long.
class UploadedAudio {
 public:
  UploadedAudio(std::string_view bytes, const AudioOpener& open);

  /// A little more than so many seconds, unless it ends first.
  std::vector<float> read(std::int64_t wanted_seconds);
  bool has_ended() const { return has_ended_; }
  /// Of what has been read.
  double seconds() const;
  /// As `AudioReader::warning`.
  std::string warning() const { return without_path(reader_->warning()); }

 private:
  [[noreturn]] void reject(const std::string& message) const;
  std::string without_path(const std::string& message) const;

  Descriptor file_;
  std::string path_;
  std::unique_ptr<media::AudioReader> reader_;
  std::int64_t count_ = 0;
  bool has_ended_ = false;
};

}  // namespace tenslet::server
