#include "tasks/batches.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace tenslet::models {
namespace {

TEST(Batches, CoverEveryTextOnceWithinTheBudget) {
  std::mt19937 random(1);
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t max_length = 1 + below(600);
    const std::int64_t budget = 1 + below(5000);
    std::vector<std::int64_t> lengths(below(200));
    for (std::int64_t& length : lengths) length = below(max_length + 1);

    std::vector<int> seen(lengths.size());
    for (const Batch& batch : plan_batches(lengths, max_length, budget)) {
      ASSERT_TRUE(batch.rows == 1 || batch.rows * batch.length <= budget);
      ASSERT_LE(batch.length, max_length);
      ASSERT_LE(std::ssize(batch.texts), batch.rows);
      ASSERT_GT(2 * std::ssize(batch.texts), batch.rows);
      for (const std::int64_t text : batch.texts) {
        ASSERT_LE(lengths[text], batch.length);
        ++seen[text];
      }
    }
    ASSERT_EQ(seen, std::vector<int>(lengths.size(), 1));
  }
}

TEST(Batches, ManyTextsTakeFewShapesAndLittlePadding) {
  std::vector<std::int64_t> lengths(20'000);
  std::int64_t tokens = 0;
  for (std::int64_t at = 0; at < std::ssize(lengths); ++at) tokens += lengths[at] = 1 + at % 256;

  std::set<std::pair<std::int64_t, std::int64_t>> shapes;
  std::int64_t padded = 0;
  for (const Batch& batch : plan_batches(lengths, 256, 8192)) {
    shapes.emplace(batch.rows, batch.length);
    padded += batch.rows * batch.length;
  }
  EXPECT_LE(shapes.size(), 16U);
  EXPECT_LT(padded, tokens * 5 / 4);
}

}  // namespace
}  // namespace tenslet::models
