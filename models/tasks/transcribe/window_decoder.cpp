#include "tasks/transcribe/window_decoder.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <memory>

#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"

namespace tenslet::models {

Transcriber::WindowDecoder::WindowDecoder(Shared& shared, std::span<const float> samples,
                                          const TranscribeOptions& options,
                                          const std::optional<LanguageGuess>& earlier)
    : shared_(shared),
      borrowed_(shared.borrow_decoder()),
      decoder_(borrowed_.front()),
      prompt_{shared.generation.start} {
  const GenerationConfig& config = shared.generation;
  decoder_.timestamps.set(options.timestamps);

  // The token after the start would be the language, or that no one speaks.
  const std::vector<float> logits = listen(samples);
  const double total = log_sum_exp(logits);
  const auto probability_of = [&](std::int32_t token) { return std::exp(logits[token] - total); };
  may_be_silent_ = probability_of(config.no_speech()) > config.no_speech_threshold;
  if (options.language) {
    language_ = {*options.language, 1};
  } else {
    const auto logit_of = [&](const auto& language) { return logits[language.second]; };
    const auto& [code, token] = *std::ranges::max_element(config.languages, {}, logit_of);
    language_ = {code, probability_of(token)};
    if (earlier && earlier->probability > language_.probability) language_ = *earlier;
  }

  if (!config.languages.empty()) {
    prompt_.push_back(config.languages.at(language_.code));
    prompt_.push_back(config.tasks.at(options.task.value_or(SpeechTask::transcribe)));
  }
  if (!options.timestamps) prompt_.push_back(config.rules.no_timestamps);
}

Transcriber::WindowDecoder::~WindowDecoder() {
  // After an error, what the decoder holds is not known.
  if (std::uncaught_exceptions() > 0) return;
  const std::scoped_lock lock(shared_.mutex);
  shared_.idle.splice(shared_.idle.begin(), borrowed_);
}

std::vector<float> Transcriber::WindowDecoder::listen(std::span<const float> samples) {
  InterruptScope::poll();
  std::vector<float> padded(shared_.model->config().window_samples());
  std::ranges::copy(samples, padded.begin());
  decoder_.network.listen(shared_.features(tensor(padded, {}, shared_.device)));
  std::vector<float> logits =
      decoder_.network.feed({&shared_.generation.start, 1}).to_vector<float>();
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
  const Request request{.prompt = prompt_,
                        .max_tokens = std::min(room, config.max_tokens),
                        .stop_tokens = {config.rules.end},
                        .sampling = {.temperature = temperature},
                        .logprobs = scored ? std::optional<std::int64_t>(0) : std::nullopt};
  std::vector<std::int32_t> tokens;
  double score = 0;
  Scheduler& scheduler = decoder_.scheduler;
  scheduler.run_alone(std::make_shared<Sequence>(request, scheduler.model().spec),
                      [&](const Token& token) {
                        tokens.push_back(token.id);
                        score += token.logprob.value_or(0);
                        // A retry that repeats itself too will not be kept, so it need not fill the
                        // window.
                        return temperature == 0 || !config.is_too_repetitive(tokens);
                      });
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
