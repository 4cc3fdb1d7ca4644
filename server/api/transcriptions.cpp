#include "api/transcriptions.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>

#include <tenslet/models/transcript_text.hpp>

#include "api/errors.hpp"
#include "api/responses.hpp"

namespace tenslet::server {
namespace {

using models::Segment;
using models::Transcript;

constexpr std::int64_t seconds_in_turn = 30;
constexpr std::int64_t longest_whole_seconds = 300;
constexpr std::size_t recordings_in_batch = 16;
/// Each holds a decoder, and up to 19 MB of samples.
constexpr std::int64_t most_waiting_recordings = 64;

/// Greedy decoding, with a fallback to sampling where that fails, is what OpenAI means by zero.
void require_zero_temperature(Field field) {
  const std::string text = field.string().value_or("0");
  if (text.find_first_not_of("0.") != text.npos) field.refuse("It may only be 0");
}

bool wants_words(Field granularities, std::string_view format) {
  bool has_words = false;
  for (Field& each : granularities.elements(2)) {
    has_words |= each.one_of({"segment", "word"}) == "word";
  }
  if (has_words && format != "verbose_json" && format != "vtt") {
    granularities.fail("may have 'word' only with the response_format 'verbose_json' or 'vtt'");
  }
  return has_words;
}

void append(Transcript& transcript, std::vector<Segment> segments,
            std::optional<std::string> language) {
  std::ranges::move(segments, std::back_inserter(transcript.segments));
  transcript.language = std::move(language);
}

void add_details(Json& json, const Transcript& transcript, bool has_words) {
  json["language"] = transcript.language.value_or("");
  json["segments"] = Json::array();
  if (has_words) json["words"] = Json::array();
  for (const Segment& segment : transcript.segments) {
    json["segments"].push_back({{"id", json["segments"].size()},
                                {"start", segment.start},
                                {"end", segment.end},
                                {"text", segment.text},
                                {"tokens", segment.tokens}});
    for (const auto& [start, end, text] : segment.words) {
      json["words"].push_back({{"word", trimmed(text)}, {"start", start}, {"end", end}});
    }
  }
}

std::string subtitles_of(const Transcript& transcript, bool is_vtt) {
  std::string text = is_vtt ? models::vtt_header : "";
  std::int64_t cues = 0;
  for (const Segment& segment : transcript.segments) {
    if (models::line_of(segment).empty()) continue;
    text += is_vtt ? models::vtt_cue_of(segment) : models::srt_cue_of(segment, ++cues);
  }
  return text;
}

}  // namespace

/// The request's own thread decodes the sound, and the model's thread transcribes it.
class SpeechModel::Transcription {
 public:
  Transcription(SpeechModel& model, std::string_view file, const models::TranscribeOptions& options,
                HttpRequest& request)
      : report_(request.report),
        ticket_(std::in_place, model.batcher_, request.client),
        // This also checks the options, before any response has begun.
        settings_{options, std::make_shared<models::Transcriber::Stream>(model.model_, options)},
        audio_(file, model.open_audio_) {}

  HttpResponse whole(std::string_view format) {
    std::vector<float> start = audio_.read(longest_whole_seconds);
    if (audio_.has_ended()) settings_.stream.reset();
    run(std::move(start));
    while (ticket_) run(audio_.read(seconds_in_turn));

    HttpResponse response{.content_type = "text/plain; charset=utf-8"};
    if (format == "text") {
      response.body = transcript_.text() + "\n";
    } else if (format == "srt" || format == "vtt") {
      response.body = subtitles_of(transcript_, format == "vtt");
    } else {
      response = json_response(describe(format == "verbose_json"));
    }
    if (const std::string warning = audio_.warning(); !warning.empty()) {
      response.headers["Tenslet-Warning"] = warning;
    }
    return response;
  }

  std::string next_events() {
    std::string events;
    try {
      while (ticket_ && events.empty()) {
        run(audio_.read(seconds_in_turn));
        const std::string text = transcript_.text();
        if (text.size() > sent_) {
          events += event_of({{"type", "transcript.text.delta"}, {"delta", text.substr(sent_)}});
          sent_ = text.size();
        }
        if (ticket_) continue;
        events += event_of(with_warning({{"type", "transcript.text.done"}, {"text", text}}));
      }
    } catch (...) {
      ticket_.reset();
      events += event_of(describe_error(std::current_exception(), report_));
    }
    return events;
  }

 private:
  void run(std::vector<float> piece) {
    const Samples samples = std::make_shared<const std::vector<float>>(std::move(piece));
    Transcript more = std::move(ticket_->run(settings_, {&samples, 1}).front());
    append(transcript_, std::move(more.segments), std::move(more.language));
    if (samples->empty() || !settings_.stream) ticket_.reset();
  }

  Json describe(bool is_verbose) const {
    Json json{{"text", transcript_.text()}};
    if (is_verbose) {
      const bool translates = settings_.options.task == models::SpeechTask::translate;
      json["task"] = translates ? "translate" : "transcribe";
      json["duration"] = audio_.seconds();
      add_details(json, transcript_, settings_.options.word_timestamps);
    }
    json["usage"] = {{"type", "duration"}, {"seconds", std::llround(std::ceil(audio_.seconds()))}};
    return with_warning(std::move(json));
  }

  Json with_warning(Json json) const {
    if (const std::string text = audio_.warning(); !text.empty()) json["warning"] = text;
    return json;
  }

  Report& report_;
  /// Empty once it has ended.
  std::optional<decltype(batcher_)::Ticket> ticket_;
  Settings settings_;
  UploadedAudio audio_;
  Transcript transcript_;
  std::size_t sent_ = 0;
};

/// No request sets the other options.
bool SpeechModel::Settings::operator==(const Settings& other) const {
  return stream == other.stream && options.language == other.options.language &&
         options.task == other.options.task &&
         options.word_timestamps == other.options.word_timestamps;
}

SpeechModel::SpeechModel(models::Transcriber model, AudioOpener open_audio, std::int64_t max_queue)
    : model_(std::move(model)),
      open_audio_(std::move(open_audio)),
      batcher_(std::bind_front(&SpeechModel::transcribe, this), recordings_in_batch,
               std::min(max_queue, most_waiting_recordings)) {}

std::vector<Transcript> SpeechModel::transcribe(const Settings& settings,
                                                const std::vector<Samples>& batch) const {
  std::vector<Transcript> transcripts(batch.size());
  if (const auto& stream = settings.stream) {
    transcripts[0].segments = batch[0]->empty() ? stream->finish() : stream->push(*batch[0]);
    transcripts[0].language = stream->language();
    return transcripts;
  }
  std::vector<models::Recording> recordings;
  for (const Samples& samples : batch) {
    recordings.push_back(
        {[rest = std::span(*samples)]() mutable { return std::exchange(rest, {}); }});
  }
  const auto keep = [&](models::TranscriptUpdate update) {
    if (update.error) std::rethrow_exception(update.error);
    append(transcripts[update.recording], std::move(update.segments), std::move(update.language));
  };
  model_.transcribe_many(recordings, keep, settings.options);
  return transcripts;
}

HttpResponse SpeechModel::respond(Upload upload, models::SpeechTask speech_task,
                                  HttpRequest& request) {
  Field& fields = upload.fields;
  Field format_field = fields.take("response_format");
  const std::string format =
      format_field.one_of({"json", "text", "verbose_json", "srt", "vtt"}).value_or("json");
  const bool streams = fields.take("stream").one_of({"true", "false"}) == "true";
  if (streams && format != "json" && format != "text") {
    format_field.reject("'json' or 'text' in a stream");
  }
  const models::TranscribeOptions options{
      .language = fields.take("language").string(),
      .task = speech_task,
      .word_timestamps = wants_words(fields.take("timestamp_granularities[]"), format)};
  require_zero_temperature(fields.take("temperature"));
  fields.allow_only("chunking_strategy", "auto");
  fields.refuse_rest();

  const auto transcription = std::make_shared<Transcription>(*this, upload.file, options, request);
  if (streams) return event_stream([transcription] { return transcription->next_events(); });
  return transcription->whole(format);
}

}  // namespace tenslet::server
