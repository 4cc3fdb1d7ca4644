#include <algorithm>
#include <numeric>

#include <tenslet/warm_up.hpp>

#include "core/support.hpp"

namespace tenslet::testing {
namespace {

TEST(WarmUp, VisitsEachSizeOnce) {
  for (const std::int64_t count : {1, 2, 3, 12, 100}) {
    std::vector<std::int64_t> seen;
    warm_up(-1, count - 2, [&](std::int64_t size) { seen.push_back(size); });
    std::ranges::sort(seen);
    std::vector<std::int64_t> all(count);
    std::iota(all.begin(), all.end(), -1);
    EXPECT_EQ(seen, all);
  }
}

TEST(WarmUp, LeavesTrainingAndRandomnessAsTheyWere) {
  const auto train = [](bool warms) {
    manual_seed(3);
    const nn::Linear layer({.in = 4, .out = 4}, {.device = cpu});
    const optim::Adam optimizer(layer.parameters());
    const auto learn = compile([&](const Tensor& x) { sum(dropout(layer(x), 0.5)).backward(); });
    const auto step = [&](std::int64_t rows) {
      learn(randn({rows, 4}, float32, cpu));
      optimizer.step();
      optimizer.zero_grad();
    };
    if (warms) warm_up(1, 9, step);
    for (const std::int64_t rows : {3, 7, 3}) step(rows);
    return values(layer.parameters().front());
  };
  EXPECT_EQ(train(true), train(false));
}

TEST(WarmUp, RefusesWhatATraceDoesAndRecovers) {
  const auto nothing = [](std::int64_t) {};
  const auto reads = compile([](const Tensor& x) { x.item(); });
  EXPECT_FAILS(warm_up(2, 1, nothing), ArgumentError, "but got 2 to 1");
  EXPECT_FAILS(warm_up(INT64_MIN, INT64_MAX, nothing), ArgumentError, "1 to 1000000 sizes");
  EXPECT_FAILS(warm_up(1, 1, [&](std::int64_t) { warm_up(1, 1, nothing); }), UnsupportedError,
               "another warm-up");
  EXPECT_FAILS(warm_up(1, 1, [&](std::int64_t) { reads(ones({}, float32, cpu)); }),
               UnsupportedError, "on the host");
  EXPECT_EQ(values(ones({2}, float32, cpu)), Floats(2, 1));
}

}  // namespace
}  // namespace tenslet::testing
