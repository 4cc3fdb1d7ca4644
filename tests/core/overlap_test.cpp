#include "runtime/overlap.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace tenslet::runtime {
namespace {

/// The offset of each element, in elements.
std::vector<std::int64_t> offsets_of(const ir::Operand& layout) {
  std::vector<std::int64_t> offsets{0};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    std::vector<std::int64_t> longer;
    for (const std::int64_t offset : offsets) {
      for (int at = 0; at < layout.shape[axis]; ++at) {
        longer.push_back(offset + at * layout.strides[axis]);
      }
    }
    offsets = longer;
  }
  return offsets;
}

std::set<std::int64_t> bytes_of(const ir::Operand& layout, std::int64_t start) {
  const auto size = static_cast<std::int64_t>(size_of(layout.dtype));
  std::set<std::int64_t> bytes;
  for (const std::int64_t offset : offsets_of(layout)) {
    for (int byte = 0; byte < size; ++byte) bytes.insert(start + offset * size + byte);
  }
  return bytes;
}

ir::Operand random_layout(std::mt19937& random) {
  const auto below = [&](unsigned limit) { return static_cast<std::int64_t>(random() % limit); };
  ir::Operand layout{.dtype = below(2) == 0 ? float16 : uint8};
  for (std::int64_t axes = below(4); axes > 0; --axes) {
    layout.shape.push_back(below(30) == 0 ? 0 : 1 + below(4));
    layout.strides.push_back(below(16));
  }
  return layout;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    const ir::Operand a = random_layout(random);
    const ir::Operand b = random_layout(random);
    const std::int64_t distance = static_cast<int>(random() % 41) - 20;
    const std::set<std::int64_t> bytes = bytes_of(a, 0);
    const bool meet = std::ranges::any_of(bytes_of(b, distance),
                                          [&](std::int64_t byte) { return bytes.contains(byte); });
    ASSERT_EQ(overlap(a, b, distance) != Overlap::none, meet) << "round " << round;
    ASSERT_EQ(overlaps_itself(a), bytes.size() < offsets_of(a).size() * size_of(a.dtype))
        << "round " << round;
  }
}

TEST(Overlap, TellsTheSameViewFromTheSameElements) {
  const ir::Operand rows{.shape = {3, 1, 3}, .strides = {3, 7, 1}};
  EXPECT_EQ(overlap(rows, {.shape = {3, 1, 3}, .strides = {3, 0, 1}}, 0), Overlap::same);
  EXPECT_EQ(overlap(rows, {.shape = {3, 1, 3}, .strides = {1, 7, 3}}, 0), Overlap::partial);
}

TEST(Overlap, IsExactForSlicesOfLargeTensors) {
  const ir::Operand heads{.shape = {4096, 12, 70001, 64}, .strides = {70001L * 2304, 64, 2304, 1}};
  EXPECT_FALSE(overlaps_itself(heads));
  EXPECT_EQ(overlap(heads, heads, 768L * 4), Overlap::none);
  EXPECT_EQ(overlap(heads, heads, 767L * 4), Overlap::partial);

  const ir::Operand even{.shape = {1 << 20, 1 << 19}, .strides = {(1 << 20) + 1, 2}};
  EXPECT_EQ(overlap(even, even, 4), Overlap::none);
}

TEST(Overlap, GivesUpSafelyOnAContrivedLayout) {
  // Subset sum with close steps. `b` is the last element of `a`, and then one in its middle.
  ir::Operand a{.dtype = uint8};
  for (int axis = 0; axis < max_rank; ++axis) {
    a.shape.push_back(30);
    a.strides.push_back(1'000'003 + 37L * axis * axis);
  }
  const ir::Operand b{.dtype = uint8};
  EXPECT_EQ(overlap(a, b, a.extent_bytes() - 1), Overlap::partial);
  EXPECT_EQ(overlap(a, b, (a.extent_bytes() - 1) / 29 * 14), Overlap::partial);
}

}  // namespace
}  // namespace tenslet::runtime
