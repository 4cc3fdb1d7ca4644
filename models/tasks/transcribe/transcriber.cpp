#include <algorithm>
#include <iterator>
#include <utility>

#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"
#include "tasks/transcribe/speech_model.hpp"

namespace tenslet::models {

Transcriber::Transcriber(const Checkpoint& checkpoint, DType dtype, Device device) {
  task_of(checkpoint, Task::transcribe);
  shared_ = std::make_shared<SpeechModel>(*this, checkpoint, dtype, device);
  eval();
}

ModelFiles Transcriber::files() const { return shared_->model->files(); }

Transcript Transcriber::transcribe(std::span<const float> samples,
                                   const TranscribeOptions& options) const {
  const Recording recording{[&] { return std::exchange(samples, {}); }};
  Transcript transcript;
  const auto keep = [&](TranscriptUpdate update) {
    if (update.error) std::rethrow_exception(update.error);
    transcript.language = std::move(update.language);
    std::ranges::move(update.segments, std::back_inserter(transcript.segments));
  };
  transcribe_many({&recording, 1}, keep, options);
  return transcript;
}

std::vector<std::int32_t> Transcriber::greedy_tokens(std::span<const float> samples,
                                                     const TranscribeOptions& options) const {
  const std::int64_t most = shared_->model->config().window_samples();
  if (std::ssize(samples) > most) {
    fail<ArgumentError>("greedy_tokens: expected at most {} samples, but got {}", most,
                        samples.size());
  }
  require_finite(samples, 0);
  const TranscribeOptions resolved = shared_->generation.resolve(options);
  constexpr std::int32_t slot = 0;
  SpeechModel::Lease decoder(*shared_, 1);
  decoder->use_timestamps(resolved.timestamps);
  InterruptScope::poll();
  decoder->encode({&samples, 1}, {&slot, 1});
  const std::string language = resolved.language.value_or(decoder->detections()[0].language.code);
  decoder->start(slot, shared_->generation.prompt(language, resolved.task, resolved.timestamps), 0,
                 false);
  const Sequence& sequence = decoder->sequence(slot);
  while (!sequence.has_ended()) {
    InterruptScope::poll();
    decoder->step();
  }
  if (sequence.error) std::rethrow_exception(sequence.error);
  return sequence.tokens;
}

std::vector<std::string> Transcriber::languages() const {
  std::vector<std::string> codes;
  for (const auto& [code, token] : shared_->generation.languages) codes.push_back(code);
  if (codes.empty()) codes.emplace_back("en");
  return codes;
}

std::string Transcript::text() const {
  std::string whole;
  for (const Segment& segment : segments) whole += segment.text;
  whole.erase(whole.find_last_not_of(' ') + 1);
  return whole.erase(0, whole.find_first_not_of(' '));
}

}  // namespace tenslet::models
