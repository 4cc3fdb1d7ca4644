#include "pictures/pixel_budget.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace tenslet::testing {
namespace {

using media::PixelBudget;

TEST(PixelBudget, ThreadsNeverHoldMoreThanItHasAndAllGetTheirTurn) {
  constexpr std::int64_t total = 10;
  PixelBudget budget(total);
  std::atomic<std::int64_t> held = 0;
  std::vector<std::jthread> threads;
  for (const std::int64_t pixels : {1, 1, 4, 6, 7, 10, 99}) {
    threads.emplace_back([&, pixels] {
      for (int turn = 0; turn < 50; ++turn) {
        const PixelBudget::Reservation reservation(budget, pixels);
        EXPECT_LE(held += std::min(pixels, total), total);
        std::this_thread::yield();
        held -= std::min(pixels, total);
      }
    });
  }
}

TEST(PixelBudget, WhatFitsIsHeldAtOnce) {
  PixelBudget budget(10);
  const PixelBudget::Reservation first(budget, 4);
  const PixelBudget::Reservation second(budget, 6);
  EXPECT_EQ(first.pixels() + second.pixels(), 10);
}

}  // namespace
}  // namespace tenslet::testing
