// Makes memory run out at each point of a call in turn, in each of the ways that it can.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <new>
#include <optional>
#include <string>

#include "embedding/host_supply.hpp"
#include "embedding/squeeze.hpp"
#include "embedding/trainer.hpp"

namespace tenslet::testing {

/// The host refuses one allocation, or all from one on, or the device reaches its limit.
enum class Shortage : std::uint8_t { host_once, host, device };

/// Runs its argument while memory is short, and tells whether that got through.
using Attempt = std::function<bool(const std::function<void()>&)>;
using Trial = std::function<void(const Attempt&)>;

class ShortageTest : public ::testing::TestWithParam<Shortage> {
 protected:
  void SetUp() override { set_default_device("cpu"); }

  /// Any other error is a fault, and is not caught.
  static bool completes(const std::function<void()>& call) {
    try {
      call();
      return true;
    } catch (const std::bad_alloc&) {
      if (GetParam() == Shortage::device) throw;
    } catch (const OutOfMemoryError&) {
      // It is also for a large buffer on the host.
    }
    return false;
  }

  /// `trial` makes one attempt, and checks what that left. It runs once with plenty of memory, and
  /// then at about `points` points of shortage, or a hundred times as many in a thorough run.
  static int count_failures(const Trial& trial, int points) {
    std::int64_t needed = 0;
    trial([&](const auto& call) {
      needed = need_of(call);
      return true;
    });
    const std::int64_t stride =
        std::max<std::int64_t>(1, needed / points / (is_thorough() ? 100 : 1));
    int failures = 0;
    // From the end, where most of the state changes.
    for (std::int64_t room = needed - 1; room >= 0 && !HasFailure(); room -= stride) {
      SCOPED_TRACE("with " + std::to_string(room) + " of " + std::to_string(needed));
      trial([&](const auto& call) {
        const bool has_completed = completes_in(room, call);
        failures += has_completed ? 0 : 1;
        return has_completed;
      });
    }
    return failures;
  }

  /// Some of the attempts must fail, and none may leave anything on the device.
  static void sweep(const Trial& trial, int points) {
    std::optional<std::int64_t> first;
    const auto checked = [&](const Attempt& attempt) {
      trial(attempt);
      if (!first) first = settled_bytes();
      EXPECT_EQ(settled_bytes(), first);
    };
    EXPECT_GT(count_failures(checked, points), 0);
  }

 private:
  /// In allocations on the host, or in units of `least_bytes` on the device.
  static std::int64_t need_of(const std::function<void()>& call) {
    if (GetParam() != Shortage::device) return allocations_of(call);
    reset_peak_bytes();
    const std::int64_t held = stats().bytes_in_use;
    call();
    return (stats().peak_bytes - held) / least_bytes + 1;
  }

  static bool completes_in(std::int64_t room, const std::function<void()>& call) {
    if (GetParam() == Shortage::device) {
      const Squeeze squeeze(room * least_bytes);
      return completes(call);
    }
    objects.arm(static_cast<int>(room), GetParam() == Shortage::host ? INT_MAX : 1);
    try {
      const bool has_completed = completes(call);
      objects.disarm();
      return has_completed;
    } catch (...) {
      objects.disarm();
      throw;
    }
  }
};

inline std::string name_of(const ::testing::TestParamInfo<Shortage>& test) {
  if (test.param == Shortage::device) return "device";
  return test.param == Shortage::host ? "host" : "host_once";
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class.
#define TEST_IN_EACH_SHORTAGE(Suite) \
  INSTANTIATE_TEST_SUITE_P(          \
      , Suite, ::testing::Values(Shortage::host_once, Shortage::host, Shortage::device), name_of)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace tenslet::testing
