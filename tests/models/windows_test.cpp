// Whisper's rules for the next token and for the next window, which need no model.
#include "tasks/transcribe/windows.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

namespace tenslet::models {
namespace {

using Ids = std::vector<std::int32_t>;

constexpr std::int32_t end = 100;
constexpr std::int64_t second = 16'000;
constexpr Window middle{30 * second, 30 * second, true};
constexpr Window last{30 * second, 20 * second, false};

const TokenRules rules{.end = end, .no_timestamps = 102};

/// The timestamp of a whole second.
constexpr std::int32_t at(int seconds) { return 103 + 50 * seconds; }

void expect_finalized(const Ids& generated, const Window& window,
                      const std::vector<Phrase>& phrases, std::int64_t advance) {
  const Finalized finalized = finalize(generated, rules, window).value_or(Finalized{});
  EXPECT_EQ(finalized.phrases, phrases);
  EXPECT_EQ(finalized.advance, advance);
}

TEST(TokenRules, TimestampsComeInOrderAndInPairs) {
  // Text is 0 to 2, the end is 3, and the timestamps are 5 to 8.
  const TokenRules few{3, 4, {1}, {2}, 1};
  const auto allowed = [&](const Ids& generated, bool timestamps = true, float time_logit = -9) {
    std::vector<float> logits(5, 0);
    logits.resize(9, time_logit);
    const models::TokenFilter filter(few, 9, "cpu");
    const auto one = [](std::int32_t value) { return tensor(Ids{value}, {}, "cpu"); };
    const Tensor given = tensor(logits, Shape{1, 9}, "cpu");
    // Whatever an earlier text has left is forgotten at the start of this one.
    filter(given, one(8), one(1), timestamps);
    Tensor filtered = filter(given, one(8), one(0), timestamps);
    for (std::int32_t count = 0; const std::int32_t token : generated) {
      filtered = filter(given, one(token), one(++count), timestamps);
    }
    logits = filtered.to_vector<float>();
    Ids ids;
    for (std::int32_t id = 0; id < 9; ++id) {
      if (std::isfinite(logits[id])) ids.push_back(id);
    }
    return ids;
  };
  EXPECT_EQ(allowed({}), (Ids{5, 6}));
  EXPECT_EQ(allowed({6}), (Ids{0, 2, 3}));
  EXPECT_EQ(allowed({6, 0}), (Ids{0, 2, 3, 7, 8}));
  EXPECT_EQ(allowed({6, 0, 7}), (Ids{3, 7, 8}));
  EXPECT_EQ(allowed({6, 0, 7, 7}), (Ids{0, 2, 3}));
  EXPECT_EQ(allowed({6, 0}, true, -0.5), (Ids{7, 8}));
  EXPECT_EQ(allowed({}, false), (Ids{0, 3, 4, 5, 6, 7, 8}));
}

TEST(TokenRules, ALoopIsToldFromSpeechWhateverItsTimestamps) {
  Ids speech(90);
  std::iota(speech.begin(), speech.end(), 0);
  EXPECT_FALSE(rules.is_repetitive(speech));
  EXPECT_FALSE(rules.is_repetitive(Ids(8, 1)));
  Ids loop;
  for (int turn = 0; turn < 10; ++turn)
    loop.insert(loop.end(), {at(turn), 1, 2, 3, 4, at(turn + 1)});
  EXPECT_TRUE(rules.is_repetitive(loop));
}

TEST(Finalize, APhraseThatTheEdgeMayHaveCutIsDecodedAgain) {
  const std::vector<Phrase> first{{0, 12 * second, {1, 2}}};
  expect_finalized({at(0), 1, 2, at(12), at(13), end}, middle, first, 12 * second);
  expect_finalized({at(0), 1, 2, at(12), at(13), 3}, middle, first, 12 * second);
  expect_finalized({at(0), 1, 2, at(12), at(12), 3, at(30), end}, middle, first, 12 * second);
  expect_finalized({at(0), 1, 2, at(12), at(13), end}, last, first, 12 * second);
}

TEST(Finalize, ALateTimestampDoesNotCutTheNextWord) {
  std::vector<float> samples(30 * second, 0.5F);
  std::fill_n(samples.begin() + 12 * second - 4800, 1600, 0.0F);
  Finalized finalized{{{0, 12 * second, {1}}}, 12 * second};
  move_to_pause(finalized, samples, middle);
  EXPECT_EQ(finalized.advance, 12 * second - 4000);
  EXPECT_EQ(finalized.phrases[0].end, finalized.advance);
}

TEST(Finalize, SilenceIsTrustedExceptNearTheEdge) {
  expect_finalized({at(0), 1, at(2), end}, middle, {{0, 2 * second, {1}}}, 25 * second);
  expect_finalized({at(0), 1, at(28), end}, middle, {{0, 28 * second, {1}}}, 28 * second);
  expect_finalized({}, middle, {}, 25 * second);
  expect_finalized({}, last, {}, 20 * second);
}

TEST(Finalize, APhraseAsLongAsTheWindowAsksForAPause) {
  EXPECT_FALSE(finalize(Ids{at(0), 1, at(30), end}, rules, middle));
  EXPECT_FALSE(finalize(Ids{at(0), 1, end}, rules, middle));
  expect_finalized({at(0), 1, end}, last, {{0, 20 * second, {1}}}, 20 * second);
  expect_finalized({at(0), 1, at(22), at(22), 2, at(25), end}, last, {{0, 20 * second, {1}}},
                   20 * second);

  std::vector<float> samples(second, 0.5F);
  std::fill_n(samples.begin() + 1600, 1600, 0.0F);
  std::fill_n(samples.begin() + 9600, 1600, 0.1F);
  EXPECT_EQ(find_pause(samples, 8000), 10'400);
}

TEST(Finalize, AnyTokensMoveOnByASecondOrToTheEnd) {
  std::mt19937 random(0);
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int32_t>(random() % limit);
  };
  for (int draw = 0; draw < 20'000; ++draw) {
    const Window window = draw % 2 == 0 ? middle : Window{30 * second, 1 + below(30 * second)};
    Ids generated(below(9));
    for (std::int32_t& token : generated) token = below(2) == 0 ? below(110) : at(0) + below(1501);
    const std::optional<Finalized> finalized = finalize(generated, rules, window);
    ASSERT_TRUE(finalized || window.is_truncated);
    if (!finalized) continue;
    ASSERT_GE(finalized->advance, std::min(second, window.length));
    ASSERT_LE(finalized->advance, window.length);
    std::int64_t time = 0;
    for (const Phrase& phrase : finalized->phrases) {
      ASSERT_TRUE(time <= phrase.start && phrase.start < phrase.end);
      time = phrase.end;
    }
    ASSERT_LE(time, finalized->advance);
  }
}

}  // namespace
}  // namespace tenslet::models
