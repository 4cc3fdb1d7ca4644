#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>

#include <tenslet/models/transcriber.hpp>

#include "audio_file.hpp"
#include "files.hpp"
#include "inference_dtype.hpp"
#include "media_library.hpp"
#include "model_source.hpp"
#include "terminal.hpp"
#include "transcribe_output.hpp"
#include "transcribe_raw.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

struct FormatName {
  TranscriptFormat format;
  const char* name;
  const char* extension;
};

constexpr std::array format_names{FormatName{TranscriptFormat::text, "text", ".txt"},
                                  FormatName{TranscriptFormat::srt, "srt", ".srt"},
                                  FormatName{TranscriptFormat::vtt, "vtt", ".vtt"}};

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
  bool word_timestamps = false;
  bool is_raw = false;

  const FormatName& chosen_format() const {
    const std::string extension = fs::path(out).extension().string();
    for (const FormatName& known : format_names) {
      if (format.empty() ? strcasecmp(extension.c_str(), known.extension) == 0
                         : format == known.name) {
        return known;
      }
    }
    if (format.empty()) return format_names[0];
    throw UsageError(fmt::format("--format takes text, srt or vtt, but got '{}'", format));
  }
};

void check_usage(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("transcribe", "openai/whisper-tiny");
  const TranscriptFormat format = arguments.chosen_format().format;
  const std::string& task = arguments.task;
  if (!task.empty() && task != "transcribe" && task != "translate") {
    throw UsageError(fmt::format("--task takes transcribe or translate, but got '{}'", task));
  }
  if (arguments.word_timestamps && format != TranscriptFormat::vtt && !shared.json) {
    throw UsageError("--word-timestamps needs --format vtt or --json, which have a place for them");
  }
  if (arguments.recordings.empty()) throw UsageError("transcribe needs an audio file");
  if (!arguments.out.empty() && !arguments.out_folder.empty()) {
    throw UsageError("give --out or --out-dir, but not both");
  }
  if (arguments.recordings.size() > 1 && arguments.out_folder.empty() &&
      (!arguments.out.empty() || format != TranscriptFormat::text)) {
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
      outputs[at] += arguments.chosen_format().extension;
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

models::TranscribeOptions options_of(const Arguments& arguments) {
  models::TranscribeOptions options{.timestamps = !arguments.no_timestamps,
                                    .vad = !arguments.no_vad,
                                    .word_timestamps = arguments.word_timestamps};
  if (!arguments.language.empty()) options.language = arguments.language;
  if (arguments.task == "translate") options.task = models::SpeechTask::translate;
  if (arguments.task == "transcribe") options.task = models::SpeechTask::transcribe;
  return options;
}

models::Transcriber load(const Arguments& arguments, const SharedOptions& shared) {
  std::optional<models::Transcriber> transcriber;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    transcriber.emplace(checkpoint, inference_dtype(shared), shared.device());
  });
  try {
    const models::Transcriber::Stream check_options(transcriber.value(), options_of(arguments));
  } catch (const ArgumentError& error) {
    throw UsageError(error.what());
  }
  return std::move(transcriber).value();
}

/// With the recording's name in front, where the media library has not put a name.
std::string message_of(const Error& error, const std::string& recording) {
  const bool is_named = dynamic_cast<const FileError*>(&error) != nullptr ||
                        dynamic_cast<const UnsupportedError*>(&error) != nullptr;
  return is_named ? error.what() : recording + ": " + error.what();
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  check_usage(arguments, shared);
  // The media library's absence shows before a model is downloaded.
  const media::AudioFile::Open open =
      arguments.is_raw ? open_raw_audio : media_library().open_audio;
  const std::vector<fs::path> paths = plan_outputs(arguments);
  const models::Transcriber transcriber = load(arguments, shared);

  const std::vector<std::string>& names = arguments.recordings;
  std::deque<media::AudioFile> sources;
  std::vector<models::Recording> recordings;
  for (const std::string& name : names) {
    media::AudioFile& source = sources.emplace_back(open, name, models::LogMel::sample_rate);
    recordings.push_back({[&source] { return source.read(); }, source.is_live()});
  }

  const OutputStyle style{arguments.chosen_format().format, shared.json, names.size() > 1};
  std::optional<TranscriptOutput> output(std::in_place, style, names[0], paths[0]);
  Json files = Json::array();
  std::int64_t failures = 0;
  const auto on_update = [&](models::TranscriptUpdate update) {
    const std::size_t at = update.recording;
    if (!update.is_last) return output->take(std::move(update), sources[at].seconds());
    sources[at].close();
    try {
      if (update.error) std::rethrow_exception(update.error);
      output->take(std::move(update), std::nullopt);
      Json entry = output->finish(sources[at].warning());
      if (shared.json) files.push_back(std::move(entry));
    } catch (const Error& error) {
      output.reset();
      const std::string message = message_of(error, names[at]);
      note(printable(message));
      files.push_back({{"file", names[at]}, {"error", message}});
      ++failures;
    }
    if (at + 1 < names.size()) output.emplace(style, names[at + 1], paths[at + 1]);
  };
  transcriber.transcribe_many(recordings, on_update, options_of(arguments));

  if (shared.json) {
    // A file's name need not be UTF-8.
    fmt::print("{}\n", Json{{"files", files}}.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  if (failures > 0 && names.size() > 1) {
    note(fmt::format("{} of {} recordings failed", failures, names.size()));
  }
  return failures > 0 ? exit_failure : exit_success;
}

constexpr const char* epilog = R"(Examples:
  tenslet transcribe -m openai/whisper-tiny talk.mp3
  tenslet transcribe -m openai/whisper-base --language de --out film.srt film.flac
  tenslet transcribe -m openai/whisper-base --format vtt --word-timestamps --out-dir text *.m4a

It reads WAV, FLAC, Ogg, MP3, M4A and the sound of videos, of any length. "-" is standard input. If
a recording fails, the others still run, and the exit code is 1. One that is cut short or damaged
gives its text and a warning. A file is written only once its transcript is whole.
--json prints {"files": [{"file", "seconds", "language", "text", "segments"} or {"file", "error"}]},
with a "warning" where there is one. --word-timestamps gives each segment its "words".
The default --dtype is f16 on a GPU with tensor cores, and else f32.)";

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
          {"--format", "FORMAT", "text, srt or vtt (default: as --out ends, or else text)",
           &arguments->format},
          {"-o,--out", "FILE", "Write one recording's transcript here", &arguments->out},
          {"--out-dir", "FOLDER", "Write NAME.txt, .srt or .vtt here for each recording",
           &arguments->out_folder},
          {"--word-timestamps", "", "Give each word its times, in vtt or --json",
           &arguments->word_timestamps},
          {"--raw", "", "The audio has no header, and is 16-bit little-endian mono at 16 kHz",
           &arguments->is_raw},
          {"--no-timestamps", "", "For a model that was tuned without timestamps",
           &arguments->no_timestamps},
          {"--no-vad", "", "Turn off voice activity detection, so that the model gets all sound",
           &arguments->no_vad},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_int8 = true,
  };
}

}  // namespace tenslet::cli
