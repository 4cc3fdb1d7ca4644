// The cap on a device's memory, and running into it.
#include "embedding/squeeze.hpp"
#include "embedding/trainer.hpp"
#include "ops/support.hpp"

namespace tenslet::testing {
namespace {

TEST_ON_EACH_DEVICE(Memory);

template <class Action>
bool fits_in(std::int64_t room, const Action& action) {
  const Squeeze squeeze(room);
  try {
    action();
  } catch (const OutOfMemoryError&) {
    return false;
  }
  EXPECT_LE(reserved_bytes(), memory_limit());
  return true;
}

TEST_P(Memory, WhatIsCachedCanBeReleased) {
  const std::int64_t before = settled_bytes();
  const std::int64_t reserved = reserved_bytes();
  zeros({10 * mebibyte}, uint8);
  EXPECT_GE(reserved_bytes(), reserved + 10 * mebibyte);
  EXPECT_EQ(settled_bytes(), before);
}

TEST_P(Memory, TheCapHoldsAndTheCacheMakesWay) {
  EXPECT_EQ(memory_limit(), std::nullopt);
  EXPECT_REFUSED(set_memory_limit(-1), "zero or more");
  const Squeeze squeeze(9 * mebibyte);
  {
    const StreamScope scope{Stream()};
    empty({8 * mebibyte}, uint8);
  }
  const Tensor held = empty({9 * mebibyte}, uint8);
  EXPECT_EQ(reserved_bytes(), memory_limit());
  EXPECT_ERROR(OutOfMemoryError, empty({2 * mebibyte}, uint8), "set_memory_limit");
}

TEST_P(Memory, ALowerCapReleasesWhatIsCachedAndKeepsTensors) {
  const Tensor kept = tensor<float>({1, 2});
  const std::int64_t before = settled_bytes();
  empty({8 * mebibyte}, uint8);
  set_memory_limit(0);
  EXPECT_EQ(stats().bytes_in_use + reserved_bytes(), before);
  EXPECT_EQ(floats(kept), (Floats{1, 2}));
  set_memory_limit(std::nullopt);
}

TEST_P(Memory, AStepThatRunsOutCanBeTakenAgain) {
  const std::int64_t stride = is_thorough() ? least_bytes : 13 * least_bytes;
  for (const Regime regime : regimes) {
    SCOPED_TRACE(to_string(regime));
    const Bytes expected = Trainer({regime.is_compiled, regime.earlier_steps + 1}).state();
    const std::int64_t before = settled_bytes();
    std::int64_t room = 0;
    for (bool has_fitted = false; !has_fitted; room += stride) {
      {
        Trainer trainer(regime);
        has_fitted = fits_in(room, [&] { trainer.step(); });
        if (!has_fitted) trainer.step();
        ASSERT_TRUE(!has_values() || trainer.state() == expected) << "with room for " << room;
      }
      ASSERT_EQ(settled_bytes(), before) << "with room for " << room;
    }
    EXPECT_GT(room, stride);
  }
}

/// A whole step needs most in its backward pass, so the test above never gets this far.
TEST_P(Memory, AnOptimizerThatRunsOutHasChangedNothing) {
  if (!has_values()) GTEST_SKIP() << no_values;
  const Trainer trainer({.earlier_steps = 1});
  const Bytes before = trainer.state();
  std::int64_t room = 0;
  for (; !fits_in(room, [&] { trainer.optimizer().step(); }); room += least_bytes) {
    ASSERT_TRUE(trainer.state() == before) << "with room for " << room;
  }
  EXPECT_GT(room, 0);
  EXPECT_TRUE(trainer.state() != before);
}

}  // namespace
}  // namespace tenslet::testing
