#include "transcribe_output.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include <tenslet/files.hpp>
#include <tenslet/models/transcript_text.hpp>

#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const models::Segment& segment) {
  Json entry{{"start", segment.start},
             {"end", segment.end},
             {"text", segment.text},
             {"tokens", segment.tokens}};
  for (const auto& [start, end, text] : segment.words) {
    entry["words"].push_back({{"start", start}, {"end", end}, {"text", text}});
  }
  return entry;
}

std::string whole_seconds(double seconds) {
  const std::string time = models::clock_time(seconds);
  return time.substr(0, time.find(','));
}

}  // namespace

TranscriptOutput::TranscriptOutput(const OutputStyle& style, std::string recording,
                                   std::filesystem::path path)
    : style_(style), recording_(std::move(recording)), path_(std::move(path)) {
  show_progress(std::nullopt);
}

void TranscriptOutput::write(const std::string& text) {
  if (prints()) fmt::print("{}", text);
  if (!path_.empty()) text_ += text;
}

void TranscriptOutput::take(models::TranscriptUpdate update, std::optional<double> total_seconds) {
  progress_.erase();
  if (!std::exchange(has_begun_, true)) {
    if (prints() && style_.has_headings) fmt::print("==> {} <==\n", printable(recording_));
    if (style_.format == TranscriptFormat::vtt) write(models::vtt_header);
  }
  for (models::Segment& segment : update.segments) {
    const std::string line = models::line_of(segment);
    if (line.empty()) continue;
    ++segments_;
    write(style_.format == TranscriptFormat::srt   ? models::srt_cue_of(segment, segments_)
          : style_.format == TranscriptFormat::vtt ? models::vtt_cue_of(segment)
                                                   : line + "\n");
    if (style_.is_json) transcript_.segments.push_back(std::move(segment));
  }
  std::fflush(stdout);
  transcript_.language = std::move(update.language);
  seconds_done_ = update.seconds_done;
  if (!update.is_last) show_progress(total_seconds);
}

void TranscriptOutput::show_progress(std::optional<double> total) {
  constexpr double longest_wait = 600;
  const bool is_terminal = progress_.is_terminal();
  const double interval = std::min(total.value_or(INFINITY) / 10, longest_wait);
  const bool is_over = total && seconds_done_ >= *total;
  if (!is_terminal && (is_over || seconds_done_ <= seconds_shown_ + interval)) return;
  seconds_shown_ = seconds_done_;
  std::string line = printable(recording_, is_terminal ? 40 : std::string::npos) + ": " +
                     whole_seconds(seconds_done_);
  if (total && !is_over) {
    line += fmt::format(" of {} ({:.0f}%)", whole_seconds(*total), 100 * seconds_done_ / *total);
  }
  if (is_terminal) {
    progress_.show(line);
  } else {
    note(line);
  }
}

Json TranscriptOutput::finish(const std::string& warning) {
  if (!path_.empty()) write_file(path_, text_);
  if (!warning.empty()) note(printable(warning));
  const std::optional<std::string>& language = transcript_.language;
  note(fmt::format("{}: {} in {:.1f} seconds{}{}", printable(recording_),
                   segments_ == 0 ? "no speech" : count_of(segments_, "segment"), seconds_done_,
                   language ? ", language " + *language : "",
                   path_.empty() ? "" : ", written to " + printable(path_.string())));
  Json segments = Json::array();
  for (const models::Segment& segment : transcript_.segments) segments.push_back(json_of(segment));
  Json entry{{"file", recording_},
             {"seconds", seconds_done_},
             {"language", language ? Json(*language) : Json()},
             {"text", transcript_.text()},
             {"segments", std::move(segments)}};
  if (!warning.empty()) entry["warning"] = warning;
  return entry;
}

}  // namespace tenslet::cli
