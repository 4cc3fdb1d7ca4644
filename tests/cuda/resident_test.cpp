// Which plans become a resident kernel, on each card.
#include <cstdlib>

#include "cuda/card.hpp"
#include "ops/decoder.hpp"

namespace tenslet {
namespace {

using Resident = CardTest;

bool has_resident_kernels() {
  const char* architecture = std::getenv("TENSLET_FAKE_ARCH");
  return architecture == nullptr || std::atoi(architecture) >= 80;
}

TEST_F(Resident, TakesAWholeStepButItsEmbedding) {
  if (!has_resident_kernels()) GTEST_SKIP() << "it needs sm_80";
  const auto step = compile(Decoder({.width = 64, .hidden = 96, .layers = 2}, default_device()));
  const Tensor zero = zeros({1}, int32);
  // The trace makes the page table of a cache that has none.
  step(zero, zero);
  finish();
  step(zero, zero);
  std::vector<std::string> names;
  for (const fake_cuda::KernelRun& kernel : finish().kernels) names.push_back(kernel.name);
  EXPECT_EQ(names, (std::vector<std::string>{"gather", "resident_clear", "resident"}));
}

TEST_F(Resident, HalvesAStretchThatOutgrowsAKernelsParameters) {
  if (!has_resident_kernels()) GTEST_SKIP() << "it needs sm_80";
  const Tensor weight = empty({64, 64}, float16);
  const auto chain = compile([&](Tensor x) {
    for (int at = 0; at < 700; ++at) x = linear(x, weight);
    return x;
  });
  // Each half clears its scratch memory first.
  EXPECT_TRUE(chain.dump(empty({1, 64}, float16)).starts_with("4 launches"));
}

TEST_F(Resident, NeverWaitsForElementsThatNoPhaseWrites) {
  if (!has_resident_kernels()) GTEST_SKIP() << "it needs sm_80";
  const Tensor weight = empty({64, 64}, float16);
  const auto plan_writing = [&](std::int64_t columns) {
    const auto chain = [&](Tensor x) {
      for (int at = 0; at < 8; ++at) {
        const Tensor next = empty({1, 64}, float16);
        next.slice(1, 0, columns).copy_(linear(x, weight.slice(0, 0, columns)));
        x = next;
      }
      return x;
    };
    return compile(chain).dump(empty({1, 64}, float16));
  };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "resident", plan_writing(64));
  EXPECT_PRED_FORMAT2(testing::IsNotSubstring, "resident", plan_writing(56));
}

}  // namespace
}  // namespace tenslet
