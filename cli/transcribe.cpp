#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>

#include <tenslet/files.hpp>
#include <tenslet/models/transcriber.hpp>

#include "files.hpp"
#include "media_library.hpp"
#include "model_source.hpp"
#include "status_line.hpp"
#include "terminal.hpp"
#include "transcript_text.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

struct Arguments {
  ModelSource source;
  std::vector<std::string> recordings;
  std::string language;
  std::string task;
  std::string format;
  std::string out;
  std::string out_folder;
  bool no_timestamps = false;
  bool no_vad = false;

  bool is_srt() const {
    const std::string extension = fs::path(out).extension().string();
    return format.empty() ? strcasecmp(extension.c_str(), ".srt") == 0 : format == "srt";
  }
};

void check_usage(const Arguments& arguments) {
  arguments.source.require("transcribe", "openai/whisper-tiny");
  const auto check_choice = [](const char* option, const std::string& given, const char* first,
                               const char* second) {
    if (given.empty() || given == first || given == second) return;
    throw UsageError(fmt::format("{} takes {} or {}, but got '{}'", option, first, second, given));
  };
  check_choice("--format", arguments.format, "text", "srt");
  check_choice("--task", arguments.task, "transcribe", "translate");
  if (arguments.recordings.empty()) throw UsageError("transcribe needs an audio file");
  if (!arguments.out.empty() && !arguments.out_folder.empty()) {
    throw UsageError("give --out or --out-dir, but not both");
  }
  if (arguments.recordings.size() > 1 && arguments.out_folder.empty() &&
      (!arguments.out.empty() || arguments.is_srt())) {
    throw UsageError("several recordings need a file each: give --out-dir");
  }
}

/// Where each recording's transcript goes. An empty path is standard output.
std::vector<fs::path> plan_outputs(const Arguments& arguments) {
  // Taken as a path, the second would replace a log that standard output is appended to.
  const bool names_output = arguments.out == "-" || arguments.out == "/dev/stdout";
  const std::string out = names_output ? "" : arguments.out;
  std::vector<fs::path> outputs(arguments.recordings.size(), out);
  if (out.empty() && arguments.out_folder.empty()) return outputs;

  const auto place_of = [](const fs::path& path) {
    std::error_code error;
    const fs::path place = fs::weakly_canonical(fs::absolute(path, error), error);
    return error ? path : place;
  };
  std::map<fs::path, std::string> taken;
  for (const std::string& recording : arguments.recordings) {
    taken[place_of(recording == "-" ? "/dev/stdin" : recording)] = "is one of the recordings";
  }
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    const fs::path recording = arguments.recordings[at];
    if (!arguments.out_folder.empty()) {
      outputs[at] = arguments.out_folder / (recording == "-" ? "stdin" : recording.stem());
      outputs[at] += arguments.is_srt() ? ".srt" : ".txt";
    }
    const auto [other, is_free] =
        taken.emplace(place_of(outputs[at]), "is also for " + recording.string());
    if (!is_free) {
      throw UsageError(fmt::format("the transcript of {} would go to {}, which {}",
                                   recording.string(), outputs[at].string(), other->second));
    }
  }
  std::error_code error;
  if (!arguments.out_folder.empty()) fs::create_directories(arguments.out_folder, error);
  if (error) fail_to("make", arguments.out_folder, error);
  std::ranges::for_each(outputs, check_writable);
  return outputs;
}

/// Shows the seconds done: all the time on a terminal, and now and then elsewhere.
class Progress {
 public:
  Progress(std::string_view name, std::optional<double> total)
      : name_(printable(name, line_.is_terminal() ? 40 : name.npos)), total_(total) {
    if (line_.is_terminal()) show(0);
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(double done) {
    constexpr double longest_wait = 600;
    const double interval = std::min(total_.value_or(INFINITY) / 10, longest_wait);
    if (!line_.is_terminal() && done <= last_shown_ + interval) return;
    last_shown_ = done;
    const auto brief = [](double seconds) {
      const std::string time = clock_time(seconds);
      return time.substr(0, time.find(','));
    };
    std::string line = name_ + ": " + brief(done);
    if (total_ && *total_ > done) {
      line += fmt::format(" of {} ({:.0f}%)", brief(*total_), 100 * done / *total_);
    }
    if (line_.is_terminal()) {
      line_.show(line);
    } else {
      note(line);
    }
  }

  void clear() { line_.erase(); }

 private:
  StatusLine line_;
  std::string name_;
  std::optional<double> total_;
  double last_shown_ = 0;
};

struct Job {
  models::Transcriber transcriber;
  models::TranscribeOptions options;
  bool is_srt;
  bool is_json;
  /// Whether standard output holds several transcripts, which then need their names.
  bool has_headings;
};

/// Writes the transcript, and returns its entry for --json.
Json transcribe(const Job& job, const std::string& recording, const fs::path& output) {
  const auto audio = media_library().open_audio(recording, models::LogMel::sample_rate);
  models::Transcriber::Stream stream(job.transcriber, job.options);
  const bool prints = output.empty() && !job.is_json;
  if (prints && job.has_headings) fmt::print("==> {} <==\n", printable(recording));
  std::fflush(stdout);

  Progress progress(recording, audio->seconds());
  models::Transcript transcript;
  std::string text;
  const auto take = [&](std::vector<models::Segment> segments) {
    progress.clear();
    for (models::Segment& segment : segments) {
      const std::string line = line_of(segment);
      if (line.empty()) continue;
      const std::string cue =
          job.is_srt ? cue_of(segment, std::ssize(transcript.segments) + 1) : line + "\n";
      if (prints) fmt::print("{}", cue);
      text += cue;
      transcript.segments.push_back(std::move(segment));
    }
    std::fflush(stdout);
  };
  for (auto piece = audio->read(); !piece.empty(); piece = audio->read()) {
    const double before = stream.seconds_done();
    std::vector<models::Segment> segments = stream.push(piece);
    if (stream.seconds_done() == before) continue;
    take(std::move(segments));
    progress.show(stream.seconds_done());
  }
  take(stream.finish());
  if (!output.empty()) write_file(output, text);

  const std::string warning = audio->warning();
  if (!warning.empty()) note(printable(warning));
  const std::optional<std::string> language = stream.language();
  note(
      fmt::format("{}: {} in {:.1f} seconds{}{}", printable(recording),
                  text.empty() ? "no speech" : count_of(std::ssize(transcript.segments), "segment"),
                  stream.seconds_done(), language ? ", language " + *language : "",
                  output.empty() ? "" : ", written to " + printable(output.string())));
  if (!job.is_json) return {};
  Json segments = Json::array();
  for (const auto& [start, end, words, tokens] : transcript.segments) {
    segments.push_back({{"start", start}, {"end", end}, {"text", words}, {"tokens", tokens}});
  }
  Json entry{{"file", recording},
             {"seconds", stream.seconds_done()},
             {"language", language ? Json(*language) : Json()},
             {"text", transcript.text()},
             {"segments", std::move(segments)}};
  if (!warning.empty()) entry["warning"] = warning;
  return entry;
}

Job prepare(const Arguments& arguments, const SharedOptions& shared) {
  models::TranscribeOptions options{.timestamps = !arguments.no_timestamps,
                                    .vad = !arguments.no_vad};
  if (!arguments.language.empty()) options.language = arguments.language;
  if (arguments.task == "translate") options.task = models::SpeechTask::translate;
  if (arguments.task == "transcribe") options.task = models::SpeechTask::transcribe;

  std::optional<models::Transcriber> transcriber;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    transcriber.emplace(checkpoint, shared.dtype(), shared.device());
  });
  Job job{std::move(transcriber).value(), options, arguments.is_srt(), shared.json,
          arguments.recordings.size() > 1};
  try {
    const models::Transcriber::Stream check_options(job.transcriber, options);
  } catch (const ArgumentError& error) {
    throw UsageError(error.what());
  }
  return job;
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  check_usage(arguments);
  // Its absence shows before a model is downloaded.
  media_library();
  const std::vector<fs::path> outputs = plan_outputs(arguments);
  const Job job = prepare(arguments, shared);

  Json files = Json::array();
  std::int64_t failures = 0;
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    const std::string& recording = arguments.recordings[at];
    const auto report = [&](const std::string& message) {
      note(printable(message));
      files.push_back({{"file", recording}, {"error", message}});
      ++failures;
    };
    try {
      files.push_back(transcribe(job, recording, outputs[at]));
    } catch (const FileError& error) {
      report(error.what());
    } catch (const UnsupportedError& error) {
      report(error.what());
    } catch (const Error& error) {
      report(recording + ": " + error.what());
    }
  }
  if (shared.json) {
    // A file's name need not be UTF-8.
    fmt::print("{}\n", Json{{"files", files}}.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  if (failures > 0 && outputs.size() > 1) {
    note(fmt::format("{} of {} recordings failed", failures, outputs.size()));
  }
  return failures > 0 ? exit_failure : exit_success;
}

constexpr const char* epilog = R"(Examples:
  tenslet transcribe -m openai/whisper-tiny talk.mp3
  tenslet transcribe -m openai/whisper-base --language de --out film.srt film.flac

It reads WAV, FLAC, Ogg, MP3, M4A and the sound of videos, of any length. "-" is standard input. If
a recording fails, the others still run, and the exit code is 1. One that is cut short or damaged
gives its text and a warning. A file is written only once its transcript is whole.
--json prints {"files": [{"file", "seconds", "language", "text", "segments"} or {"file", "error"}]},
with a "warning" where there is one.
The default --dtype is f32.)";

}  // namespace

Command transcribe_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "transcribe",
      .summary = "Turn speech into text or subtitles with a Whisper model",
      .epilog = epilog,
      .options = arguments->source.options({
          {"audio", "AUDIO", "The recordings", &arguments->recordings},
          {"-l,--language", "LANGUAGE", "What is spoken, such as de or German (default: detect it)",
           &arguments->language},
          {"--task", "TASK", "transcribe, or translate into English (default: transcribe)",
           &arguments->task},
          {"--format", "FORMAT", "text or srt (default: srt if --out ends so, or else text)",
           &arguments->format},
          {"-o,--out", "FILE", "Write one recording's transcript here", &arguments->out},
          {"--out-dir", "FOLDER", "Write NAME.txt or NAME.srt here for each recording",
           &arguments->out_folder},
          {"--no-timestamps", "", "For a model that was tuned without timestamps",
           &arguments->no_timestamps},
          {"--no-vad", "", "Turn off voice activity detection, so that the model gets all sound",
           &arguments->no_vad},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
  };
}

}  // namespace tenslet::cli
