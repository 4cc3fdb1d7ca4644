#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include <tenslet/models/transcriber.hpp>

#include "api/upload.hpp"
#include "workers/batcher.hpp"

namespace tenslet::server {

/// Short recordings run whole, in shared batches. Any other takes turns with them, a window at a
/// time, so that it holds up nobody and its length costs no memory.
class SpeechModel final : public ServedModel {
 public:
  static constexpr std::string_view task = "transcribe";

  SpeechModel(models::Transcriber model, AudioOpener open_audio, std::int64_t max_queue);

  Description describe() const override { return {task}; }
  void expose(Exposition& exposition, std::string_view labels) const override {
    batcher_.expose(exposition, labels);
  }

  /// POST /v1/audio/transcriptions and /v1/audio/translations.
  HttpResponse respond(Upload upload, models::SpeechTask speech_task, HttpRequest& request);

 private:
  class Transcription;
  using Samples = std::shared_ptr<const std::vector<float>>;

  struct Settings {
    bool operator==(const Settings& other) const;

    models::TranscribeOptions options;
    /// If the samples are its next piece, or with none its end. Null if they are a whole recording.
    std::shared_ptr<models::Transcriber::Stream> stream{};
  };

  std::vector<models::Transcript> transcribe(const Settings& settings,
                                             const std::vector<Samples>& batch) const;

  const models::Transcriber model_;
  const AudioOpener open_audio_;
  Batcher<Settings, Samples, models::Transcript> batcher_;
};

}  // namespace tenslet::server
