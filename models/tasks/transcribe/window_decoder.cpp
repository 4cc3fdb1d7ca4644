#include "tasks/transcribe/window_decoder.hpp"

#include <algorithm>
#include <cmath>
#include <exception>

#include <tenslet/models/generate.hpp>
#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"

namespace tenslet::models {

Transcriber::WindowDecoder::WindowDecoder(Shared& shared, std::span<const float> samples,
                                          const TranscribeOptions& options,
                                          const std::optional<LanguageGuess>& earlier)
    : shared_(shared),
      decoder_(shared.borrow_decoder()),
      timestamps_(options.timestamps),
      prompt_{shared.generation.start} {
  const GenerationConfig& config = shared.generation;
  std::vector<float> padded(shared.model->config().window_samples());
  std::ranges::copy(samples, padded.begin());
  decoder_.listen(shared.features(tensor(padded, {}, shared.device)));

  // The token after the start would be the language, or that no one speaks.
  first_logits_ = feed(config.start);
  const double total = log_sum_exp(first_logits_);
  const auto probability_of = [&](std::int32_t token) {
    return std::exp(first_logits_[token] - total);
  };
  may_be_silent_ = probability_of(config.no_speech()) > config.no_speech_threshold;
  if (options.language) {
    language_ = {*options.language, 1};
  } else {
    const auto logit_of = [&](const auto& language) { return first_logits_[language.second]; };
    const auto& [code, token] = *std::ranges::max_element(config.languages, {}, logit_of);
    language_ = {code, probability_of(token)};
    if (earlier && earlier->probability > language_.probability) language_ = *earlier;
  }

  if (!config.languages.empty()) {
    prompt_.push_back(config.languages.at(language_.code));
    prompt_.push_back(config.tasks.at(options.task.value_or(SpeechTask::transcribe)));
  }
  if (!timestamps_) prompt_.push_back(config.rules.no_timestamps);
  // One at a time, they replay the compiled step and need no kernels of their own.
  for (const std::int32_t token : std::span(prompt_).subspan(1)) first_logits_ = feed(token);
}

Transcriber::WindowDecoder::~WindowDecoder() {
  // After an error, what the decoder holds is not known.
  if (std::uncaught_exceptions() > 0) return;
  const std::scoped_lock lock(shared_.mutex);
  shared_.idle.push_back(std::move(decoder_));
}

std::vector<float> Transcriber::WindowDecoder::feed(std::int32_t token) {
  InterruptScope::poll();
  std::vector<float> logits = decoder_.feed({&token, 1}).to_vector<float>();
  // The last tokens are the timestamps, so a table of another size has no known meaning.
  const std::int64_t vocabulary = shared_.model->config().vocabulary;
  if (std::ssize(logits) != vocabulary) {
    fail<ArgumentError>("transcribe: the embedding must have the vocabulary's {} rows, but has {}",
                        vocabulary, logits.size());
  }
  return logits;
}

Transcriber::WindowDecoder::Hypothesis Transcriber::WindowDecoder::decode(double temperature,
                                                                          bool scored) {
  const GenerationConfig& config = shared_.generation;
  const std::int64_t room = shared_.model->config().decoder.positions - std::ssize(prompt_);
  decoder_.rewind(std::ssize(prompt_));
  Sampler sample({.temperature = temperature});
  std::vector<float> logits = first_logits_;
  std::vector<std::int32_t> tokens;
  double score = 0;
  while (true) {
    config.rules.apply(logits, tokens, timestamps_);
    const std::int32_t token = tokens.emplace_back(sample(logits));
    if (scored) score += logits[token] - log_sum_exp(logits);
    if (token == config.rules.end || std::ssize(tokens) == std::min(room, config.max_tokens)) break;
    // A retry that repeats itself too will not be kept, so it need not fill the window.
    if (temperature > 0 && config.is_too_repetitive(tokens)) break;
    logits = feed(token);
  }
  const double mean = score / static_cast<double>(tokens.size());
  return {std::move(tokens), scored && mean < config.log_probability_threshold.value_or(-1)};
}

std::optional<std::vector<std::int32_t>> Transcriber::WindowDecoder::decode_with_fallback() {
  const GenerationConfig& config = shared_.generation;
  // Low confidence alone asks for another try only if the checkpoint sets that threshold.
  Hypothesis greedy = decode(0, may_be_silent_ || config.log_probability_threshold.has_value());
  if (greedy.has_low_confidence && may_be_silent_) return std::nullopt;
  const auto is_acceptable = [&](const Hypothesis& hypothesis) {
    return !hypothesis.has_low_confidence && !config.is_too_repetitive(hypothesis.tokens);
  };
  if (is_acceptable(greedy)) return std::move(greedy.tokens);
  for (const double temperature : {0.2, 0.4, 0.6, 0.8}) {
    Hypothesis sampled = decode(temperature, true);
    if (is_acceptable(sampled)) return std::move(sampled.tokens);
  }
  // Each repetition makes the next likelier, so such a text's score says nothing about silence.
  if (may_be_silent_) return std::nullopt;
  // The speaker may really have said it that often.
  return std::move(greedy.tokens);
}

}  // namespace tenslet::models
