#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include <tenslet/models/transcriber.hpp>
#include <tenslet/server.hpp>

#include "api/json.hpp"
#include "workers/batcher.hpp"

namespace tenslet::server {

/// A multipart form.
struct Upload {
  /// Throws HttpError if the request is no such form, or has no file.
  static Upload read(const HttpRequest& request);

  /// All the other parts, as strings.
  Field fields;
  /// It points into the request's body.
  std::string_view file;
};

class SpeechModel final : public ServedModel {
 public:
  static constexpr std::string_view task = "transcribe";

  SpeechModel(models::Transcriber model, AudioOpener open_audio, std::int64_t max_queue);

  Description describe() const override { return {task}; }
  void expose(Exposition& exposition, std::string_view labels) const override {
    turns_.expose(exposition, labels);
  }

  /// POST /v1/audio/transcriptions and /v1/audio/translations.
  HttpResponse transcribe(Upload upload, models::SpeechTask speech_task, HttpRequest& request);

 private:
  class Recording;
  /// Recordings take turns, a window each, so a long one does not hold up the others.
  using Turn = std::function<std::vector<models::Segment>()>;
  using Turns = Batcher<Turn, std::vector<models::Segment>>;

  const models::Transcriber model_;
  const AudioOpener open_audio_;
  Turns turns_;
};

}  // namespace tenslet::server
