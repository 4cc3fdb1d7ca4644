#include <array>
#include <set>
#include <thread>

#include "cases/reference/philox.hpp"
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Random);

using reference::philox;
using reference::Words;

float average(const Tensor& x) { return mean(x).item(); }

TEST(Philox, GivesItsKnownAnswers) {
  EXPECT_EQ(philox({}, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(philox({~0U, ~0U, ~0U, ~0U}, ~0ULL),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST_P(Random, IsPhiloxOfSeedDrawAndPosition) {
  for (const std::uint64_t seed : {0ULL, 0xfedcba9876543210ULL}) {
    manual_seed(seed);
    for (std::uint32_t draw = 0; draw < 3; ++draw) {
      Floats expected;
      for (std::uint32_t at = 0; at < 3 * 111; ++at) {
        expected.push_back(static_cast<float>(philox({at, 0, draw, 0}, seed)[0] >> 8) * 0x1p-24F);
      }
      EXPECT_EQ(floats(rand({3, 111})), expected);
    }
  }
}

// Each bound is five standard errors of the mean of 250,000 values.
TEST_P(Random, HasTheRightMoments) {
  const Tensor uniform = rand({250000}) - 0.5;
  EXPECT_NEAR(average(uniform), 0, 0.0029);
  EXPECT_NEAR(average(uniform * uniform), 1.0 / 12, 0.00075);
  const Tensor normal = randn({250001});
  EXPECT_NEAR(average(normal), 0, 0.01);
  EXPECT_NEAR(average(pow(normal, 2)), 1, 0.0142);
  EXPECT_NEAR(average(pow(normal, 3)), 0, 0.039);
  EXPECT_NEAR(average(pow(normal, 4)), 3, 0.098);
  EXPECT_NEAR(average(normal.slice(0, 1) * normal.slice(0, 0, -1)), 0, 0.01);
  EXPECT_NEAR(average(normal * randn({250001})), 0, 0.01);
}

TEST_P(Random, HalvesStayBelowOne) {
  EXPECT_EQ(max(rand({100000}, float16)).item(), 1 - 0x1p-11F);
  EXPECT_EQ(max(rand({100000}, bfloat16)).item(), 1 - 0x1p-8F);
}

TEST_P(Random, AFailedCallUsesNoDraw) {
  const Floats expected = floats(rand({4}));
  manual_seed(0);
  EXPECT_THROW(rand({-1}), ArgumentError);
  EXPECT_EQ(floats(rand({4})), expected);
}

TEST_P(Random, ReplaysDrawAsEagerCallsDo) {
  const auto step = [] {
    const Tensor first = rand({4, 6});
    // A draw that is never used still counts.
    randn({3});
    return maximum(first.T(), rand({6, 4}));
  };
  const auto run = [](const auto& function) {
    manual_seed(7);
    return std::vector{floats(function()), floats(rand({2})), floats(function())};
  };
  const auto expected = run(step);
  EXPECT_NE(expected.front(), expected.back());
  const auto compiled = compile(step);
  EXPECT_EQ(run(compiled), expected);
  EXPECT_EQ(run(compiled), expected);
}

TEST_P(Random, SeedingInsideATraceIsRefused) {
  EXPECT_ERROR(UnsupportedError, compile([] { manual_seed(1); })(), "manual_seed");
}

TEST_P(Random, ThreadsNeverDrawTheSameNumbers) {
  constexpr std::size_t draws = 2000;
  const auto compiled = compile([] { return rand({4}); });
  std::array<std::vector<Floats>, 4> drawn;
  {
    std::vector<std::jthread> threads;
    threads.reserve(drawn.size());
    for (std::vector<Floats>& own : drawn) {
      threads.emplace_back([&] {
        const StreamScope scope{Stream()};
        while (own.size() < draws) own.push_back(floats(own.size() % 4 ? compiled() : rand({4})));
      });
    }
  }
  std::set<Floats> distinct;
  for (const std::vector<Floats>& own : drawn) distinct.insert(own.begin(), own.end());
  EXPECT_EQ(distinct.size(), drawn.size() * draws);
}

}  // namespace
}  // namespace tenslet
