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

const TokenRules rules{.end = end, .no_timestamps = 102};

/// The timestamp of a whole second.
constexpr std::int32_t at(int seconds) { return 103 + 50 * seconds; }

void expect_finalized(const Ids& generated, const std::vector<Phrase>& phrases,
                      std::int64_t advance) {
  const Finalized finalized = finalize(generated, rules, 20 * second, second);
  EXPECT_EQ(finalized.phrases, phrases);
  EXPECT_EQ(finalized.advance, advance);
}

TEST(TokenRules, TimestampsComeInOrderAndInPairs) {
  // Text is 0 to 2, the end is 3, and the timestamps are 5 to 8.
  const TokenRules few{3, 4, {1}, {2}, 1};
  const auto allowed = [&](const Ids& generated, bool timestamps = true, float time_logit = -9) {
    std::vector<float> logits(5, 0);
    logits.resize(9, time_logit);
    const models::TokenFilter filter(few, 9, 2, "cpu");
    // The first row is another text, which must change nothing in the second.
    const Ids other{5, 0, 8};
    const Tensor given = tensor(logits, Shape{1, 9}, "cpu").expand({2, 9});
    const auto step = [&](std::int32_t count) {
      const Tensor last = tensor(Ids{8, count > 0 ? generated[count - 1] : 8}, {}, "cpu");
      return filter(given, last, tensor(Ids{3, count}, {}, "cpu"), timestamps).select(0, 1);
    };
    // It makes no difference after how many of its tokens the text joins the batch.
    const auto size = static_cast<std::int32_t>(generated.size());
    for (std::int32_t joined = 0; joined <= size; ++joined) {
      filter.load(std::vector{std::span(other), std::span(generated).first(joined)});
      for (std::int32_t count = joined; count < size; ++count) step(count);
      const std::vector<float> filtered = step(size).to_vector<float>();
      if (joined > 0) {
        EXPECT_EQ(filtered, logits);
      }
      logits = filtered;
    }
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

TEST(Finalize, APhraseThatIsNotEndedIsDecodedAgain) {
  const std::vector<Phrase> first{{0, 12 * second, {1, 2}}};
  expect_finalized({at(0), 1, 2, at(12), at(13), end}, first, 12 * second);
  expect_finalized({at(0), 1, 2, at(12), at(13), 3}, first, 12 * second);
  expect_finalized({at(0), 1, 2, at(12), end}, first, 20 * second);
  expect_finalized({}, {}, 20 * second);
}

TEST(Finalize, ALateTimestampDoesNotCutTheNextWord) {
  std::vector<float> samples(30 * second, 0.5F);
  std::fill_n(samples.begin() + 12 * second - 4800, 1600, 0.0F);
  Finalized finalized{{{0, 12 * second, {1}}}, 12 * second};
  move_to_pause(finalized, samples, second);
  EXPECT_EQ(finalized.advance, 12 * second - 4000);
  EXPECT_EQ(finalized.phrases[0].end, finalized.advance);
}

TEST(Finalize, APhraseEndsWithTheWindowAtTheLatest) {
  expect_finalized({at(0), 1, end}, {{0, 20 * second, {1}}}, 20 * second);
  expect_finalized({at(0), 1, at(22), at(22), 2, at(25), end}, {{0, 20 * second, {1}}},
                   20 * second);
}

TEST(Finalize, APauseIsTheQuietestPlaceThatIsLateEnough) {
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
    const std::int64_t length = 1 + below(30 * second);
    Ids generated(below(9));
    for (std::int32_t& token : generated) token = below(2) == 0 ? below(110) : at(0) + below(1501);
    const Finalized finalized = finalize(generated, rules, length, second);
    ASSERT_GE(finalized.advance, std::min(second, length));
    ASSERT_LE(finalized.advance, length);
    std::int64_t time = 0;
    for (const Phrase& phrase : finalized.phrases) {
      ASSERT_TRUE(time <= phrase.start && phrase.start < phrase.end);
      time = phrase.end;
    }
    ASSERT_LE(time, finalized.advance);
  }
}

}  // namespace
}  // namespace tenslet::models
