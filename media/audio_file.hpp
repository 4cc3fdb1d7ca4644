// A recording for a job of many: it is opened at its first read, on whichever thread that is, and
// closed at its end.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include <tenslet/media.hpp>

namespace tenslet::media {

class AudioFile final : public AudioReader {
 public:
  using Open = decltype(&open_audio);

  AudioFile(Open open, std::filesystem::path path, int rate)
      : open_(open), path_(std::move(path)), rate_(rate) {}

  std::span<const float> read() override {
    if (const Open open = std::exchange(open_, nullptr)) {
      reader_ = open(path_, rate_);
      seconds_ = reader_->seconds();
    }
    // If it throws, the file is closed too.
    std::unique_ptr<AudioReader> reader = std::move(reader_);
    if (!reader) return {};
    const std::span<const float> piece = reader->read();
    if (piece.empty()) {
      warning_ = reader->warning();
    } else {
      reader_ = std::move(reader);
    }
    return piece;
  }

  /// Known after the first read.
  std::optional<double> seconds() const override { return seconds_; }
  std::string warning() const override { return warning_; }

  /// For a recording that is not read to its end.
  void close() { reader_.reset(); }

  /// Whether it is standard input, a pipe or a device, whose sound may still be on its way.
  bool is_live() const {
    std::error_code ignored;
    return path_ == "-" || std::filesystem::is_other(path_, ignored);
  }

 private:
  Open open_;
  std::filesystem::path path_;
  int rate_;
  std::unique_ptr<AudioReader> reader_;
  std::optional<double> seconds_;
  std::string warning_;
};

}  // namespace tenslet::media
