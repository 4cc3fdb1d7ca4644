// Quantized weights and the KV cache past each of WebGPU's limits, and on a real GPU's shaders.
#include <vector>

#include "ops/random_weight.hpp"
#include "webgpu/rig.hpp"

namespace tenslet::webgpu {
namespace {

/// On the standard's limits, so without subgroups or f16.
class Decoders : public OnAdapter {
 protected:
  void pose_as_hardware(int compute_units) { adapter.target = {.compute_units = compute_units}; }

  /// With an epilogue that reads a bias and a residual.
  std::string expect_layer(WeightFormat format, std::int64_t m, std::int64_t n, std::int64_t k) {
    const Function layer = [=](const Tensors& x) {
      return quantized_linear(x[0], {x[1], n, k, format}, x[2]) + x[3];
    };
    return expect_as_on_cpu(
        layer, {whole({m, k}), data_of(format, n, k), whole({n}), whole({m, n})}, 1e-3F);
  }

  static Tensor data_of(WeightFormat format, std::int64_t n, std::int64_t k) {
    return RandomWeight(format, n, k).weight.data.to(cpu);
  }

  /// Sequences of these lengths have `tokens` new ones in all, in pages of 16 that are in reverse.
  /// Returns the number of dispatches.
  std::int64_t expect_attention(const std::vector<int>& lengths, const std::vector<int>& starts,
                                std::int64_t tokens, std::int64_t heads, std::int64_t dim,
                                std::int64_t pages_each, std::int64_t window = 1 << 20) {
    const std::int64_t pages = std::ssize(lengths) * pages_each;
    const Tensor table = (pages - 1 - arange(pages, int32, cpu)).reshape({-1, pages_each});
    const Function attend = [=](const Tensors& x) {
      return attention_with_kv_cache(x[0], x[1], x[2], x[3], x[4], x[5],
                                     {.window = window, .page_table = x[6], .starts = x[7]});
    };
    const auto fresh = [&](std::int64_t count) {
      return normal({1, tokens, count, dim}).transpose(1, 2);
    };
    const Tensors inputs{fresh(heads),
                         fresh(1),
                         fresh(1),
                         normal({pages, 1, 16, dim}),
                         normal({pages, 1, 16, dim}),
                         tensor(lengths, {}, cpu),
                         table,
                         tensor(starts, {}, cpu)};
    const Tensors copies = moved(inputs);
    const std::int64_t before = stats(device()).launches;
    const Tensor got = attend(copies);
    const std::int64_t dispatches = stats(device()).launches - before;
    EXPECT_LE(max(abs(got.to(cpu) - attend(inputs))).item(), 1e-5F);
    for (const int cache : {3, 4}) {
      EXPECT_EQ(copies[cache].to_vector<float>(), inputs[cache].to_vector<float>());
    }
    return dispatches;
  }
};

TEST_F(Decoders, AWeightIsCutBetweenItsTiles) {
  adapter.target.binding_bytes = 32 << 10;
  constexpr WeightFormat format = WeightFormat::q6_k;
  EXPECT_HOLDS(expect_layer(format, 1, 203, 416), "4 launches");
  expect_layer(format, 41, 203, 416);

  const auto weight = [](const Tensor& data) { return QuantizedWeight{data, 203, 416, format}; };
  const Tensor data = data_of(format, 203, 416);
  expect_as_on_cpu([&](auto& x) { return dequantize_weight(weight(x[0])); }, {data});
  const Function lookup = [&](auto& x) { return quantized_embedding(x[0], weight(x[1])); };
  expect_as_on_cpu(lookup, {202 - arange(203, int32, cpu), data});
  EXPECT_HOLDS(message_of<ArgumentError>([&] {
                 lookup(moved({tensor<int>({203}, {}, cpu), data})).to(cpu);
               }),
               "index 203 is out of range for an axis of size 203");
  EXPECT_HOLDS(message_of<UnsupportedError>([&] { expect_layer(format, 1, 16, 4096); }),
               "54272 bytes of 16 rows");
}

TEST_F(Decoders, HardwareProducts) {
  pose_as_hardware(1);
  EXPECT_HOLDS(expect_layer(WeightFormat::q4_0, 1, 45, 2208), "quantized_gemv");
  EXPECT_HOLDS(expect_layer(WeightFormat::q5_k, 7, 45, 1056), "quantized_gemv");
  EXPECT_HOLDS(expect_layer(WeightFormat::q4_k, 250, 250, 160), "quantized_gemm_128x");
}

TEST_F(Decoders, LongProductsAreSplit) {
  pose_as_hardware(4);
  adapter.target.work_per_unit = 1e6;
  EXPECT_HOLDS(expect_layer(WeightFormat::q4_0, 1, 16, 16'384), "2 launches");
  expect_layer(WeightFormat::q8_0, 40, 16, 4096);
}

TEST_F(Decoders, HardwareAttention) {
  pose_as_hardware(128);
  // Split-KV, first of single tokens and then of tiles.
  EXPECT_EQ(expect_attention({300, 77, 0}, {0, 2, 3, 4}, 5, 5, 42, 19, 150), 3);
  EXPECT_EQ(expect_attention({600, 3, 0}, {0, 9, 10, 14}, 15, 2, 8, 40, 500), 3);
}

TEST_F(Decoders, ALongPrefillGoesOnFromStepToStep) {
  adapter.target = {.compute_units = 1, .is_software = true, .work_per_unit = 1e7};
  EXPECT_GT(expect_attention({2500, 10}, {0, 30, 50}, 50, 2, 8, 200), 4);
  EXPECT_GT(expect_attention({2500, 10}, {0, 30, 50}, 50, 2, 8, 200, 1500), 4);
}

TEST_F(Decoders, TokensAreCutButACacheIsNot) {
  adapter.target.binding_bytes = 32 << 10;
  EXPECT_GT(expect_attention({9, 0, 40}, {0, 50, 51, 140}, 150, 8, 8, 10), 2);
  EXPECT_HOLDS(message_of<UnsupportedError>([&] {
                 expect_attention({9}, {0, 1}, 1, 1, 16, 40);
               }),
               "40960 bytes of each cache");
}

}  // namespace
}  // namespace tenslet::webgpu
