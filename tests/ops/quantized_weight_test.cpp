// Quantized weights of every format, against their values and products in float64.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <tuple>
#include <vector>

#include "ops/random_weight.hpp"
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

bool is_cuda() { return default_device().kind() == DeviceKind::cuda; }

std::vector<KernelPath> paths() {
  if (!is_cuda()) return {KernelPath::sm90};
  return {KernelPath::sm90, KernelPath::mma, KernelPath::simt};
}

/// `got` is x times the matrix, plus an addend. The error may be a rounding of the result and of
/// each weight, which are independent. CUDA's tensor cores also have scales and centres rounded.
/// The CPU rounds bfloat16 activations to 127ths of the largest of each 32.
void expect_product(const Tensor& got, const Tensor& x, const RandomWeight& matrix,
                    const Tensor& addend) {
  const std::int64_t out = matrix.weight.out;
  const std::int64_t in = matrix.weight.in;
  const Floats results = floats(got);
  const Floats rows = floats(x);
  const Floats addends = floats(addend.expand(got.shape()));
  const double epsilon = x.dtype() == bfloat16 ? 0x1p-8 : x.dtype() == float16 ? 0x1p-11 : 0x1p-20;
  const bool rounds_scales = is_cuda() && x.dtype() != float32;
  const bool rounds_x = default_device().kind() == DeviceKind::cpu && x.dtype() == bfloat16;
  std::vector<double> steps(rows.size() / 32);
  for (std::size_t at = 0; rounds_x && at < rows.size(); ++at) {
    steps[at / 32] = std::max(steps[at / 32], std::abs(rows[at]) / 127.0);
  }
  ASSERT_EQ(got.dtype(), x.dtype());
  ASSERT_EQ(std::ssize(results), x.numel() / in * out);
  for (std::int64_t at = 0; at < std::ssize(results); ++at) {
    const float* row = &rows[at / out * in];
    const double* weights = &matrix.values[at % out * in];
    const double* centres = &matrix.centres[at % out * in];
    double sum = addends[at];
    double squares = 0;
    double variance = 0;
    for (std::int64_t k = 0; k < in; ++k) {
      const double term = row[k] * weights[k];
      const double centre = row[k] * centres[k];
      sum += term;
      squares += term * term;
      const double step = steps[(at / out * in + k) / 32] * weights[k];
      variance += step * step / 12;
      if (rounds_scales) squares += (term - centre) * (term - centre) + centre * centre;
    }
    ASSERT_NEAR(results[at], sum,
                epsilon * (std::abs(sum) + 3 * std::sqrt(squares)) + 4 * std::sqrt(variance))
        << "at row " << at / out << ", column " << at % out;
  }
}

void expect_linear(const Tensor& x, const RandomWeight& matrix) {
  SCOPED_TRACE(testing::Message() << to_string(x.dtype()) << " " << to_string(x.shape()) << " by "
                                  << matrix.weight.out << " rows of "
                                  << to_string(matrix.weight.format) << " on path "
                                  << static_cast<int>(current_settings().path));
  const Tensor bias = randn({matrix.weight.out});
  expect_product(quantized_linear(x, matrix.weight, bias), x, matrix, bias);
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

TEST_P(QuantizedWeights, TakeDataThatAreAnyView) {
  const RandomWeight matrix(WeightFormat::q5_k, 20, 160);
  QuantizedWeight moved = matrix.weight;
  moved.data = empty({moved.data.numel() + 1}, uint8).slice(0, 1).reshape(moved.data.shape());
  moved.data.copy_(matrix.weight.data);
  EXPECT_EQ(floats(dequantize_weight(moved)), floats(matrix.matrix()));
}

TEST_P(QuantizedWeights, MultiplyAnyShapeOrView) {
  const RandomWeight matrix(WeightFormat::q4_0, 70, 576);
  for (const DType dtype : {bfloat16, float32}) {
    for (const Shape& shape : {Shape{576}, Shape{2, 3, 576}}) {
      expect_linear(randn(shape, dtype), matrix);
    }
    expect_linear(randn({577}, dtype).slice(0, 1), matrix);
    expect_linear(randn({3, 640}, dtype).slice(1, 64), matrix);
    expect_linear(randn({576, 3}, dtype).T(), matrix);
    expect_linear(randn({576}, dtype).expand({3, 576}), matrix);
  }
}

TEST_P(QuantizedWeights, MayBeEmpty) {
  const QuantizedWeight weight = quantize_weight(zeros({5, 32}));
  EXPECT_EQ(quantized_linear(empty({0, 32}), weight).shape(), (Shape{0, 5}));
  EXPECT_EQ(quantized_embedding(empty({2, 0}, int32), weight).shape(), (Shape{2, 0, 32}));
  EXPECT_EQ(quantized_linear(ones({2, 32}), quantize_weight(zeros({0, 32}))).shape(),
            (Shape{2, 0}));
  EXPECT_EQ(floats(quantized_linear(empty({1, 0}), quantize_weight(zeros({2, 0})), ones({2}))),
            (Floats{1, 1}));
}

TEST_P(QuantizedWeights, ConfineAnOutlierToItsGroupAndPassOnWhatIsNotFinite) {
  // Half of the rows see only the other groups, and the rest see the outlier.
  const Tensor values = randn({48, 256});
  values.select(1, 7).copy_(ones({}));
  values.slice(0, 0, 24).slice(1, 0, 32).copy_(zeros({}));
  RandomWeight matrix(WeightFormat::q4_0, 48, 256);
  matrix.weight = quantize_weight(values);
  std::ranges::copy(floats(dequantize_weight(matrix.weight)), matrix.values.begin());
  for (const std::int64_t rows : {1, 3, 100}) {
    const Tensor x = randn({rows, 256}, bfloat16);
    x.select(1, 7).copy_(full({}, 1e5));
    for (const Tensor& scaled : {x, x * 1e-20, x * 1e20}) {
      expect_product(quantized_linear(scaled, matrix.weight), scaled, matrix, zeros({}));
    }
    for (const float bad : {std::numeric_limits<float>::infinity(), std::nanf("")}) {
      x.select(0, 0).select(0, 100).copy_(full({}, bad));
      const Tensor is_finite = isfinite(quantized_linear(x, matrix.weight)).to(int32);
      EXPECT_EQ(sum(is_finite.select(0, 0)).item<int>(), 0);
      EXPECT_EQ(sum(is_finite).item<int>(), 48 * (rows - 1));
    }
  }
}

TEST_P(QuantizedWeights, ReadNothingPastTheEndOfARow) {
  const RandomWeight matrix(WeightFormat::q4_1, 20, 160);
  for (const KernelPath path : paths()) {
    const SettingsScope scope(path);
    const Tensor x = full({4, 256}, std::nanf(""), bfloat16).slice(0, 0, 3).slice(1, 0, 160);
    expect_linear(x.copy_(randn({3, 160})), matrix);
  }
}

TEST_P(QuantizedWeights, GiveGradientsToTheInputAndTheBias) {
  const RandomWeight matrix(WeightFormat::q6_k, 20, 64);
  for (const Shape& batch : {Shape{}, Shape{2, 3}}) {
    const auto with_last = [&](std::int64_t size) {
      Shape shape = batch;
      shape.push_back(size);
      return shape;
    };
    const Tensor x = randn(with_last(64)).set_requires_grad();
    const Tensor bias = zeros({20}).set_requires_grad();
    const Tensor slope = randn(with_last(20));
    quantized_linear(x, matrix.weight, bias).backward(slope);
    EXPECT_TRUE(is_close(x.grad(), matmul(slope, matrix.matrix())));
    EXPECT_TRUE(is_close(bias.grad(), sum(slope.reshape({-1, 20}), 0)));
  }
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

TEST_P(QuantizedWeights, AreUnpackedInSlabsForManyRows) {
  if (!is_cuda()) GTEST_SKIP() << "a matrix of several slabs takes other devices too long";
  // Its 321 MiB of float32 repeat one tile, so that the reference is quick.
  const RandomWeight tile(WeightFormat::q4_k, 16, 1024);
  constexpr std::int64_t copies = 5131;
  QuantizedWeight weight = tile.weight;
  weight.data = weight.data.expand({copies, 8, weight.data.size(2)}).contiguous();
  weight.out = 16 * copies;
  const Tensor x = randn({130, 1024}).set_requires_grad();
  const Tensor bias = randn({weight.out});
  const Tensor slope = randn({130, copies, 16}) / 64;
  const Tensor y = quantized_linear(x, weight, bias);
  y.backward(slope.reshape(y.shape()));

  const NoGradScope no_grad;
  const Tensor expected = linear(x, tile.matrix()).unsqueeze(1) + bias.reshape({copies, 16});
  EXPECT_LT(max(abs(y - expected.reshape(y.shape()))).item(), 1e-4);
  EXPECT_TRUE(is_close(x.grad(), matmul(sum(slope, 1), tile.matrix()), 1e-4F));
}

TEST_P(QuantizedWeights, RefuseWhatDoesNotFit) {
  EXPECT_REFUSED(quantize_weight(zeros({4, 48})), "in a multiple of 32, but got [4, 48]");
  EXPECT_REFUSED(quantize_weight(zeros({4, 32}, int32)), "int32");
  QuantizedWeight weight = quantize_weight(zeros({4, 32}));
  EXPECT_REFUSED(quantized_linear(zeros({64}), weight), "x has 64 features");
  EXPECT_REFUSED(quantized_linear(zeros({32}), weight, zeros({5})), "needs a bias [4]");
  EXPECT_REFUSED(quantized_embedding(zeros({2}), weight), "must be int32 or int64");
  EXPECT_REFUSED(quantized_embedding(zeros({2}, int32), weight, int32), "the dtype");
  // The first is a row of the padding.
  for (const std::int64_t id : {std::int64_t{4}, std::int64_t{-1}, std::int64_t{1} << 32}) {
    EXPECT_REFUSED(floats(quantized_embedding(tensor(std::vector{id}), weight)), "out of range");
  }
  weight.format = WeightFormat::q8_0;
  EXPECT_REFUSED(dequantize_weight(weight), "of a matrix [4, 32] in q8_0");
  weight.format = WeightFormat::q4_0;
  weight.out = 17;
  EXPECT_REFUSED(dequantize_weight(weight), "not what quantize_weight makes of a matrix [17, 32]");
}

// What follows is a test for each device and case, so that their kernels can compile side by side.

template <class Case>
class OnEachDeviceWith : public ::testing::TestWithParam<std::tuple<const char*, Case>> {
 protected:
  void SetUp() override { use_device_or_skip(std::get<0>(this->GetParam())); }
  static Case which() { return std::get<1>(OnEachDeviceWith::GetParam()); }
};

const auto devices = ::testing::Values("cpu", "cuda", "webgpu");

using QuantizedFormats = OnEachDeviceWith<WeightFormat>;
INSTANTIATE_TEST_SUITE_P(, QuantizedFormats,
                         ::testing::Combine(devices, ::testing::ValuesIn(all_weight_formats)),
                         [](const auto& test) {
                           return fmt::format("{}_{}", to_string(std::get<1>(test.param)),
                                              std::get<0>(test.param));
                         });

TEST_P(QuantizedFormats, UnpackExactly) {
  const RandomWeight matrix(which(), 37, 576);
  const Tensor ids = tensor(Ints{36, 0, 9, 9, 15, 16, 7, 24, 31, 8}, Shape{5, 2}).T();
  for (const DType dtype : {float32, float16, bfloat16}) {
    const Tensor expected = matrix.matrix().to(dtype);
    EXPECT_EQ(floats(dequantize_weight(matrix.weight, dtype)), floats(expected));
    if (dtype == float16) continue;
    const Tensor rows =
        quantized_embedding(dtype == float32 ? ids : ids.to(int64), matrix.weight, dtype);
    EXPECT_TRUE(is_close(rows, embedding(ids, expected), 0));
  }
}

TEST_P(QuantizedFormats, MultiplyHalves) {
  const RandomWeight ragged(which(), 70, 576);
  const RandomWeight whole(which(), 24, 256);
  for (const DType dtype : {bfloat16, float16}) {
    expect_linear(randn({dtype == bfloat16 ? 1 : 5, 576}, dtype), ragged);
    expect_linear(randn({70, 256}, dtype), whole);
  }
}

TEST_P(QuantizedFormats, MultiplyFloats) {
  expect_linear(randn({3, 576}), RandomWeight(which(), 70, 576));
}

/// Each is on one side of a switch between CUDA's tiles or kernels.
using QuantizedRows = OnEachDeviceWith<int>;
INSTANTIATE_TEST_SUITE_P(, QuantizedRows,
                         ::testing::Combine(devices, ::testing::Values(1, 2, 4, 5, 8, 9, 16, 17, 32,
                                                                       33, 64, 65, 129, 257, 1024,
                                                                       1025, 2048, 2049)),
                         [](const auto& test) {
                           return fmt::format("{}_{}", std::get<1>(test.param),
                                              std::get<0>(test.param));
                         });

TEST_P(QuantizedRows, MultiplyOnEachPath) {
  // Few rows of weights and a long k make CUDA split it.
  const std::int64_t in = which() <= 65 ? 4096 : which() <= 257 ? 1024 : 128;
  const RandomWeight matrix(WeightFormat::q4_k, which() <= 65 ? 36 : 20, in);
  const Tensor x = randn({which(), in}, bfloat16);
  for (const KernelPath path : paths()) {
    const SettingsScope scope(path);
    expect_linear(x, matrix);
  }
}

using QuantizedEpilogues = QuantizedRows;
INSTANTIATE_TEST_SUITE_P(, QuantizedEpilogues,
                         ::testing::Combine(devices, ::testing::Values(1, 7, 70)),
                         [](const auto& test) {
                           return fmt::format("{}_{}", std::get<1>(test.param),
                                              std::get<0>(test.param));
                         });

TEST_P(QuantizedEpilogues, AddInPlaceAndGiveTheSameBitsEachTime) {
  const RandomWeight matrix(WeightFormat::q5_0, 44, 2048);
  const Tensor x = randn({which(), 2048}, bfloat16);
  const Tensor addend = randn({which(), 44}, bfloat16);
  for (const KernelPath path : paths()) {
    const SettingsScope scope(path);
    const auto step = compile([&](const Tensor& stream) {
      stream += quantized_linear(x, matrix.weight);
      return relu(stream);
    });
    const Tensor stream = addend.clone();
    const Floats positive = floats(step(stream));
    expect_product(stream, x, matrix, addend);
    EXPECT_EQ(positive, floats(relu(stream)));
    EXPECT_EQ(floats(step(addend.clone())), positive);
  }
}

}  // namespace
}  // namespace tenslet
