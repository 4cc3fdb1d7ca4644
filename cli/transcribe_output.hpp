// Where `tenslet transcribe` puts a recording's text as it comes.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <tenslet/models/transcriber.hpp>

#include "status_line.hpp"

namespace tenslet::cli {

enum class TranscriptFormat : std::uint8_t { text, srt, vtt };

struct OutputStyle {
  TranscriptFormat format = TranscriptFormat::text;
  bool is_json = false;
  /// Whether standard output holds several transcripts, which then need their names.
  bool has_headings = false;
};

class TranscriptOutput {
 public:
  /// An empty `path` is standard output.
  TranscriptOutput(const OutputStyle& style, std::string recording, std::filesystem::path path);
  TranscriptOutput(const TranscriptOutput&) = delete;
  TranscriptOutput& operator=(const TranscriptOutput&) = delete;
  ~TranscriptOutput() { progress_.erase(); }

  /// Prints or keeps the segments, and shows how much of the `total_seconds` is done.
  void take(models::TranscriptUpdate update, std::optional<double> total_seconds);
  /// Writes the file, and gives the recording's entry for --json. Throws FileError.
  nlohmann::ordered_json finish(const std::string& warning);

 private:
  bool prints() const { return path_.empty() && !style_.is_json; }
  void write(const std::string& text);
  /// All the time on a terminal, and now and then elsewhere.
  void show_progress(std::optional<double> total);

  OutputStyle style_;
  std::string recording_;
  std::filesystem::path path_;
  StatusLine progress_;
  double seconds_shown_ = 0;

  bool has_begun_ = false;
  double seconds_done_ = 0;
  std::int64_t segments_ = 0;
  /// The segments are kept only for --json, and their text only for a file.
  models::Transcript transcript_;
  std::string text_;
};

}  // namespace tenslet::cli
