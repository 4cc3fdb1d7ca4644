// Audio files as they are stored: at their own rate, with all their channels.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

namespace tenslet::cli {

/// Says why a file cannot be decoded, without naming it.
class DecodingError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class AudioDecoder {
 public:
  /// The rate and the channels may change, where one recording was appended to another.
  struct Block {
    std::span<const float> interleaved{};
    int rate = 0;
    int channels = 1;
  };

  /// Goes by the contents of the file, which must be seekable.
  static std::unique_ptr<AudioDecoder> open(const std::string& path);
  virtual ~AudioDecoder() = default;

  /// The next block, which lasts until the next call. It is empty only at the end.
  virtual Block read() = 0;

  /// The length that the file claims, which may be a guess.
  std::optional<double> seconds;
};

}  // namespace tenslet::cli
