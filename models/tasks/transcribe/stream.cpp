// A recording of any length, a window at a time.
#include <algorithm>
#include <cmath>
#include <utility>

#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"
#include "tasks/transcribe/pauses.hpp"
#include "tasks/transcribe/window_decoder.hpp"
#include "tasks/transcribe/windows.hpp"

namespace tenslet::models {
namespace {

/// -80 dB, which is a little over the dither of 16-bit audio.
constexpr float faintest_sound = 1e-4F;
/// The samples of 50 ms, which cannot hold a word.
constexpr std::int64_t briefest_sound = 800;
/// Twice full scale, which no resampler's overshoot reaches.
constexpr float loudest_sound = 2;
/// Words made up for an opening of music come with a language too, but with a lower probability
/// than this. They must not decide for the speech that follows.
constexpr double deciding_probability = 0.5;

float peak_of(std::span<const float> samples) {
  float peak = 0;
  for (const float sample : samples) peak = std::max(peak, std::abs(sample));
  return peak;
}

/// Float recordings can go far past 1, as when they keep the scale of 16-bit integers. Whisper was
/// not trained on such levels, and babbles.
std::vector<float> at_usual_level(std::span<const float> samples) {
  std::vector<float> scaled(samples.begin(), samples.end());
  const float peak = peak_of(samples);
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
        capacity(shared->model->config().window_samples()) {}

  std::span<const float> samples_of(const Window& window) const {
    return std::span(buffer).first(window.length);
  }

  /// Gives nothing if the window is cut, and the text offers no place to go on from.
  std::optional<Finalized> decode(const Window& window) {
    if (window.is_truncated && !options.timestamps) return std::nullopt;
    const TokenRules& rules = shared->generation.rules;
    WindowDecoder decoder(*shared, at_usual_level(samples_of(window)), options, guess);
    std::vector<std::int32_t> tokens = decoder.decode_with_fallback().value_or(Tokens());
    if (!options.timestamps) {
      std::erase_if(tokens, [&](std::int32_t token) { return token >= rules.end; });
    }
    std::optional<Finalized> finalized = finalize(tokens, rules, window);
    if (finalized && !finalized->phrases.empty()) {
      guess = decoder.language();
      if (guess->probability > deciding_probability) options.language = guess->code;
    }
    return finalized;
  }

  /// Decodes a window that starts with activity, and again, cut shorter, until its times fit.
  Finalized decode_activity(Window window, std::vector<Interval> activity) {
    std::optional<std::int64_t> cut;
    if (!options.timestamps) cut = next_long_pause(activity, 0);
    if (!cut && window.length - activity.back().end >= long_pause) {
      cut = activity.back().end + activity_margin;
    }
    std::optional<Finalized> finalized;
    do {
      if (cut) window = {capacity, *cut, false};
      std::erase_if(activity, [&](const Interval& other) { return other.start >= window.length; });
      finalized = decode(window);
      cut = finalized ? pause_within(finalized->phrases, activity) : next_long_pause(activity, 0);
      if (!finalized && !cut) cut = find_pause(samples_of(window), capacity - window.tail());
    } while (cut || !finalized);

    move_to_pause(*finalized, samples_of(window), window);
    auto& [phrases, length] = *finalized;
    for (Phrase& phrase : phrases) trim_to_activity(phrase, activity);
    // The model may have taken a long pause for the end of the speech.
    if (!phrases.empty()) cut = next_long_pause(activity, phrases.back().end);
    if (cut && *cut < length) length = std::max(*cut, phrases.back().end);
    return std::move(*finalized);
  }

  Finalized transcribe_window() {
    const Window window{capacity, std::min(capacity, std::ssize(buffer)),
                        std::ssize(buffer) > capacity};
    const std::span<const float> samples = samples_of(window);
    std::vector<Interval> activity;
    if (window.length >= briefest_sound && peak_of(samples) >= faintest_sound) {
      activity = options.vad ? find_activity(samples) : std::vector{Interval{0, window.length}};
    }
    // The model does not run on what comes before the first activity.
    if (activity.empty()) return {{}, window.length - (window.is_truncated ? activity_margin : 0)};
    const std::int64_t silence = activity.front().start - activity_margin;
    if (silence > activity_margin / 2) return {{}, silence};
    return decode_activity(window, std::move(activity));
  }

  /// Finalizes the start of the buffer, and drops it. If it throws, it can be called again.
  void advance() {
    is_decoding = true;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&is_decoding,
                                                       [](bool* flag) { *flag = false; });
    InterruptScope::poll();
    auto [phrases, length] = transcribe_window();
    std::vector<Segment> segments;
    for (Phrase& phrase : phrases) {
      std::string text = shared->tokenizer.decode(phrase.tokens);
      if (text.find_first_not_of(" \t\r\n") == std::string::npos) continue;
      segments.push_back({seconds_of(done + phrase.start), seconds_of(done + phrase.end),
                          std::move(text), std::move(phrase.tokens)});
    }
    pending.insert(pending.end(), segments.begin(), segments.end());
    buffer.erase(buffer.begin(), buffer.begin() + length);
    done += length;
  }

  void require_open(std::string_view operation) const {
    if (has_ended) fail<ArgumentError>("{}: the stream has finished", operation);
    if (is_decoding) fail<ArgumentError>("{}: the stream is in the middle of a window", operation);
  }

  using Tokens = std::vector<std::int32_t>;

  std::shared_ptr<Shared> shared;
  TranscribeOptions options;
  /// The likeliest of the windows that had text.
  std::optional<LanguageGuess> guess;
  std::int64_t capacity;
  /// The samples from number `done` on. One more than a window shows that the recording goes on.
  std::vector<float> buffer;
  std::int64_t done = 0;
  /// Final, but not yet returned.
  std::vector<Segment> pending;
  bool is_decoding = false;
  bool has_ended = false;
  /// A signal's handler may run inside `advance`, and ask how far the stream is.
  std::recursive_mutex mutex;
};

Transcriber::Stream::Stream(const Transcriber& transcriber, const TranscribeOptions& options)
    : state_(std::make_shared<State>(transcriber.shared_, options)) {}

std::vector<Segment> Transcriber::Stream::push(std::span<const float> samples) {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  state.require_open("push");
  require_finite(samples, state.done + std::ssize(state.buffer));

  try {
    while (!samples.empty() || std::ssize(state.buffer) > state.capacity) {
      const std::int64_t taken = std::clamp<std::int64_t>(
          state.capacity + 1 - std::ssize(state.buffer), 0, std::ssize(samples));
      state.buffer.insert(state.buffer.end(), samples.begin(), samples.begin() + taken);
      samples = samples.subspan(taken);
      if (std::ssize(state.buffer) > state.capacity) state.advance();
    }
  } catch (...) {
    // After Ctrl-C, the caller may still want the text of all that it has pushed.
    state.buffer.insert(state.buffer.end(), samples.begin(), samples.end());
    throw;
  }
  return std::exchange(state.pending, {});
}

std::vector<Segment> Transcriber::Stream::finish() {
  const std::scoped_lock lock(state_->mutex);
  state_->require_open("finish");
  while (!state_->buffer.empty()) state_->advance();
  state_->has_ended = true;
  return std::exchange(state_->pending, {});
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
