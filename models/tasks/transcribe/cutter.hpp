// Cuts a recording into windows at its pauses. The model has no say in that, so the windows can be
// decoded side by side.
#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <optional>
#include <span>
#include <vector>

#include "tasks/transcribe/huge_page_allocator.hpp"
#include "tasks/transcribe/voice_activity.hpp"

namespace tenslet::models {

using Samples = std::vector<float, HugePageAllocator<float>>;

struct Window {
  /// The number of its first sample in the recording.
  std::int64_t start = 0;
  /// There are none for a stretch that the model need not see.
  Samples samples{};
  /// Counted from `start`. It is empty only if there are no samples.
  std::vector<Interval> activity{};
  /// If it was cut in the middle of sound: the samples after it, with which the model's is full.
  std::vector<float> overrun{};

  std::int64_t end() const { return start + std::ssize(samples); }

  /// The activity in the first `length` samples.
  std::vector<Interval> activity_before(std::int64_t length) const;
  /// Drops that many samples from the front, and the silence that follows them.
  void drop(std::int64_t count);
};

/// Where the pieces of a recording begin and end does not change its windows.
class WindowCutter {
 public:
  struct Options {
    /// The most samples in a window.
    std::int64_t capacity = 0;
    bool vad = true;
    /// Without timestamps, a window ends at its first long pause.
    bool timestamps = true;
  };

  explicit WindowCutter(const Options& options) : options_(options) {}

  /// Takes samples from the front of `piece` until it can cut a window, or has taken them all.
  std::optional<Window> next(std::span<const float>& piece);
  /// After the recording's end, gives the windows that are left, one in each call.
  std::optional<Window> flush();

  /// How many samples it has taken.
  std::int64_t taken() const { return start_ + std::ssize(buffer_); }

 private:
  Window cut();
  /// Gives the window those of the samples that it is to have.
  void fill(Window& window, std::span<const float> samples, std::optional<Interval> last_gap);
  Samples take_room();
  bool goes_on() const { return std::ssize(buffer_) > options_.capacity; }

  Options options_;
  /// The samples from number `start_` on. One more than a window shows that the recording goes on.
  std::vector<float> buffer_;
  std::int64_t start_ = 0;
  /// Memory for the next windows.
  std::deque<std::future<Samples>> rooms_;
};

/// Throws ArgumentError if a sample is not finite. The first has the number `first`.
void require_finite(std::span<const float> samples, std::int64_t first);

}  // namespace tenslet::models
