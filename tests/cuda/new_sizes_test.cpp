// After a warm-up, new lengths load no code and take no more memory.
#include "core/new_sizes.hpp"

#include "cuda/card.hpp"

namespace tenslet {
namespace {

using NewSizes = CardTest;

TEST_F(NewSizes, AThousandRandomLengthsLoadNoKernelInBoundedMemory) {
  constexpr std::int64_t longest = 700;
  const VaryingEncoder encoder(64, bfloat16, "cuda");
  finish();
  const std::int64_t weights = stats().bytes_in_use;
  reset_peak_bytes();
  warm_up(1, longest, std::cref(encoder));
  const fake_cuda::Activity warming = finish();
  EXPECT_TRUE(warming.kernels.empty());
  EXPECT_EQ(stats().peak_bytes, weights);
  EXPECT_GT(warming.loaded_modules, 0);
  EXPECT_LT(warming.loaded_modules, 30);
  RecordProperty("kernels", warming.loaded_modules);

  encoder(longest);
  finish();
  const std::int64_t device_bytes = fake_cuda::holdings().device_bytes;
  const auto run = [&](std::int64_t length) {
    encoder(length);
    const fake_cuda::Activity activity = finish();
    ASSERT_EQ(activity.loaded_modules, 0) << length;
    ASSERT_EQ(activity.graph_launches, 1);
  };
  // These fill the cache of plans, and the warm-up has filled that of kernels.
  run_random_lengths(200, longest, run);
  const std::int64_t heap = heap_bytes();
  const int objects = fake_cuda::holdings().objects;
  run_random_lengths(800, longest, run);
  EXPECT_LE(fake_cuda::holdings().device_bytes, 2 * device_bytes);
  EXPECT_LE(fake_cuda::holdings().objects, objects + 4);
  EXPECT_LE(heap_bytes(), heap + heap / 20);
}

}  // namespace
}  // namespace tenslet
