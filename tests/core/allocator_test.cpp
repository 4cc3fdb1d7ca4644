#include <random>

#include "core/lazy_backend.hpp"
#include "core/support.hpp"

namespace tenslet::testing {
namespace {

constexpr std::int64_t mebibyte = 1 << 20;

class Allocator : public ::testing::Test {
 protected:
  Tensor bytes(std::int64_t count) const { return empty({count}, uint8, lazy.device); }

  LazyDevice& lazy = LazyDevice::make();
};

TEST_F(Allocator, ReusesMemoryAndCountsIt) {
  for (int round = 0; round < 100; ++round) {
    const Tensor first = bytes(3 * mebibyte);
    const Tensor second = bytes(1000);
    EXPECT_EQ(stats(lazy.device).bytes_in_use, 3 * mebibyte + 1024);
  }
  EXPECT_EQ(lazy.allocations, 2);
  EXPECT_EQ(stats(lazy.device).bytes_in_use, 0);
  EXPECT_EQ(stats(lazy.device).peak_bytes, 3 * mebibyte + 1024);
  reset_peak_bytes(lazy.device);
  EXPECT_EQ(stats(lazy.device).peak_bytes, 0);
}

TEST_F(Allocator, StaysFlatOverGrowingSizes) {
  for (std::int64_t size = mebibyte; size < 300 * mebibyte; size += 100'003) {
    const Tensor first = bytes(size);
    const Tensor second = bytes(size / 3);
    ASSERT_LE(lazy.allocated_bytes, 3 * stats(lazy.device).peak_bytes + 40 * mebibyte);
  }
  EXPECT_LT(lazy.allocations, 100);
}

TEST_F(Allocator, NeverHandsOutLiveBytesAndJoinsWhatIsFreed) {
  std::mt19937 random(2);
  std::vector<Tensor> live(40);
  std::vector<int> stamps(live.size());
  for (int round = 0; round < 1500; ++round) {
    const std::size_t slot = random() % live.size();
    if (live[slot].defined()) {
      ASSERT_EQ(min(live[slot]).item<int>(), stamps[slot]);
      ASSERT_EQ(max(live[slot]).item<int>(), stamps[slot]);
    }
    const auto size = 1 + static_cast<std::int64_t>(random() % (1U << (random() % 20)));
    live[slot] = full({size}, stamps[slot] = round, int32, lazy.device);
  }
  live.clear();
  release_cached_memory(lazy.device);
  EXPECT_EQ(lazy.allocated_bytes, 0);
}

TEST_F(Allocator, EmptiesItsCacheBeforeGivingUp) {
  lazy.capacity = 101 * mebibyte;
  lazy.progresses = true;
  const Tensor kept = floats({1, 2}, lazy.device);
  {
    const StreamScope scope{Stream(lazy.device)};
    bytes(60 * mebibyte);
  }
  const Tensor all_the_rest = bytes(99 * mebibyte);
  EXPECT_FAILS(bytes(5 * mebibyte), OutOfMemoryError,
               "could not allocate 5.0 MiB, with 99.0 MiB in use");
  EXPECT_EQ(values(kept + 1), (Floats{2, 3}));
}

}  // namespace
}  // namespace tenslet::testing
