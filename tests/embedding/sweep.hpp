// Makes each point of a training step fail in turn.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "embedding/trainer.hpp"

namespace tenslet::testing {

struct Fault {
  /// Makes the call that comes after `skipped` others fail.
  std::function<void(int skipped)> arm;
  /// Calls the failure off, and tells whether it had come.
  std::function<bool()> disarm;
  /// Whether the step that follows gives the bits of one that was never disturbed.
  bool is_undone = true;
  /// A count of what is held beneath the library.
  std::function<std::int64_t()> holdings = [] { return 0; };
  /// A quick run takes only every so many points.
  int stride = 1;
};

/// A step may get round a failure. If not, it throws `Thrown`. Either way the next step works, and
/// nothing is left behind.
template <class Thrown>
void sweep(Regime regime, const Fault& fault) {
  const Bytes expected = Trainer({regime.is_compiled, regime.earlier_steps + 1}).state();
  const std::int64_t bytes = settled_bytes();
  const std::int64_t holdings = fault.holdings();
  int points = 0;
  int errors = 0;
  for (bool has_come = true; has_come; ++points) {
    const int skipped = points * (is_thorough() ? 1 : fault.stride);
    SCOPED_TRACE("after " + std::to_string(skipped) + " calls");
    {
      Trainer trainer(regime);
      release_cached_memory();
      bool has_thrown = false;
      fault.arm(skipped);
      try {
        trainer.step();
      } catch (const Thrown&) {
        has_thrown = true;
      } catch (...) {
        fault.disarm();
        throw;
      }
      has_come = fault.disarm();
      errors += has_thrown ? 1 : 0;
      if (has_thrown) trainer.step();
      ASSERT_TRUE(!fault.is_undone || trainer.state() == expected);
    }
    ASSERT_EQ(settled_bytes(), bytes);
    ASSERT_EQ(fault.holdings(), holdings);
  }
  ::testing::Test::RecordProperty("points", points - 1);
  ::testing::Test::RecordProperty("errors", errors);
  EXPECT_GT(errors, 0);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class.
#define TEST_IN_EACH_REGIME(Suite)                                \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(regimes), \
                           [](const auto& test) { return to_string(test.param); })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tenslet::testing
