// A recording as it comes, a window at a time.
#include <iterator>
#include <mutex>
#include <utility>

#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"
#include "tasks/transcribe/window_decoder.hpp"

namespace tenslet::models {

struct Transcriber::Stream::State {
  State(std::shared_ptr<SpeechModel> transcriber, const TranscribeOptions& given)
      : shared(std::move(transcriber)),
        options(shared->generation.resolve(given)),
        cutter(shared->cutting(options)) {}

  /// Makes `window` final, and drops it. If it throws, it can be called again.
  void decode() {
    is_decoding = true;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&is_decoding,
                                                       [](bool* flag) { *flag = false; });
    InterruptScope::poll();
    WindowJob job{*window, guess};
    if (!job.is_done()) {
      WindowDecoder decoder(*shared, options, 1);
      for (WindowJob* next = &job; !job.is_done();) {
        decoder.step([&] { return std::exchange(next, nullptr); });
      }
    }
    if (job.error) std::rethrow_exception(job.error);
    if (!job.segments.empty()) language = surer_of(language, *job.language);
    std::ranges::move(job.segments, std::back_inserter(pending));
    done = window->end();
    window.reset();
  }

  /// Decodes the windows that the backlog and then these samples complete.
  void take(std::span<const float> samples) {
    std::vector<float> joined = std::exchange(backlog, {});
    if (!joined.empty()) {
      joined.insert(joined.end(), samples.begin(), samples.end());
      samples = joined;
    }
    try {
      while (window || (window = cutter.next(samples))) decode();
    } catch (...) {
      // After Ctrl-C, the caller may still want the text of all that it has pushed.
      backlog.assign(samples.begin(), samples.end());
      throw;
    }
  }

  void require_open(std::string_view operation) const {
    if (has_ended) fail<ArgumentError>("{}: the stream has finished", operation);
    if (is_decoding) fail<ArgumentError>("{}: the stream is in the middle of a window", operation);
  }

  std::shared_ptr<SpeechModel> shared;
  TranscribeOptions options;
  WindowCutter cutter;
  /// What an error has kept from being decoded, and from being cut.
  std::optional<Window> window;
  std::vector<float> backlog;
  /// Of all the windows, and of those that had text.
  std::shared_ptr<std::optional<LanguageGuess>> guess =
      std::make_shared<std::optional<LanguageGuess>>();
  std::optional<LanguageGuess> language;
  std::int64_t done = 0;
  /// Final, but not yet returned.
  std::vector<Segment> pending;
  bool is_decoding = false;
  bool has_ended = false;
  /// A signal's handler may run inside `decode`, and ask how far the stream is.
  std::recursive_mutex mutex;
};

Transcriber::Stream::Stream(const Transcriber& transcriber, const TranscribeOptions& options)
    : state_(std::make_shared<State>(transcriber.shared_, options)) {}

std::vector<Segment> Transcriber::Stream::push(std::span<const float> samples) {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  state.require_open("push");
  require_finite(samples, state.cutter.taken() + std::ssize(state.backlog));
  state.take(samples);
  return std::exchange(state.pending, {});
}

std::vector<Segment> Transcriber::Stream::finish() {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  state.require_open("finish");
  state.take({});
  while ((state.window = state.cutter.flush())) state.decode();
  state.has_ended = true;
  return std::exchange(state.pending, {});
}

std::optional<std::string> Transcriber::Stream::language() const {
  const std::scoped_lock lock(state_->mutex);
  const std::optional<LanguageGuess>& language = state_->language;
  return language ? language->code : state_->options.language;
}

double Transcriber::Stream::seconds_done() const {
  const std::scoped_lock lock(state_->mutex);
  return seconds_of(state_->done);
}

}  // namespace tenslet::models
