#include "tasks/transcribe/cutter.hpp"

#include <algorithm>
#include <cmath>
#include <experimental/simd>
#include <limits>

#include <tenslet/models/whisper.hpp>

#include "fail.hpp"
#include "tasks/transcribe/pauses.hpp"

namespace tenslet::models {
namespace {

/// -80 dB, which is a little over the dither of 16-bit audio.
constexpr float faintest_sound = 1e-4F;
/// The samples of 50 ms, which cannot hold a word.
constexpr std::int64_t briefest_sound = 800;
/// Twice full scale, which no resampler's overshoot reaches.
constexpr float loudest_sound = 2;
/// 0.3 seconds. Less activity than this after a phrase is the end of its last word.
constexpr std::int64_t word_ending = 4800;

float magnitude(float sample) { return std::abs(sample); }

/// NaN exceeds any level.
bool exceeds(std::span<const float> samples, float level) {
  using Lanes = std::experimental::fixed_size_simd<float, 4>;
  for (; samples.size() >= Lanes::size(); samples = samples.subspan(Lanes::size())) {
    const Lanes lanes(samples.data(), std::experimental::element_aligned);
    if (!all_of(abs(lanes) <= level)) return true;
  }
  return !std::ranges::all_of(samples, [=](float sample) { return magnitude(sample) <= level; });
}

/// Float recordings can go far past 1, as when they keep the scale of 16-bit integers. Whisper was
/// not trained on such levels, and babbles.
void bring_to_usual_level(std::span<float> samples) {
  if (!exceeds(samples, loudest_sound)) return;
  const float peak = magnitude(std::ranges::max(samples, {}, magnitude));
  for (float& sample : samples) sample /= peak;
}

/// How much can be skipped of what comes before the first activity.
std::int64_t silence_before(std::int64_t first_activity) {
  const std::int64_t silence = first_activity - activity_margin;
  return silence > activity_margin / 2 ? silence : 0;
}

/// A place early in the last pause, from `earliest` up to `length`.
std::optional<std::int64_t> last_pause(std::span<const Interval> activity,
                                       std::optional<Interval> last_gap, std::int64_t earliest,
                                       std::int64_t length) {
  if (activity.back().end + activity_margin <= length) return activity.back().end + activity_margin;
  if (!last_gap || last_gap->end < earliest) return std::nullopt;
  return last_gap->start + std::min(last_gap->length() / 2, activity_margin);
}

/// In the quietest 0.4 seconds from `earliest` on. So long a stretch favours the end of a sentence
/// over the gap between two words.
std::int64_t deepest_dip(std::span<const float> samples, std::int64_t earliest) {
  constexpr std::int64_t span = 6400;
  if (std::ssize(samples) - earliest < span) return find_pause(samples, earliest);
  const std::int64_t middle = find_pause(samples, earliest, span);
  return find_pause(samples.first(middle + span / 2), middle - span / 2, span / 2);
}

}  // namespace

std::vector<Interval> Window::activity_before(std::int64_t length) const {
  std::vector<Interval> before;
  for (const Interval& interval : activity) {
    if (interval.start < length) before.push_back({interval.start, std::min(interval.end, length)});
  }
  return before;
}

void Window::drop(std::int64_t count) {
  std::erase_if(activity, [&](const Interval& interval) {
    return interval.start < count && interval.end < count + word_ending;
  });
  count = activity.empty() ? std::ssize(samples)
                           : count + silence_before(activity.front().start - count);
  for (Interval& interval : activity) {
    interval = {std::max<std::int64_t>(interval.start - count, 0), interval.end - count};
  }
  samples = {samples.begin() + count, samples.end()};
  start += count;
}

std::optional<Window> WindowCutter::next(std::span<const float>& piece) {
  const std::int64_t count =
      std::min(options_.capacity + 1 - std::ssize(buffer_), std::ssize(piece));
  buffer_.insert(buffer_.end(), piece.begin(), piece.begin() + count);
  piece = piece.subspan(count);
  return goes_on() ? std::optional(cut()) : std::nullopt;
}

std::optional<Window> WindowCutter::flush() {
  return buffer_.empty() ? std::nullopt : std::optional(cut());
}

Window WindowCutter::cut() {
  const std::int64_t length = std::min(options_.capacity, std::ssize(buffer_));
  const std::span<const float> samples = std::span(buffer_).first(length);
  Window window{.start = start_};
  std::optional<Interval> last_gap;
  const bool has_sound = length >= briefest_sound && exceeds(samples, faintest_sound);
  if (has_sound && options_.vad) {
    const VoiceActivity activity(samples);
    window.activity = activity.intervals();
    last_gap = activity.last_gap();
  } else if (has_sound) {
    window.activity = {{0, length}};
  }
  // Activity may start at the very end, and be too brief so far to be detected.
  const std::int64_t skipped = window.activity.empty()
                                   ? length - (goes_on() ? activity_margin : 0)
                                   : silence_before(window.activity.front().start);
  if (skipped > 0) {
    window = {.start = start_ + skipped};
  } else {
    fill(window, samples, last_gap);
  }
  buffer_.erase(buffer_.begin(), buffer_.begin() + (window.end() - start_));
  start_ = window.end();
  return window;
}

void WindowCutter::fill(Window& window, std::span<const float> samples,
                        std::optional<Interval> last_gap) {
  const std::int64_t length = std::ssize(samples);
  std::optional<std::int64_t> cut;
  if (!options_.timestamps) cut = next_long_pause(window.activity, 0);
  if (!cut && !goes_on() && length - window.activity.back().end < long_pause) cut = length;
  // Of thirty seconds, a pause may be in the last ten, and a mere dip in the last seven or so.
  if (!cut) cut = last_pause(window.activity, last_gap, length - length / 3, length);
  const std::int64_t end = cut ? *cut : deepest_dip(samples, length - length / 4);

  if (goes_on() && end > length / 2) window.samples = take_room();
  window.samples.assign(samples.begin(), cut ? samples.begin() + end : samples.end());
  bring_to_usual_level(window.samples);
  window.overrun.assign(window.samples.begin() + end, window.samples.end());
  window.samples.resize(end);
  window.activity = window.activity_before(end);
}

/// In a virtual machine, touching new memory can take longer than a fast GPU takes to encode a
/// window. So other threads do that ahead.
Samples WindowCutter::take_room() {
  constexpr std::size_t ahead = 2;
  while (rooms_.size() <= ahead) {
    rooms_.push_back(std::async([count = options_.capacity] { return Samples(count); }));
  }
  std::future<Samples> room = std::move(rooms_.front());
  rooms_.pop_front();
  return room.get();
}

void require_finite(std::span<const float> samples, std::int64_t first) {
  if (!exceeds(samples, std::numeric_limits<float>::max())) return;
  const auto bad = std::ranges::find_if(samples, [](float x) { return !std::isfinite(x); });
  fail<ArgumentError>("transcribe: the audio is not finite at {:.2f} seconds",
                      static_cast<double>(first + (bad - samples.begin())) / LogMel::sample_rate);
}

}  // namespace tenslet::models
