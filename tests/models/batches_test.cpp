#include "tasks/batches.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <set>

namespace tenslet::models {
namespace {

TEST(Batches, PlaceEverySequenceOnceWithinTheBudget) {
  std::mt19937 random(1);
  const auto up_to = [&](std::int64_t limit) {
    return 1 + static_cast<std::int64_t>(random() % limit);
  };
  for (int trial = 0; trial < 500; ++trial) {
    const std::int64_t longest = up_to(600);
    const std::int64_t budget = up_to(5000);
    std::vector<std::int64_t> lengths(up_to(200) - 1);
    for (std::int64_t& length : lengths) length = up_to(up_to(longest));

    std::vector<int> seen(lengths.size());
    for (const Batch& batch : plan_batches(lengths, budget, up_to(1000))) {
      ASSERT_TRUE(batch.places.size() == 1 || batch.rows * batch.length <= budget);
      std::vector<std::int64_t> slots(batch.rows);
      std::vector<std::int64_t> columns(batch.rows);
      for (const Batch::Place& place : batch.places) {
        ASSERT_EQ(place.slot, slots.at(place.row)++);
        ASSERT_EQ(place.column, columns.at(place.row));
        columns[place.row] += lengths.at(place.sequence);
        ++seen[place.sequence];
      }
      ASSERT_LE(std::ranges::max(slots), batch.slots);
      ASSERT_LE(std::ranges::max(columns), batch.length);
    }
    ASSERT_EQ(seen, std::vector<int>(lengths.size(), 1));
  }
}

TEST(Batches, ALongJobTakesFewShapesAndLittlePadding) {
  constexpr std::int64_t budget = 16384;
  struct Texts {
    double median;
    double spread;
    std::int64_t width;
  };
  std::mt19937 random(1);
  for (const auto& [median, spread, width] :
       {Texts{30, 0.1, 384}, {30, 0.8, 384}, {130, 0.05, 768}, {130, 0.5, 768}}) {
    std::lognormal_distribution draw(std::log(median), spread);
    std::set<std::array<std::int64_t, 3>> shapes;
    std::int64_t tokens = 0;
    std::int64_t padded = 0;
    for (int chunk = 0; chunk < 50; ++chunk) {
      std::vector<std::int64_t> lengths;
      for (const std::int64_t end = tokens + 15 * budget / 2; tokens < end;) {
        tokens +=
            lengths.emplace_back(std::clamp<std::int64_t>(std::llround(draw(random)), 2, 512));
      }
      for (const Batch& batch : plan_batches(lengths, budget, width)) {
        shapes.insert({batch.rows, batch.length, batch.slots});
        padded += batch.rows * batch.length;
      }
    }
    EXPECT_LE(shapes.size(), 40U) << median << " " << spread;
    EXPECT_LT(padded, tokens * 110 / 100) << median << " " << spread;
  }
}

}  // namespace
}  // namespace tenslet::models
