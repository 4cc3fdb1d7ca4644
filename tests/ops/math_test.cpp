// The C++ forms of math.hpp, activations.hpp and losses.hpp, their refusals, and what they cost.
#include "ops/support.hpp"

namespace {

TEST(MathNames, LeaveTheStandardOnesUsable) {
  using namespace tenslet;
  EXPECT_EQ(log2(8.0) + tan(0.0) + atan2(0, 1) + std::lerp(0.0, 2.0, 0.5), 4);
  EXPECT_EQ(stddev(tensor(std::vector{1.0F, 3.0F, 5.0F}, {}, "cpu")).item(), 2);
}

}  // namespace

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Math);

TEST_P(Math, AnEnumeratorIsItsNumber) {
  enum : std::uint8_t { three = 3 };
  EXPECT_EQ(floats(full({2}, three) * three), (Floats{9, 9}));
}

TEST_P(Math, OptionsAndResultsAreStructs) {
  const Tensor x = tensor<float>({1, 3, 5, 11}, Shape{2, 2});
  const auto [variance, centre] = var_mean(x, -1, {.correction = 0, .keepdims = true});
  EXPECT_EQ(variance.shape(), (Shape{2, 1}));
  EXPECT_EQ(floats(variance), (Floats{1, 9}));
  EXPECT_EQ(floats(centre), (Floats{2, 8}));
  EXPECT_EQ(floats(einsum("ij,kj", {x, x})), (Floats{10, 38, 38, 146}));
  EXPECT_EQ(floats(tensordot(x, x, {1}, {1})), (Floats{10, 38, 38, 146}));
  EXPECT_EQ(floats(addmm(full({}, NAN), x, x.T(), {.beta = 0, .alpha = 2})),
            (Floats{20, 76, 76, 292}));
}

TEST_P(Math, Refusals) {
  const Tensor x = empty({2, 3});
  EXPECT_REFUSED(var(empty({3}, int32)), "var: x must be float32");
  EXPECT_REFUSED(stddev(x, 2), "std: axis 2 is out of range");
  EXPECT_REFUSED(vector_norm(empty({0}), -1), "vector_norm: order -1 needs an element");
  EXPECT_REFUSED(cdist(x, x.T()), "cdist: expected points");
  EXPECT_REFUSED(bmm(x, x.T()), "bmm: expected a [batch, m, k] and b [batch, k, n]");
  EXPECT_REFUSED(addmm(x, x, x.T()), "addmm: x [2, 3] does not broadcast to the product's [2, 2]");
  EXPECT_REFUSED(tensordot(x, x, 1), "tensordot: axis 1 of [2, 3] and axis 0 of [2, 3]");
  EXPECT_REFUSED(glu(x), "glu: axis 1 is halved");
  EXPECT_REFUSED(prelu(x, empty({2})), "prelu: x [2, 3] needs a weight [1] or [3]");
  EXPECT_REFUSED(hardtanh(x, 1, 0), "hardtanh: min_val must not be above max_val");
  EXPECT_REFUSED(stft(x, 8), "stft: reflecting the ends needs more than 4 samples");
  EXPECT_ERROR(UnsupportedError, stft(x, 1 << 20), "stft: n_fft may be at most 8192");
}

TEST_P(Math, EinsumRefusals) {
  const Tensor x = empty({2, 3});
  EXPECT_REFUSED(einsum("ij,jk", {x}), "'ij,jk' is for 2 operands, but got 1");
  EXPECT_REFUSED(einsum("i", {x}), "'i' does not fit the axes of [2, 3]");
  EXPECT_REFUSED(einsum("i1", {x}), "subscripts are letters");
  EXPECT_REFUSED(einsum("......", {x}), "at most one '...'");
  EXPECT_REFUSED(einsum("ii", {x}), "'i' takes a diagonal of [2, 3]");
  EXPECT_REFUSED(einsum("ij,jk", {x, x}), "'j' has the size 3, but then 2");
  EXPECT_REFUSED(einsum("ij->ii", {x}), "the output's 'i' must appear there once");
  EXPECT_REFUSED(einsum("ij->k", {x}), "the output's 'k'");
  EXPECT_REFUSED(einsum("ij,kj", {x, empty({2, 3}, float16)}), "einsum: operands must have one");
}

TEST_P(Math, LossRefusals) {
  const Tensor logits = empty({2, 3, 4, 4});
  const Tensor labels = empty({2, 4, 4}, int32);
  EXPECT_REFUSED(cross_entropy(logits, labels), "give axis=1");
  EXPECT_REFUSED(nll_loss(logits, labels), "give axis=1");
  EXPECT_REFUSED(cross_entropy(logits, logits), "do not tell where the classes are");
  EXPECT_REFUSED(cross_entropy(logits, labels, {.weight = empty({4}), .axis = 1}),
                 "the 3 classes along axis 1");
  EXPECT_REFUSED(cross_entropy(logits, labels, {.label_smoothing = 2}), "must be in [0, 1]");
  EXPECT_REFUSED(l1_loss(logits, logits, Reduction::batchmean), "l1_loss: the reduction must be");
  EXPECT_REFUSED(l1_loss(empty({3, 1}), empty({3})), "must have one shape");
  EXPECT_REFUSED(binary_cross_entropy(empty({3}), empty({3}), {.weight = empty({2, 3})}),
                 "weight [2, 3] does not broadcast to x [3]");
}

}  // namespace
}  // namespace tenslet
