// What neither the case table nor PyTorch's samples show of sorting, scans, searches and draws.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "ops/support.hpp"

namespace tenslet {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

TEST_ON_EACH_DEVICE(Sorting);

TEST_P(Sorting, NanIsGreatestAndTiesKeepTheirOrder) {
  const Tensor x = tensor<float>({0, not_a_number, -0.F, 2, -not_a_number, 2, -1});
  EXPECT_EQ(ints(argsort(x)), (Ints{6, 0, 2, 3, 5, 1, 4}));
  EXPECT_EQ(ints(argsort(x, 0, true)), (Ints{1, 4, 3, 5, 0, 2, 6}));
  EXPECT_EQ(median(x, 0).indices.item<int>(), 1);
  EXPECT_EQ(ints(searchsorted(sort(x).values, x)), (Ints{1, 5, 1, 3, 5, 3, 0}));
  EXPECT_EQ(ints(searchsorted(sort(x).values, x, {.right = true})), (Ints{3, 7, 3, 5, 7, 5, 1}));
}

TEST_P(Sorting, IntegerScansAreExact) {
  using Longs = std::vector<std::int64_t>;
  constexpr std::int64_t big = (std::int64_t{1} << 60) + 1;
  const Tensor x = tensor<std::int64_t>({big, 2, -17});
  EXPECT_EQ(cumsum(x, 0).to_vector<std::int64_t>(), (Longs{big, big + 2, big - 15}));
  // The last product wraps.
  EXPECT_EQ(cumprod(x, 0).to_vector<std::int64_t>(), (Longs{big, 2 * big, -2 * big - 32}));
}

TEST_P(Sorting, ManyValuesTakeTheBinarySearch) {
  constexpr int length = 1001;
  const Tensor sequence = floor_divide(arange(length), 2);
  const Tensor values = arange(40'000) % 600 - 50;
  EXPECT_EQ(ints(searchsorted(sequence, values)), ints(clamp(2 * values, 0, length)));
  EXPECT_EQ(ints(bucketize(values, sequence, true)), ints(clamp(2 * values + 2, 0, length)));
}

TEST_P(Sorting, UniqueGivesInverseAndCounts) {
  const Tensor x = tensor<int>({3, 1, 3, 3, 7, 1}, Shape{2, 3});
  const auto [values, inverse, counts] = unique(x, {.return_inverse = true, .return_counts = true});
  EXPECT_EQ(ints(values), (Ints{1, 3, 7}));
  EXPECT_EQ(ints(inverse.value_or(Tensor())), (Ints{1, 0, 1, 1, 2, 0}));
  EXPECT_EQ(ints(counts.value_or(Tensor())), (Ints{2, 3, 1}));
  EXPECT_EQ(ints(nonzero(x == 3)), (Ints{0, 0, 0, 2, 1, 0}));
}

TEST_P(Sorting, DrawsFollowTheWeights) {
  constexpr int count = 8000;
  const Tensor weights = tensor<float>({0, 1e30F, 0, 3e30F, 4e30F, 0});
  const auto shares = [](const Tensor& drawn) {
    return mean(drawn.reshape({-1, 1}) == arange(6), 0);
  };
  const Tensor expected = weights / 8e30;
  const Tensor again = shares(multinomial(weights, count, true));
  const Tensor once = multinomial(weights.expand({count, 6}), 3);
  // Four standard deviations.
  EXPECT_TRUE(is_close(again, expected, 0.023F));
  EXPECT_TRUE(is_close(shares(once.select(1, 0)), expected, 0.023F));
  EXPECT_EQ(ints(again > 0), ints(weights > 0));
  EXPECT_TRUE(all(sort(once).values == tensor<int>({1, 3, 4})).item<bool>());
}

TEST_P(Sorting, CompiledDrawsRepeatEagerOnes) {
  const auto draw = [](const Tensor& weights) {
    return concat({multinomial(weights, 20), multinomial(weights, 20, true), randperm(20)});
  };
  const Tensor weights = arange(1, 51, 1, float32);
  const std::vector eager{ints(draw(weights)), ints(draw(weights))};
  EXPECT_NE(eager[0], eager[1]);
  manual_seed(0);
  const auto compiled = compile(draw);
  for (const Ints& expected : eager) EXPECT_EQ(ints(compiled(weights)), expected);
}

TEST_P(Sorting, APermutationIsTheSameOnEveryDevice) {
  Ints drawn = ints(randperm(300));
  manual_seed(0);
  EXPECT_EQ(drawn, ints(randperm(300, int64, Device("cpu"))));
  EXPECT_FALSE(std::ranges::is_sorted(drawn));
  std::ranges::sort(drawn);
  EXPECT_EQ(drawn, ints(arange(300)));
}

TEST_P(Sorting, WeightsThatAreNoDistributionAreAnError) {
  for (const float bad : {-1.F, 0.F, not_a_number, std::numeric_limits<float>::infinity()}) {
    const Tensor weights = tensor<float>({1, 2, bad, bad == 0 ? 0.F : 1.F}, Shape{2, 2});
    EXPECT_REFUSED(ints(multinomial(weights, 1)), "multinomial: each row of weights must");
  }
  EXPECT_REFUSED(floats(quantile(ones({3}), tensor<float>({0.5, 1.01F}))), "quantile: q must");
}

TEST(SortingErrors, NameTheOperation) {
  use_device_or_skip("cpu");
  const Tensor x = ones({2, 3});
  EXPECT_REFUSED(topk(x, 4), "topk: k must be in [0, 3]");
  EXPECT_REFUSED(kthvalue(x, 0), "kthvalue: k must be in [1, 3]");
  EXPECT_REFUSED(sort(x, 2), "sort: ");
  EXPECT_REFUSED(median(ones({2, 0}), 1), "median: there is nothing");
  EXPECT_REFUSED(cumsum(x.to(int8), 0), "cumsum: int8");
  EXPECT_REFUSED(searchsorted(x, ones({3, 3})), "searchsorted: the values must have the leading");
  EXPECT_REFUSED(multinomial(x, 4), "multinomial: without replacement");
  EXPECT_ERROR(UnsupportedError, sort(ones({1}).expand({std::int64_t{1} << 31})), "sort: int32");
  EXPECT_ERROR(UnsupportedError, compile([](const Tensor& y) { return nonzero(y); })(x),
               "nonzero: ");
  EXPECT_ERROR(UnsupportedError, compile([](const Tensor& y) { return unique(y).values; })(x),
               "unique: ");
}

}  // namespace
}  // namespace tenslet
