// A recording of any length, a window at a time.
#include <algorithm>
#include <cmath>
#include <utility>

#include "fail.hpp"
#include "tasks/transcribe/window_decoder.hpp"
#include "tasks/transcribe/windows.hpp"

namespace tenslet::models {
namespace {

/// -80 dB, which is a little over the dither of 16-bit audio. Given such silence, Whisper makes up
/// a word and is sure of it.
constexpr float faintest_sound = 1e-4F;
/// The samples of 50 ms, which cannot hold a word.
constexpr std::int64_t briefest_sound = 800;

/// Words made up for an opening of noise or music come with a language too, but with a lesser
/// chance than this. They must not decide for the speech that follows.
constexpr double deciding_chance = 0.5;
/// Twice full scale, which no resampler's overshoot reaches.
constexpr float loudest_sound = 2;

/// Float recordings can go far past 1, as when they keep the scale of 16-bit integers. Whisper has
/// never heard such levels, and babbles.
std::vector<float> at_usual_level(std::span<const float> samples, float peak) {
  std::vector<float> scaled(samples.begin(), samples.end());
  if (peak <= loudest_sound) return scaled;
  for (float& sample : scaled) sample /= peak;
  return scaled;
}

double seconds_of(std::int64_t samples) {
  return static_cast<double>(samples) / LogMel::sample_rate;
}

}  // namespace

struct Transcriber::Stream::State {
  State(std::shared_ptr<Shared> transcriber, const TranscribeOptions& given)
      : shared(std::move(transcriber)),
        options(shared->generation.resolve(given)),
        capacity(shared->model.config().window_samples()) {}

  std::optional<Settled> hear(const Window& window) {
    const TokenRules& rules = shared->generation.rules;
    const std::span<const float> samples = std::span(held).first(window.length);
    float peak = 0;
    for (const float sample : samples) peak = std::max(peak, std::abs(sample));
    if (window.length < briefest_sound || peak < faintest_sound) return Settled{{}, window.length};
    if (window.is_cut && !options.timestamps) return std::nullopt;

    WindowDecoder decoder(*shared, at_usual_level(samples, peak), options, guess);
    std::vector<std::int32_t> written = decoder.write_carefully().value_or(Tokens());
    if (!options.timestamps) {
      std::erase_if(written, [&](std::int32_t token) { return token >= rules.end; });
    }
    std::optional<Settled> settled = settle(written, rules, window);
    if (!settled || settled->phrases.empty()) return settled;
    guess = decoder.language();
    if (guess->chance > deciding_chance) options.language = guess->code;
    move_to_pause(*settled, samples, window);
    return settled;
  }

  /// Settles the start of what is held, and lets go of it.
  void advance(std::vector<Segment>& segments) {
    Window window{capacity, std::min(capacity, std::ssize(held)), std::ssize(held) > capacity};
    std::optional<Settled> settled = hear(window);
    if (!settled) {
      window.length = find_pause(std::span(held).first(capacity), capacity - window.tail());
      window.is_cut = false;
      settled = hear(window);
    }
    auto [phrases, length] = std::move(settled).value();
    for (Phrase& phrase : phrases) {
      std::string text = shared->tokenizer.decode(phrase.tokens);
      if (text.find_first_not_of(" \t\r\n") == std::string::npos) continue;
      segments.push_back({seconds_of(done + phrase.start), seconds_of(done + phrase.end),
                          std::move(text), std::move(phrase.tokens)});
    }
    held.erase(held.begin(), held.begin() + length);
    done += length;
  }

  void require_open(std::string_view operation) const {
    if (has_ended) fail<ArgumentError>("{}: the stream has finished, or has failed", operation);
  }

  using Tokens = std::vector<std::int32_t>;

  std::shared_ptr<Shared> shared;
  TranscribeOptions options;
  /// The surest of the windows that had text.
  std::optional<LanguageGuess> guess;
  std::int64_t capacity;
  /// The samples from number `done` on. One more than a window shows that the recording goes on.
  std::vector<float> held;
  std::int64_t done = 0;
  bool has_ended = false;
  std::mutex mutex;
};

Transcriber::Stream::Stream(const Transcriber& transcriber, const TranscribeOptions& options)
    : state_(std::make_shared<State>(transcriber.shared_, options)) {}

std::vector<Segment> Transcriber::Stream::push(std::span<const float> samples) {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  state.require_open("push");
  require_finite(samples, state.done + std::ssize(state.held));

  // After an error below, going on would silently leave out some of the samples.
  state.has_ended = true;
  std::vector<Segment> segments;
  while (!samples.empty()) {
    const std::int64_t taken =
        std::min(std::ssize(samples), state.capacity + 1 - std::ssize(state.held));
    state.held.insert(state.held.end(), samples.begin(), samples.begin() + taken);
    samples = samples.subspan(taken);
    if (std::ssize(state.held) > state.capacity) state.advance(segments);
  }
  state.has_ended = false;
  return segments;
}

std::vector<Segment> Transcriber::Stream::finish() {
  const std::scoped_lock lock(state_->mutex);
  state_->require_open("finish");
  state_->has_ended = true;
  std::vector<Segment> segments;
  while (!state_->held.empty()) state_->advance(segments);
  return segments;
}

std::optional<std::string> Transcriber::Stream::language() const {
  const std::scoped_lock lock(state_->mutex);
  const std::optional<LanguageGuess>& guess = state_->guess;
  return guess ? guess->code : state_->options.language;
}

double Transcriber::Stream::seconds_done() const {
  const std::scoped_lock lock(state_->mutex);
  return seconds_of(state_->done);
}

}  // namespace tenslet::models
