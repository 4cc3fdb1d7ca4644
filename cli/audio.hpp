// Recordings as Whisper takes them: one channel at 16 kHz, a piece at a time.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

namespace tenslet::cli {

class AudioFile {
 public:
  /// Opens what libsndfile decodes, whatever its name ends in, or standard input for "-". Every
  /// failure is a FileError that starts with the file's name.
  explicit AudioFile(const std::string& path);
  ~AudioFile();

  /// The next piece, which lasts until the next call. It is empty only at the end.
  std::span<const float> read();

  /// The length, if the file gives one that can be believed.
  std::optional<double> seconds() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tenslet::cli
