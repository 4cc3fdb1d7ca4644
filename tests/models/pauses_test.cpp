// Voice activity detection, and what it does to Whisper's timestamps. They need no model.
#include "tasks/transcribe/pauses.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

namespace tenslet::models {
namespace {

constexpr std::int64_t second = 16'000;

/// `memory` is zero for white noise, and near one for a rumble.
std::vector<float> noise(std::int64_t count, float level, float memory = 0) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, level * std::sqrt(1 - memory * memory));
  std::vector<float> samples(count);
  float last = 0;
  for (float& sample : samples) sample = last = memory * last + normal(random);
  return samples;
}

/// Four syllables a second, of a tone with that root mean square.
void add_syllables(std::vector<float>& samples, Interval place, double level) {
  for (std::int64_t at = place.start; at < place.end; ++at) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(at - place.start) / second;
    const double swell = std::pow(std::sin(2 * angle), 2);
    samples[at] += static_cast<float>(2.3 * level * swell * std::sin(500 * angle));
  }
}

TEST(VoiceActivity, SteadyNoiseHasNoneAtAnyLevelOrColour) {
  for (const float memory : {0.0F, 0.9F, 0.999F}) {
    for (const float level : {0.0018F, 0.3F}) {
      EXPECT_TRUE(find_activity(noise(30 * second, level, memory)).empty()) << memory;
    }
  }
  // Nor does it matter that it starts and stops, or that something clicks.
  std::vector<float> samples = noise(10 * second, 0.01F);
  samples[5 * second] = 1;
  samples.insert(samples.begin(), 5 * second, 0);
  samples.resize(20 * second);
  EXPECT_TRUE(find_activity(samples).empty());
}

TEST(VoiceActivity, SyllablesAreFoundWhenQuietAndInNoiseAsLoudAsThey) {
  const std::vector<Interval> places{{2 * second, 6 * second}, {9 * second, 9 * second + 8000}};
  for (const auto& [level, floor] : {std::pair{0.1, 0.0F}, {2e-4, 2e-5F}, {0.1, 0.1F}}) {
    std::vector<float> samples =
        floor > 0 ? noise(12 * second, floor) : std::vector<float>(12 * second);
    for (const Interval& place : places) add_syllables(samples, place, level);
    const std::vector<Interval> activity = find_activity(samples);
    ASSERT_EQ(activity.size(), places.size()) << level << " in " << floor;
    for (std::size_t at = 0; at < places.size(); ++at) {
      EXPECT_LT(std::abs(activity[at].start - places[at].start), second / 10);
      EXPECT_LT(std::abs(activity[at].end - places[at].end), second / 10);
    }
  }
}

/// A short pause, and then a long one.
const std::vector<Interval> activity{
    {0, 3 * second}, {4 * second, 8 * second}, {20 * second, 24 * second}};

TEST(Pauses, APhraseThatSpansALongOneOrLiesInItAsksForACut) {
  const auto cut_for = [](std::int64_t start, std::int64_t end) {
    return pause_within(std::vector<Phrase>{{start * second, end * second}}, activity);
  };
  EXPECT_EQ(cut_for(0, 8), std::nullopt);
  EXPECT_EQ(cut_for(7, 24), std::nullopt);
  EXPECT_EQ(cut_for(4, 21), std::nullopt);
  EXPECT_EQ(cut_for(4, 24), 8 * second + activity_margin);
  EXPECT_EQ(cut_for(8, 12), 8 * second + activity_margin);
}

TEST(Pauses, APhraseLosesTheSilenceAtItsEnds) {
  Phrase phrase{7 * second + 8000, 30 * second};
  trim_to_activity(phrase, activity);
  EXPECT_EQ(phrase, (Phrase{20 * second - 4000, 24 * second + 8000}));
  phrase = {5 * second, 6 * second};
  trim_to_activity(phrase, activity);
  EXPECT_EQ(phrase, (Phrase{5 * second, 6 * second}));
}

}  // namespace
}  // namespace tenslet::models
