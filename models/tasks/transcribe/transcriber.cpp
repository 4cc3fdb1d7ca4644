#include <algorithm>
#include <cmath>
#include <exception>

#include <tenslet/compile.hpp>
#include <tenslet/models/gpt2.hpp>

#include "fail.hpp"
#include "tasks/transcribe/window_decoder.hpp"

namespace tenslet::models {
namespace {

Whisper::Decoder borrow(const Whisper& model, std::vector<Whisper::Decoder>& idle,
                        std::mutex& mutex) {
  const std::scoped_lock lock(mutex);
  if (idle.empty()) {
    // Room for its return, which must not throw.
    idle.reserve(idle.capacity() + 1);
    return Whisper::Decoder(model);
  }
  Whisper::Decoder decoder = std::move(idle.back());
  idle.pop_back();
  return decoder;
}

}  // namespace

void require_finite(std::span<const float> samples, std::int64_t first) {
  const auto bad = std::ranges::find_if(samples, [](float x) { return !std::isfinite(x); });
  if (bad == samples.end()) return;
  fail<ArgumentError>("transcribe: the audio is not finite at {:.2f} seconds",
                      static_cast<double>(first + (bad - samples.begin())) / LogMel::sample_rate);
}

Transcriber::Shared::Shared(const Checkpoint& checkpoint, DType dtype, Device place)
    : generation(GenerationConfig::read(checkpoint, WhisperConfig::read(checkpoint))),
      tokenizer(checkpoint),
      model(Whisper::load(checkpoint, dtype, place)),
      device(place),
      features(compile(LogMel(model.config().mel_bands, place))) {}

Transcriber::WindowDecoder::WindowDecoder(Shared& shared, std::span<const float> samples,
                                          const TranscribeOptions& options,
                                          const std::optional<LanguageGuess>& earlier)
    : shared_(shared),
      decoder_(borrow(shared.model, shared.idle, shared.mutex)),
      timestamps_(options.timestamps),
      prompt_{shared.generation.start} {
  const GenerationConfig& config = shared.generation;
  std::vector<float> padded(shared.model.config().window_samples());
  std::ranges::copy(samples, padded.begin());
  decoder_.listen(shared.features(tensor(padded, {}, shared.device)));

  // The token after the start would be the language, or that no one speaks.
  first_logits_ = feed(config.start);
  const double total = log_sum_exp(first_logits_);
  const auto chance_of = [&](std::int32_t token) { return std::exp(first_logits_[token] - total); };
  may_be_silent_ = chance_of(config.no_speech()) > config.no_speech_threshold;
  if (options.language) {
    language_ = {*options.language, 1};
  } else {
    const auto logit_of = [&](const auto& language) { return first_logits_[language.second]; };
    const auto& [code, token] = *std::ranges::max_element(config.languages, {}, logit_of);
    language_ = {code, chance_of(token)};
    if (earlier && earlier->chance > language_.chance) language_ = *earlier;
  }

  if (!config.languages.empty()) {
    prompt_.push_back(config.languages.at(language_.code));
    prompt_.push_back(config.tasks.at(options.task.value_or(config.task)));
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
  return decoder_.feed({&token, 1}).to_vector<float>();
}

Transcriber::WindowDecoder::Draft Transcriber::WindowDecoder::write(double temperature,
                                                                    bool scored) {
  const GenerationConfig& config = shared_.generation;
  const std::int64_t room = shared_.model.config().decoder.positions - std::ssize(prompt_);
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
    // A retry that loops too will not be kept, so it need not fill the window.
    if (temperature > 0 && config.rules.is_loop(tokens)) break;
    logits = feed(token);
  }
  const double mean = score / static_cast<double>(tokens.size());
  return {std::move(tokens), scored && mean < config.log_probability_threshold};
}

std::optional<std::vector<std::int32_t>> Transcriber::WindowDecoder::write_carefully() {
  const TokenRules& rules = shared_.generation.rules;
  Draft greedy = write(0, may_be_silent_);
  if (greedy.is_doubtful) return std::nullopt;
  if (!rules.is_loop(greedy.tokens)) return std::move(greedy.tokens);
  for (const double temperature : {0.2, 0.4, 0.6, 0.8}) {
    Draft drawn = write(temperature, true);
    if (!drawn.is_doubtful && !rules.is_loop(drawn.tokens)) return std::move(drawn.tokens);
  }
  // A loop grows surer of itself with each turn, so its score says nothing about silence.
  if (may_be_silent_) return std::nullopt;
  // The speaker may really have said it that often.
  return std::move(greedy.tokens);
}

Transcriber::Transcriber(const Checkpoint& checkpoint, DType dtype, Device device)
    : shared_(std::make_shared<Shared>(checkpoint, dtype, device)) {}

Transcript Transcriber::transcribe(std::span<const float> samples,
                                   const TranscribeOptions& options) const {
  Stream stream(*this, options);
  std::vector<Segment> segments = stream.push(samples);
  std::ranges::move(stream.finish(), std::back_inserter(segments));
  return {stream.language(), std::move(segments)};
}

std::vector<std::int32_t> Transcriber::greedy_tokens(std::span<const float> samples,
                                                     const TranscribeOptions& options) const {
  const std::int64_t most = shared_->model.config().window_samples();
  if (std::ssize(samples) > most) {
    fail<ArgumentError>("greedy_tokens: expected at most {} samples, but got {}", most,
                        samples.size());
  }
  require_finite(samples, 0);
  WindowDecoder decoder(*shared_, samples, shared_->generation.resolve(options));
  std::vector<std::int32_t> tokens = decoder.prompt();
  std::ranges::copy(decoder.write_greedily(), std::back_inserter(tokens));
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
