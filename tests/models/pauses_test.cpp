// Voice activity detection, and what it does to Whisper's timestamps. They need no model.
#include "tasks/transcribe/pauses.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "tasks/transcribe/cutter.hpp"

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
      EXPECT_TRUE(VoiceActivity(noise(30 * second, level, memory)).intervals().empty()) << memory;
    }
  }
  // Nor does it matter that it starts and stops, or that something clicks.
  std::vector<float> samples = noise(10 * second, 0.01F);
  samples[5 * second] = 1;
  samples.insert(samples.begin(), 5 * second, 0);
  samples.resize(20 * second);
  EXPECT_TRUE(VoiceActivity(samples).intervals().empty());
}

TEST(VoiceActivity, SyllablesAreFoundWhenQuietAndInNoiseAsLoudAsThey) {
  const std::vector<Interval> places{{2 * second, 6 * second}, {9 * second, 9 * second + 8000}};
  for (const auto& [level, floor] : {std::pair{0.1, 0.0F}, {2e-4, 2e-5F}, {0.1, 0.1F}}) {
    std::vector<float> samples =
        floor > 0 ? noise(12 * second, floor) : std::vector<float>(12 * second);
    for (const Interval& place : places) add_syllables(samples, place, level);
    const std::vector<Interval> activity = VoiceActivity(samples).intervals();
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

TEST(Pauses, AWordKeepsToItsSideOfOne) {
  const Interval before = spoken_part({7 * second, 20 * second + 4000}, 7 * second, activity);
  EXPECT_EQ(before, (Interval{7 * second, 8 * second}));
  const Interval after = spoken_part({20 * second + 4000, 21 * second}, before.end, activity);
  EXPECT_EQ(after, (Interval{20 * second, 21 * second}));
  const Interval next{21 * second, 22 * second};
  EXPECT_EQ(spoken_part(next, after.end, activity), next);
}

TEST(Pauses, ActivityAfterTheLastPhraseIsDecodedAgain) {
  const auto advance_after = [](std::int64_t end) {
    Finalized finalized{{{0, end * second}}, 25 * second};
    keep_unheard_activity(finalized, activity, second);
    return finalized.advance;
  };
  EXPECT_EQ(advance_after(3), 3 * second);
  EXPECT_EQ(advance_after(7), 8 * second + activity_margin);
  EXPECT_EQ(advance_after(23), 25 * second);
}

std::vector<Window> windows_of(std::span<const float> samples, std::size_t piece_size,
                               bool timestamps = true) {
  WindowCutter cutter({.capacity = 30 * second, .timestamps = timestamps});
  std::vector<Window> windows;
  for (std::size_t at = 0; at < samples.size(); at += piece_size) {
    std::span piece = samples.subspan(at, std::min(piece_size, samples.size() - at));
    while (auto window = cutter.next(piece)) windows.push_back(std::move(*window));
  }
  while (auto window = cutter.flush()) windows.push_back(std::move(*window));
  EXPECT_EQ(windows.back().end(), std::ssize(samples));
  std::erase_if(windows, [](const Window& window) { return window.samples.empty(); });
  return windows;
}

TEST(WindowCutter, CutsOnlyInPausesAndLeavesOutOnlySilence) {
  std::mt19937 random(3);
  std::vector<float> samples(200 * second);
  std::vector<Interval> sentences;
  for (std::int64_t start = 5 * second; start < 190 * second;) {
    sentences.push_back({start, start + static_cast<std::int64_t>(2 + random() % 7) * second});
    add_syllables(samples, sentences.back(), 0.1);
    start = sentences.back().end + (sentences.size() % 8 == 0 ? 35 * second : second * 3 / 4);
  }
  for (const bool timestamps : {true, false}) {
    const std::vector<Window> windows = windows_of(samples, samples.size(), timestamps);
    EXPECT_LE(windows.size(), 7U);
    for (const Interval& sentence : sentences) {
      const auto holds = [&](const Window& window) {
        return window.start <= sentence.start && sentence.end <= window.end();
      };
      EXPECT_EQ(std::ranges::count_if(windows, holds), 1) << sentence.start / second;
    }
    const std::vector<Window> from_pieces = windows_of(samples, 7001, timestamps);
    ASSERT_EQ(from_pieces.size(), windows.size());
    for (std::size_t at = 0; at < windows.size(); ++at) {
      EXPECT_LE(std::ssize(windows[at].samples), 30 * second);
      EXPECT_LE(windows[at].activity.front().start, second);
      EXPECT_EQ(from_pieces[at].start, windows[at].start);
      EXPECT_TRUE(std::ranges::equal(
          from_pieces[at].samples,
          std::span(samples).subspan(windows[at].start, windows[at].samples.size())));
    }
  }
}

TEST(WindowCutter, TakesTheLastPauseBetweenWords) {
  std::vector<float> samples(40 * second);
  add_syllables(samples, {0, 22 * second}, 0.1);
  add_syllables(samples, {23 * second, 28 * second}, 0.1);
  const std::int64_t resumed = 28 * second + second * 2 / 5;
  add_syllables(samples, {resumed, 40 * second}, 0.1);
  const std::vector<Window> windows = windows_of(samples, second);
  ASSERT_EQ(windows.size(), 2U);
  EXPECT_GT(windows[0].end(), 28 * second);
  EXPECT_LT(windows[0].end(), resumed);
  EXPECT_TRUE(windows[0].overrun.empty());
  EXPECT_EQ(windows[1].start, windows[0].end());
}

TEST(WindowCutter, WithoutAPauseItCutsAtTheQuietestPointOfTheLastSeconds) {
  std::vector<float> samples(40 * second);
  add_syllables(samples, {0, 40 * second}, 0.1);
  std::fill_n(samples.begin() + 27 * second, 3200, 0.0F);
  // A gap as short as one between words does not count, though it is later.
  std::fill_n(samples.begin() + 29 * second, 1600, 0.0F);
  const std::vector<Window> windows = windows_of(samples, second);
  ASSERT_EQ(windows.size(), 2U);
  EXPECT_EQ(windows[0].end(), 27 * second + 1600);
  EXPECT_EQ(windows[0].end() + std::ssize(windows[0].overrun), 30 * second);
  EXPECT_EQ(windows[1].start, windows[0].end());
}

}  // namespace
}  // namespace tenslet::models
