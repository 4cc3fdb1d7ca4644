#include <algorithm>
#include <cmath>
#include <iterator>

#include <tenslet/compile.hpp>

#include "fail.hpp"
#include "tasks/transcribe/window_decoder.hpp"

namespace tenslet::models {

void require_finite(std::span<const float> samples, std::int64_t first) {
  const auto bad = std::ranges::find_if(samples, [](float x) { return !std::isfinite(x); });
  if (bad == samples.end()) return;
  fail<ArgumentError>("transcribe: the audio is not finite at {:.2f} seconds",
                      static_cast<double>(first + (bad - samples.begin())) / LogMel::sample_rate);
}

Transcriber::Shared::Shared(nn::Module& transcriber, const Checkpoint& checkpoint, DType dtype,
                            Device place)
    : generation(GenerationConfig::read(checkpoint, WhisperConfig::read(checkpoint))),
      tokenizer(Tokenizer::load(checkpoint)),
      model(transcriber.add_child("model", Whisper::load(checkpoint, dtype, place))),
      owner(transcriber),
      device(place) {}

Transcriber::Shared::Decoder::Decoder(const Whisper& model, const TokenRules& rules)
    : network(model),
      // On a GPU, a prompt that goes a token at a time needs no kernels of its own.
      scheduler(with_rules(rules, model.config().vocabulary),
                {.max_sequences = 1,
                 .step_tokens = model.device().kind() == DeviceKind::cpu ? page_size : 1,
                 .reuse_prefixes = false}) {}

DecoderModel Transcriber::Shared::Decoder::with_rules(const TokenRules& rules,
                                                      std::int64_t vocabulary) const {
  DecoderModel model = network.decoder_model();
  model.rules = [filter = TokenFilter(rules, vocabulary, model.device), wanted = timestamps](
                    const Tensor& logits, const Tensor& last, const Tensor& generated) {
    return filter(logits, last, generated, wanted.get());
  };
  return model;
}

Transcriber::Shared::Borrowed Transcriber::Shared::borrow_decoder() {
  const std::scoped_lock lock(mutex);
  if (prepared.get() != model.get_if() || prepared_dtype != model->dtype() ||
      device != model->device()) {
    idle.clear();
    features = compile(LogMel(model->config().mel_bands, model->device()));
    prepared = owner.find_module("model");
    prepared_dtype = model->dtype();
    device = model->device();
  }
  if (idle.empty()) idle.emplace_back(*model, generation.rules);
  Borrowed borrowed;
  borrowed.splice(borrowed.end(), idle, idle.begin());
  return borrowed;
}

Transcriber::Transcriber(const Checkpoint& checkpoint, DType dtype, Device device) {
  task_of(checkpoint, Task::transcribe);
  shared_ = std::make_shared<Shared>(*this, checkpoint, dtype, device);
  eval();
}

ModelFiles Transcriber::files() const { return shared_->model->files(); }

Transcript Transcriber::transcribe(std::span<const float> samples,
                                   const TranscribeOptions& options) const {
  Stream stream(*this, options);
  std::vector<Segment> segments = stream.push(samples);
  std::ranges::move(stream.finish(), std::back_inserter(segments));
  return {stream.language(), std::move(segments)};
}

std::vector<std::int32_t> Transcriber::greedy_tokens(std::span<const float> samples,
                                                     const TranscribeOptions& options) const {
  const std::int64_t most = shared_->model->config().window_samples();
  if (std::ssize(samples) > most) {
    fail<ArgumentError>("greedy_tokens: expected at most {} samples, but got {}", most,
                        samples.size());
  }
  require_finite(samples, 0);
  WindowDecoder decoder(*shared_, samples, shared_->generation.resolve(options));
  std::vector<std::int32_t> tokens = decoder.prompt();
  std::ranges::copy(decoder.decode_greedily(), std::back_inserter(tokens));
  return tokens;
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
