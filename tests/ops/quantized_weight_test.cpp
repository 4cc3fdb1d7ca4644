// Weights of 4 bits, against Q4_0's rule written out on the host, and products in float64.
#include <algorithm>
#include <limits>

#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(QuantizedWeights);

float rounded_to_half(float x) { return tensor(Floats{x}, {}, Device("cpu")).to(float16).item(); }

Floats through_q4_0(Floats weights) {
  for (auto group = weights.begin(); group != weights.end(); group += 32) {
    const float peak = *std::max_element(
        group, group + 32, [](float a, float b) { return std::abs(a) < std::abs(b); });
    const float scale = peak / -8;
    const float stored = rounded_to_half(scale);
    for (float& weight : std::span(group, 32)) {
      const volatile float scaled = scale == 0 ? 0 : weight * (1 / scale);
      weight = (std::min(std::floor(scaled + 8.5F), 15.0F) - 8) * stored;
    }
  }
  return weights;
}

/// The error may be a rounding of the result and of each weight, which are independent.
void expect_product(const Tensor& x, const QuantizedWeight& weight, const Tensor& bias) {
  const Floats got = floats(quantized_linear(x, weight, bias));
  const Floats matrix = floats(dequantize_weight(weight));
  const Floats rows = floats(x);
  const Floats addends = floats(bias);
  const double epsilon = x.dtype() == bfloat16 ? 0x1p-8 : x.dtype() == float16 ? 0x1p-11 : 0x1p-20;
  ASSERT_EQ(std::ssize(got), x.numel() / weight.in * weight.out);
  for (std::int64_t at = 0; at < std::ssize(got); ++at) {
    double sum = addends[at % weight.out];
    double squares = 0;
    for (std::int64_t k = 0; k < weight.in; ++k) {
      const double term =
          double{rows[at / weight.out * weight.in + k]} * matrix[at % weight.out * weight.in + k];
      sum += term;
      squares += term * term;
    }
    ASSERT_NEAR(got[at], sum, epsilon * (std::abs(sum) + 3 * std::sqrt(squares))) << "at " << at;
  }
}

TEST_P(QuantizedWeights, HoldTheValuesOfQ4_0) {
  // Multiples of 1/64 whose peaks are powers of two make every device's quotient exact.
  const Tensor weight = floor(rand({37, 160}) * 126 - 63) / 64;
  weight.slice(1, 3, 160, 32).copy_(where(rand({37, 5}) < 0.5, 1.0, -2.0));
  weight.select(0, 5).copy_(zeros({}));
  const QuantizedWeight packed = quantize_weight(weight);
  EXPECT_EQ(packed.data.shape(), (Shape{3, 2, 1152}));
  EXPECT_EQ(floats(dequantize_weight(packed)), through_q4_0(floats(weight)));
}

TEST_P(QuantizedWeights, MultiplyAnyNumberOfRows) {
  const QuantizedWeight weight = quantize_weight(randn({70, 576}));
  const Tensor bias = randn({70});
  for (const Shape& shape : {Shape{576}, Shape{1, 1, 576}, Shape{2, 3, 576}}) {
    for (const DType dtype : {bfloat16, float32}) expect_product(randn(shape, dtype), weight, bias);
  }
  expect_product(randn({577}, float16).slice(0, 1), weight, bias);
  EXPECT_EQ(quantized_linear(empty({0, 576}), weight).shape(), (Shape{0, 70}));
}

TEST_P(QuantizedWeights, MultiplyOneRowOnBothSidesOfEveryEdge) {
  if (default_device().kind() != DeviceKind::cuda) GTEST_SKIP() << "the edges are a CUDA kernel's";
  for (const KernelPath path : {KernelPath::sm90, KernelPath::mma}) {
    const SettingsScope scope(path);
    for (const auto& [out, in] : {std::pair{1, 32}, {17, 2048}, {40000, 160}, {2200, 4128}}) {
      SCOPED_TRACE(testing::Message() << out << " x " << in);
      const QuantizedWeight weight = quantize_weight(randn({out, in}));
      const Tensor x = randn({1, in}, float16);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "resident",
                          compile([&] { return quantized_linear(x, weight); }).dump());
      expect_product(x, weight, randn({out}));
    }
  }
}

TEST_P(QuantizedWeights, ConfineAnOutlierToItsGroupAndPassOnWhatIsNotFinite) {
  const Tensor matrix = randn({48, 256});
  // Half of the rows see only the other groups, and the rest see the outlier.
  matrix.select(1, 7).copy_(ones({}));
  matrix.slice(0, 0, 24).slice(1, 0, 32).copy_(zeros({}));
  const QuantizedWeight weight = quantize_weight(matrix);
  const Tensor x = randn({1, 256}, bfloat16);
  x.select(1, 7).copy_(full({}, 1e5));
  expect_product(x, weight, zeros({48}));
  expect_product(x * 1e-20, weight, zeros({48}));
  for (const float bad : {std::numeric_limits<float>::infinity(), std::nanf("")}) {
    x.select(1, 100).copy_(full({}, bad));
    EXPECT_FALSE(max(isfinite(quantized_linear(x, weight))).item<bool>());
  }
}

TEST_P(QuantizedWeights, GiveGradientsToTheInputAndTheBias) {
  const QuantizedWeight weight = quantize_weight(randn({20, 64}));
  const Tensor x = randn({3, 64}).set_requires_grad();
  const Tensor bias = zeros({20}).set_requires_grad();
  const Tensor slope = randn({3, 20});
  quantized_linear(x, weight, bias).backward(slope);
  EXPECT_TRUE(is_close(x.grad(), matmul(slope, dequantize_weight(weight))));
  EXPECT_TRUE(is_close(bias.grad(), sum(slope, 0)));
}

TEST_P(QuantizedWeights, AreTheSameInsideCompile) {
  const auto run = [](const Tensor& x, const Tensor& matrix) {
    return relu(quantized_linear(x, quantize_weight(matrix)));
  };
  const Tensor x = randn({2, 96});
  const Tensor matrix = floor(rand({20, 96}) * 16 - 8);
  matrix.slice(1, 0, 96, 32).copy_(full({}, -8));
  EXPECT_TRUE(is_close(compile(run)(x, matrix), relu(linear(x, matrix)), 1e-4F));
}

TEST_P(QuantizedWeights, RefuseWhatDoesNotFit) {
  EXPECT_REFUSED(quantize_weight(zeros({4, 48})), "in a multiple of 32, but got [4, 48]");
  EXPECT_REFUSED(quantize_weight(zeros({4, 32}, int32)), "int32");
  QuantizedWeight weight = quantize_weight(zeros({4, 32}));
  EXPECT_REFUSED(quantized_linear(zeros({64}), weight), "x has 64 features");
  EXPECT_REFUSED(quantized_linear(zeros({32}), weight, zeros({5})), "needs a bias [4]");
  weight.out = 17;
  EXPECT_REFUSED(dequantize_weight(weight), "not what quantize_weight makes of a matrix [17, 32]");
}

}  // namespace
}  // namespace tenslet
