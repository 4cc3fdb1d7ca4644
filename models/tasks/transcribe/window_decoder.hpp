// Turns windows into segments, with continuous batching: a window takes a slot as soon as one is
// free, and is decoded again, hotter or in parts, while the others go on. Which windows share a
// step depends only on their order and their tokens, never on timing.
#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tasks/transcribe/speech_model.hpp"
#include "tasks/transcribe/windows.hpp"

namespace tenslet::models {

/// A window on its way to text.
struct WindowJob {
  /// What is left of it.
  Window window;
  /// The recording's, which its windows refine in their order.
  std::shared_ptr<std::optional<LanguageGuess>> recording_language;

  std::vector<Segment> segments{};
  /// What the segments were decoded as.
  std::optional<LanguageGuess> language{};
  std::exception_ptr error{};

  bool is_done() const { return window.samples.empty() || error; }
};

class WindowDecoder {
 public:
  /// Gives a job that is not done and that outlives its decoding, or null if there is none now.
  using NextJob = std::function<WindowJob*()>;

  /// `options` are resolved, and `slots` is a power of two.
  WindowDecoder(SpeechModel& shared, TranscribeOptions options, std::int64_t slots);

  /// Fills the free slots, and runs one step.
  void step(const NextJob& next_job);

 private:
  /// The decoding of the first `length` samples that are left of a job's window.
  struct Attempt {
    WindowJob* job = nullptr;
    std::int64_t length = 0;
    bool may_be_silent = false;
    /// How many texts have been sampled after the greedy one.
    int retries = 0;
    std::vector<std::int32_t> greedy{};
  };

  std::optional<Attempt> next_attempt(const NextJob& next_job);
  void admit(const NextJob& next_job);
  BatchDecoder::Detection confirm(std::int32_t slot, const BatchDecoder::Detection& detection);
  void start(std::int32_t slot, const BatchDecoder::Detection& detection);
  void start_text(std::int32_t slot);
  /// The window's tokens, or nothing if it has started another text instead.
  std::optional<std::vector<std::int32_t>> choose_text(std::int32_t slot);
  void conclude(std::int32_t slot, std::vector<std::int32_t> tokens);
  std::vector<Segment> segments_of(std::int32_t slot, const Finalized& finalized,
                                   std::span<const Interval> activity);

  SpeechModel& shared_;
  const GenerationConfig& config_;
  TranscribeOptions options_;
  SpeechModel::Lease decoder_;
  std::int64_t encoder_batch_;
  /// A free slot has no job.
  std::vector<Attempt> slots_;
  /// For the rests of windows, which come before new ones.
  std::deque<Attempt> waiting_;
};

inline double seconds_of(std::int64_t samples) {
  return static_cast<double>(samples) / LogMel::sample_rate;
}

}  // namespace tenslet::models
