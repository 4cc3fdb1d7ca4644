#include "api/transcriptions.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include <tenslet/media.hpp>

#include "api/errors.hpp"
#include "http/multipart.hpp"

namespace tenslet::server {
namespace {

using models::Segment;

constexpr std::int64_t sample_rate = models::LogMel::sample_rate;
constexpr std::int64_t samples_in_turn = 30 * sample_rate;
/// A small file can hold days of sound.
constexpr std::int64_t most_hours = 4;
/// Each holds a decoder and a window of sound.
constexpr std::int64_t most_waiting_recordings = 64;
constexpr std::size_t longest_field = 4096;

/// A file in memory, which has no name that another could open.
class UploadedAudio {
 public:
  UploadedAudio(std::string_view bytes, const AudioOpener& open)
      : file_(::memfd_create("upload", MFD_CLOEXEC), "hold an upload"),
        path_(fmt::format("/proc/self/fd/{}", file_.get())) {
    if (::write(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
      fail_to("hold an upload");
    }
    try {
      reader_ = open(path_, sample_rate);
    } catch (const FileError& error) {
      reject(error);
    }
    require_brief(reader_->seconds().value_or(0));
  }

  /// About a window's samples, or none at the end.
  std::vector<float> read() {
    std::vector<float> samples;
    try {
      while (!has_ended_ && std::ssize(samples) < samples_in_turn) {
        const std::span<const float> piece = reader_->read();
        samples.insert(samples.end(), piece.begin(), piece.end());
        has_ended_ = piece.empty();
      }
    } catch (const FileError& error) {
      reject(error);
    }
    count_ += std::ssize(samples);
    require_brief(seconds());
    return samples;
  }

  /// Of what has been read.
  double seconds() const { return static_cast<double>(count_) / sample_rate; }
  std::string warning() const { return without_path(reader_->warning()); }

 private:
  static void require_brief(double seconds) {
    if (seconds <= most_hours * 3600) return;
    Field(nullptr, "file").fail(fmt::format("is longer than {} hours", most_hours));
  }

  [[noreturn]] void reject(const FileError& error) const {
    Field(nullptr, "file").fail("cannot be read: " + without_path(error.what()));
  }

  std::string without_path(const std::string& message) const {
    return message.starts_with(path_ + ": ") ? message.substr(path_.size() + 2) : message;
  }

  Descriptor file_;
  std::string path_;
  std::unique_ptr<media::AudioReader> reader_;
  std::int64_t count_ = 0;
  bool has_ended_ = false;
};

/// Greedy decoding, with a fallback to sampling where that fails, is what OpenAI means by zero.
void require_zero_temperature(Field field) {
  const std::string text = field.string().value_or("0");
  if (text.find_first_not_of("0.") != text.npos) field.refuse("It may only be 0");
}

}  // namespace

Upload Upload::read(const HttpRequest& request) {
  Json fields = Json::object();
  std::optional<std::string_view> file;
  for (const auto& [name, content] : read_form(request)) {
    const Field part(nullptr, std::string(clipped(name)));
    if (name == "file" ? file.has_value() : fields.contains(name)) part.fail("may come only once");
    if (name == "file") {
      file = content;
    } else if (content.size() > longest_field) {
      part.reject(fmt::format("at most {} bytes", longest_field));
    } else if (!content.empty()) {
      fields[std::string(name)] = content;
    }
  }
  if (!file) Field(nullptr, "file").fail("is required", "missing_required_parameter");
  return {Field(std::move(fields), ""), *file};
}

/// The request's own thread decodes the sound, and the model's thread transcribes it.
class SpeechModel::Recording {
 public:
  Recording(SpeechModel& model, std::string_view file, const models::TranscribeOptions& options,
            HttpRequest& request)
      : report_(request.report),
        ticket_(std::in_place, model.turns_, request.client),
        stream_(model.model_, options),
        audio_(file, model.open_audio_) {}

  const models::Transcript& whole() {
    while (ticket_) advance();
    return transcript_;
  }

  /// Of the whole, as OpenAI's "json" or "verbose_json".
  Json describe(bool is_verbose, std::string_view task_name) {
    Json json{{"text", whole().text()}};
    if (is_verbose) {
      json["task"] = task_name;
      json["language"] = transcript_.language.value_or("");
      json["duration"] = audio_.seconds();
      Json& segments = json["segments"] = Json::array();
      for (const Segment& segment : transcript_.segments) {
        segments.push_back({{"id", segments.size()},
                            {"start", segment.start},
                            {"end", segment.end},
                            {"text", segment.text},
                            {"tokens", segment.tokens}});
      }
    }
    json["usage"] = {{"type", "duration"}, {"seconds", std::llround(std::ceil(audio_.seconds()))}};
    return with_warning(std::move(json));
  }

  std::string next_events() {
    std::string events;
    try {
      while (ticket_ && events.empty()) {
        advance();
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

  std::string warning() const { return audio_.warning(); }

 private:
  void advance() {
    const auto samples = std::make_shared<const std::vector<float>>(audio_.read());
    // It may outlive a request whose client has left, so it owns what it uses.
    const Turn turn = [stream = stream_, samples]() mutable {
      return samples->empty() ? stream.finish() : stream.push(*samples);
    };
    std::ranges::move(ticket_->run({&turn, 1}).front(), std::back_inserter(transcript_.segments));
    transcript_.language = stream_.language();
    if (samples->empty()) ticket_.reset();
  }

  Json with_warning(Json json) const {
    if (const std::string text = warning(); !text.empty()) json["warning"] = text;
    return json;
  }

  Report& report_;
  /// Empty once it has ended.
  std::optional<Turns::Ticket> ticket_;
  models::Transcriber::Stream stream_;
  UploadedAudio audio_;
  models::Transcript transcript_;
  std::size_t sent_ = 0;
};

SpeechModel::SpeechModel(models::Transcriber model, AudioOpener open_audio, std::int64_t max_queue)
    : model_(std::move(model)),
      open_audio_(std::move(open_audio)),
      turns_([](const std::vector<Turn>& one) { return std::vector(1, one.front()()); }, 1,
             std::min(max_queue, most_waiting_recordings)) {}

HttpResponse SpeechModel::transcribe(Upload upload, models::SpeechTask speech_task,
                                     HttpRequest& request) {
  Field& fields = upload.fields;
  const models::TranscribeOptions options{.language = fields.take("language").string(),
                                          .task = speech_task};
  Field format_field = fields.take("response_format");
  const std::string format = format_field.one_of({"json", "text", "verbose_json"}).value_or("json");
  const bool streams = fields.take("stream").one_of({"true", "false"}) == "true";
  if (streams && format == "verbose_json") format_field.reject("'json' or 'text' in a stream");
  require_zero_temperature(fields.take("temperature"));
  fields.allow_only("timestamp_granularities[]", "segment");
  fields.allow_only("chunking_strategy", "auto");
  fields.refuse_rest();

  const auto recording = std::make_shared<Recording>(*this, upload.file, options, request);
  if (streams) return event_stream([recording] { return recording->next_events(); });
  const bool translates = speech_task == models::SpeechTask::translate;
  HttpResponse response =
      format == "text" ? HttpResponse{.content_type = "text/plain; charset=utf-8",
                                      .body = recording->whole().text() + "\n"}
                       : json_response(recording->describe(
                             format == "verbose_json", translates ? "translate" : "transcribe"));
  if (const std::string warning = recording->warning(); !warning.empty()) {
    response.headers["Tenslet-Warning"] = warning;
  }
  return response;
}

}  // namespace tenslet::server
