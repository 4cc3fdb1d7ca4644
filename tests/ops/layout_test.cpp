// How results lie in memory, and how many kernels make them.
#include "ops/support.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Layouts);
TEST_ON_EACH_DEVICE(UnusualShapes);

Tensor channels_last() { return randn({2, 4, 5, 3}).permute({0, 3, 1, 2}); }

template <class Work>
std::int64_t launches_of(const Work& work) {
  const std::int64_t before = stats().launches;
  work();
  return stats().launches - before;
}

TEST_P(Layouts, ResultsInheritTheOrderOfAxes) {
  const Tensor x = channels_last();
  const Strides expected{60, 1, 15, 3};
  EXPECT_EQ(relu(x).strides(), expected);
  EXPECT_EQ((ones({3, 1, 1}) + x).strides(), expected);
  EXPECT_EQ((x > 0).strides(), expected);
  EXPECT_EQ(softmax(x, 1).strides(), expected);
  EXPECT_EQ(concat({x, x}, 1).strides(), (Strides{120, 1, 30, 6}));
  EXPECT_EQ(sum(x, 0).strides(), (Strides{1, 15, 3}));
}

TEST_P(Layouts, TheFirstOperandDecides) {
  const Tensor x = channels_last();
  EXPECT_EQ((x + x.contiguous()).strides(), x.strides());
  EXPECT_TRUE((x.contiguous() + x).is_contiguous());
}

TEST_P(Layouts, GapsAndBroadcastsAreNotInherited) {
  EXPECT_EQ(exp(zeros({6, 8}).slice(1, 0, 8, 2).T()).strides(), (Strides{1, 4}));
  EXPECT_TRUE((zeros({3, 1}) + zeros({4})).is_contiguous());
  EXPECT_TRUE(exp(zeros({3}).expand({2, 3})).is_contiguous());
}

TEST_P(Layouts, LongRowsArePaddedWhereTheDeviceWantsIt) {
  const bool pads = row_alignment(default_device()) > 1;
  const auto product = [](std::int64_t n) {
    return linear(zeros({2, 3, 8}, bfloat16), zeros({n, 8}, bfloat16));
  };
  const Tensor odd = product(257);
  const Strides expected = pads ? Strides{960, 320, 1} : Strides{771, 257, 1};
  EXPECT_EQ(odd.strides(), expected);
  EXPECT_EQ(gelu(odd).strides(), expected);
  EXPECT_EQ(softmax(odd).strides(), expected);
  EXPECT_EQ(layer_norm(odd).strides(), expected);
  EXPECT_TRUE(product(255).is_contiguous());
  EXPECT_TRUE(product(320).is_contiguous());
}

TEST_P(Layouts, ALinearLayerIsOneLaunch) {
  const Tensor x = zeros({2, 3, 8});
  const Tensor weight = zeros({4, 8});
  const Tensor bias = zeros({4});
  EXPECT_EQ(launches_of([&] { linear(x, weight, bias); }), 1);
}

TEST_P(Layouts, MergingHeadsIsAView) {
  const Tensor q = zeros({2, 3, 5, 8});
  const Tensor heads = attention(q, q, q);
  EXPECT_EQ(heads.strides(), (Strides{120, 8, 24, 1}));
  EXPECT_EQ(launches_of([&] { heads.transpose(1, 2).reshape({2, 5, 24}); }), 0);
}

TEST_P(Layouts, ANewNumberBuildsNoKernel) {
  const Tensor x = zeros({7});
  clamp(x * 3, 1, 2);
  const std::int64_t before = stats().compiles;
  clamp(x * 4.75, 0.125, 9);
  EXPECT_EQ(stats().compiles, before);
}

TEST_P(UnusualShapes, APermutedViewGivesWhatItsCopyDoes) {
  const Tensor x = channels_last();
  const Tensor copy = x.contiguous();
  const Tensor scale = randn({3, 1, 5});
  EXPECT_TRUE(is_close(x * scale, copy * scale, 0));
  EXPECT_TRUE(is_close(sum(x, 2), sum(copy, 2)));
  EXPECT_TRUE(is_close(mean(x, {0, 3}, true), mean(copy, {0, 3}, true)));
  EXPECT_EQ(ints(argmax(x, {3, 1})), ints(argmax(copy, {1, 3})));
  EXPECT_TRUE(is_close(x *= scale, copy *= scale, 0));
}

TEST_P(UnusualShapes, GemmWritesIntoABatchThatCannotFold) {
  const Tensor a = randn({2, 3, 4});
  const Tensor b = randn({4, 5});
  const Tensor c = ones({3, 2, 5}).transpose(0, 1);
  gemm(a, b, c, 2, 3);
  EXPECT_TRUE(is_close(c, 2 * matmul(a, b) + 3));
}

TEST_P(UnusualShapes, NothingToSumOver) {
  const Tensor a = empty({2, 0});
  EXPECT_EQ(floats(matmul(a, a.T())), Floats(4, 0));
  EXPECT_EQ(floats(linear(a, a, tensor<float>({1, 2}))), (Floats{1, 2, 1, 2}));
  const Tensor c = full({2, 2}, 3);
  gemm(a, a.T(), c, 5, 2);
  EXPECT_EQ(floats(c), Floats(4, 6));
  gemm(a, a.T(), c *= NAN);
  EXPECT_EQ(floats(c), Floats(4, 0));
}

TEST_P(UnusualShapes, AttentionWithoutKeysOrDimensions) {
  const Tensor none = empty({1, 1, 0, 2});
  EXPECT_EQ(floats(attention(ones({1, 1, 3, 2}), none, none)), Floats(6, 0));
  const Tensor flat = empty({1, 1, 2, 0});
  EXPECT_EQ(floats(attention(flat, flat, tensor<float>({1, 3}, Shape{1, 1, 2, 1}))), Floats(2, 2));
}

TEST_P(UnusualShapes, IndexingAtTheLowestAndHighestRanks) {
  const Tensor table = arange(6).reshape({3, 2});
  EXPECT_EQ(ints(embedding(full({}, 2, int32), table)), (Ints{4, 5}));
  const Tensor ids = tensor<int>({2, 0}, Shape{2, 1, 1, 1, 1, 1, 1, 1, 1});
  EXPECT_EQ(ints(embedding(ids, table)), (Ints{4, 5, 0, 1}));
  const Tensor x = table.reshape({3, 2, 1, 1, 1, 1, 1, 1, 1, 1});
  EXPECT_EQ(ints(gather(x, 0, ids.unsqueeze(0))), (Ints{4, 1}));
}

}  // namespace
}  // namespace tenslet
