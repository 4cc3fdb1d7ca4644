#include "tasks/transcribe/voice_activity.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <experimental/simd>
#include <numbers>
#include <numeric>
#include <utility>

namespace tenslet::models {
namespace {

constexpr double sample_rate = 16'000;
/// 20 ms. The next five lengths count such frames.
constexpr std::int64_t frame_samples = 320;
/// A level is the mean of 0.1 s, which evens out noise but leaves the dips between syllables.
constexpr std::int64_t level_frames = 5;
/// A sound that holds its level for 3 s is background.
constexpr std::int64_t steady_frames = 150;
constexpr std::int64_t shortest_pause = 25;
/// The silence inside a word, as before a plosive, is shorter than a quarter of a second.
constexpr std::int64_t shortest_gap = 13;
/// A click raises the level of about six frames.
constexpr std::int64_t shortest_word = 8;

/// Octaves. Speech stands out in some of them, even in noise that is as loud as it is.
constexpr std::array band_centres{250.0, 500.0, 1000.0, 2000.0, 4000.0};
/// 7 dB.
constexpr double least_rise = 5;
/// The power of 16-bit audio's dither, below which a floor is not believed.
constexpr double lowest_floor = 1e-10;

using Levels = std::vector<double>;

/// A second-order band-pass filter for each band. They run side by side, in whole SIMD vectors.
class FilterBank {
 public:
  using Bands = std::experimental::fixed_size_simd<float, 8>;

  explicit FilterBank(float first_sample) : last_(first_sample), before_last_(first_sample) {
    for (std::size_t band = 0; band < band_centres.size(); ++band) {
      const double angle = 2 * std::numbers::pi * band_centres[band] / sample_rate;
      const double width = std::sin(angle) / (2 * std::numbers::sqrt2);
      gains_[band] = static_cast<float>(width / (1 + width));
      feedbacks_[0][band] = static_cast<float>(2 * std::cos(angle) / (1 + width));
      feedbacks_[1][band] = static_cast<float>((width - 1) / (1 + width));
    }
  }

  /// The sums of the squares of what the filters give for the next samples.
  Bands energies(std::span<const float> samples) {
    Bands sums{};
    Bands last = outputs_[0];
    Bands before_last = outputs_[1];
    for (const float sample : samples) {
      // The offset keeps the filters from fading into subnormal numbers, which are slow.
      const float input = sample - before_last_ + 1e-12F;
      before_last_ = std::exchange(last_, sample);
      const Bands output = gains_ * input + feedbacks_[1] * before_last + feedbacks_[0] * last;
      before_last = last;
      last = output;
      sums += output * output;
    }
    outputs_ = {last, before_last};
    return sums;
  }

 private:
  Bands gains_{};
  /// These two start with the latest.
  std::array<Bands, 2> feedbacks_{};
  std::array<Bands, 2> outputs_{};
  float last_;
  float before_last_;
};

/// The mean power of each frame in each band.
std::array<Levels, band_centres.size()> band_powers(std::span<const float> samples) {
  FilterBank filters(samples[0]);
  std::array<Levels, band_centres.size()> powers;
  powers.fill(Levels(samples.size() / frame_samples));
  for (std::size_t frame = 0; frame < powers[0].size(); ++frame) {
    const auto energies = filters.energies(samples.subspan(frame * frame_samples, frame_samples));
    for (std::size_t band = 0; band < powers.size(); ++band) {
      powers[band][frame] = static_cast<double>(energies[band]) / frame_samples;
    }
  }
  return powers;
}

/// The mean of each run of `level_frames` neighbours.
Levels smoothed(const Levels& powers) {
  Levels levels;
  for (auto first = powers.begin(); powers.end() - first >= level_frames; ++first) {
    levels.push_back(std::accumulate(first, first + level_frames, 0.0) / level_frames);
  }
  return levels;
}

/// The least or the greatest of each run of `count` neighbours. Each pass doubles the runs.
template <class Pick>
Levels sliding(Levels values, std::size_t count, const Pick& pick) {
  for (std::size_t run = 1; run < count; run *= 2) {
    const std::size_t step = std::min(run, count - run);
    for (std::size_t at = 0; at + step < values.size(); ++at) {
      values[at] = pick(values[at], values[at + step]);
    }
    values.resize(values.size() - step);
  }
  return values;
}

/// At each place, the highest level that is kept up for a steady stretch around it. Unlike a
/// running minimum, this morphological opening follows noise that starts or stops at once.
Levels noise_floor(const Levels& levels) {
  const std::size_t count = std::min<std::size_t>(steady_frames, levels.size());
  Levels minima = sliding(levels, count, std::ranges::min);
  minima.insert(minima.begin(), count - 1, 0);
  minima.insert(minima.end(), count - 1, 0);
  return sliding(std::move(minima), count, std::ranges::max);
}

}  // namespace

VoiceActivity::VoiceActivity(std::span<const float> samples)
    : is_active_(samples.size() / frame_samples) {
  if (std::ssize(is_active_) < level_frames) return;
  for (const Levels& powers : band_powers(samples)) {
    const Levels levels = smoothed(powers);
    const Levels floor = noise_floor(levels);
    for (std::size_t at = 0; at < levels.size(); ++at) {
      if (levels[at] > least_rise * std::max(floor[at], lowest_floor)) {
        is_active_[at + level_frames / 2] = true;
      }
    }
  }
}

std::optional<Interval> VoiceActivity::last_gap() const {
  std::int64_t end = std::ssize(is_active_);
  for (std::int64_t at = end - 1; at >= 0; --at) {
    if (!is_active_[at]) continue;
    if (end - at > shortest_gap) return Interval{(at + 1) * frame_samples, end * frame_samples};
    end = at;
  }
  return std::nullopt;
}

std::vector<Interval> VoiceActivity::intervals() const {
  const std::int64_t frames = std::ssize(is_active_);
  std::vector<Interval> activity;
  for (std::int64_t first = 0; first < frames; ++first) {
    if (!is_active_[first]) continue;
    std::int64_t last = first;
    for (std::int64_t at = first; at < frames && at <= last + shortest_pause; ++at) {
      if (is_active_[at]) last = at;
    }
    if (std::count(is_active_.begin() + first, is_active_.begin() + last + 1, true) >=
        shortest_word) {
      activity.push_back({first * frame_samples, (last + 1) * frame_samples});
    }
    first = last;
  }
  return activity;
}

}  // namespace tenslet::models
