// The kernels that do the work of several operations or tensors in one dispatch, and the GEMV.
#include <limits>
#include <vector>

#include "ops/decoder.hpp"
#include "webgpu/rig.hpp"

namespace tenslet::webgpu {
namespace {

constexpr std::int64_t width = 288;
constexpr std::int64_t hidden = 320;
constexpr std::int64_t heads = 9;
constexpr std::int64_t key_heads = 3;
constexpr std::int64_t dim = width / heads;
constexpr std::int64_t pages = 10;

using Linear = std::function<Tensor(const Tensor& x, const Tensor& weight, std::int64_t columns)>;

Tensor dense_linear(const Tensor& x, const Tensor& weight, std::int64_t /*columns*/) {
  return linear(x, weight);
}

Tensor q4_linear(const Tensor& x, const Tensor& weight, std::int64_t columns) {
  return quantized_linear(x, {weight, columns, x.size(1)});
}

Tensor matrix(std::int64_t rows, std::int64_t columns, DType dtype = float32) {
  return (normal({rows, columns}) / std::sqrt(columns)).to(dtype);
}

/// Two Llama layers that share their weights, for the inputs of `llama_inputs`.
Function llama(const Linear& project) {
  return [=](const Tensors& in) {
    Tensor x = in[0];
    for (int layer = 0; layer < 2; ++layer) {
      const Tensor qkv = project(rms_norm(x, in[1], 0.5), in[2], (heads + 2 * key_heads) * dim)
                             .reshape({1, -1, 1, dim});
      const Tensor both = rope(qkv.slice(1, 0, heads + key_heads), in[6], in[7]);
      const Tensor attended = attention_with_kv_cache(
          both.slice(1, 0, heads), both.slice(1, heads), qkv.slice(1, heads + key_heads),
          in[10 + 2 * layer], in[11 + 2 * layer], in[8], {.page_table = in[9]});
      x = x + project(attended.reshape({1, width}), in[3], width);
      const Tensor wide = project(rms_norm(x, in[1], 0.25), in[4], 2 * hidden);
      x = x + project(silu(wide.slice(1, 0, hidden)) * wide.slice(1, hidden), in[5], width);
    }
    return x;
  };
}

Tensors llama_inputs(DType dtype, bool is_quantized, int length) {
  const auto weight = [&](std::int64_t rows, std::int64_t columns) {
    const Tensor values = matrix(rows, columns, dtype);
    return is_quantized ? quantize_weight(values).data : values;
  };
  const Tensor angles = normal({dim / 2});
  Tensors inputs{normal({1, width}, dtype),
                 (1 + normal({width}) / 4).to(dtype),
                 weight((heads + 2 * key_heads) * dim, width),
                 weight(width, width),
                 weight(2 * hidden, width),
                 weight(width, hidden),
                 cos(angles),
                 sin(angles),
                 tensor<int>({length}, {}, cpu),
                 (pages - 1 - arange(pages, int32, cpu)).unsqueeze(0)};
  while (inputs.size() < 14) inputs.push_back(normal({pages, key_heads, 16, dim}, dtype));
  return inputs;
}

class Fusions : public OnAdapter {
 protected:
  void pose_as_hardware() {
    adapter.target.is_software = false;
    adapter.target.compute_units = 128;
  }

  /// Returns the plan's dump.
  std::string expect_llama(DType dtype, bool is_quantized, int length, float tolerance) {
    const Function step = llama(is_quantized ? q4_linear : dense_linear);
    const Tensors inputs = llama_inputs(dtype, is_quantized, length);
    const Tensors copies = moved(inputs);
    const auto compiled = compile(step);
    const auto distance = [](const Tensor& got, const Tensor& wanted) {
      return max(abs(got.to(cpu).to(float32) - wanted.to(float32))).item();
    };
    EXPECT_LE(distance(compiled(copies), step(inputs)), tolerance);
    for (std::size_t cache = 10; cache < inputs.size(); ++cache) {
      EXPECT_LE(distance(copies[cache], inputs[cache]), tolerance);
    }
    return compiled.dump(copies);
  }

  /// A decoding step has at least eight products.
  std::string expect_chain(const std::function<Tensor(const Tensor&, const Tensors&)>& layer,
                           const Tensors& inputs) {
    const Function chain = [&](const Tensors& in) {
      Tensor x = in[0];
      for (int at = 0; at < 8; ++at) x = layer(x, in);
      return x;
    };
    return expect_as_on_cpu(chain, inputs, 2e-4F);
  }
};

TEST_F(Fusions, ALlamaLayerTakesSixDispatches) {
  if (adapter.target.storage_buffers < 12) GTEST_SKIP() << "it needs more bindings";
  pose_as_hardware();
  EXPECT_HOLDS(expect_llama(float32, false, 130, 1e-4F), "12 launches");
  EXPECT_HOLDS(expect_llama(float32, true, 0, 1e-4F), "12 launches");
  // The CPU rounds what is fused here. Results reach 8, where a half's last place is 2^-7.
  EXPECT_HOLDS(expect_llama(float16, false, 64, 0x1p-6F), "12 launches");
}

TEST_F(Fusions, OnTheStandardsLimitsAttentionTakesInNothing) {
  adapter.target = {.compute_units = 1, .is_software = true};
  EXPECT_HOLDS(expect_llama(float32, false, 159, 1e-4F), "14 launches");
}

TEST_F(Fusions, AStepTakesSeveralSequences) {
  pose_as_hardware();
  const DecoderOptions options{.dtype = float32,
                               .width = width,
                               .hidden = hidden,
                               .layers = 2,
                               .vocabulary = 50,
                               .is_paged = true,
                               .batch = 3};
  const auto step = compile(Decoder(options, device()));
  const Tensor ids = tensor<int>({40, 0, 16}, {}, cpu);
  const Tensor copy = ids.to(device());
  EXPECT_HOLDS(step.dump(copy, copy), "decoding_step");
  const Tensor wanted = Decoder(options, cpu)(ids, ids).first;
  EXPECT_LE(max(abs(step(copy, copy).first.to(cpu) - wanted)).item(), 1e-4F);
}

TEST_F(Fusions, AStepReportsAFullCacheAndAMissingPage) {
  const auto step = compile(llama(dense_linear));
  const auto failure_of = [&](const Tensors& inputs) {
    const Tensors copies = moved(inputs);
    std::string message = message_of<ArgumentError>([&] { step(copies).to(cpu); });
    EXPECT_EQ(copies[10].to_vector<float>(), inputs[10].to_vector<float>());
    return message;
  };
  EXPECT_HOLDS(failure_of(llama_inputs(float32, false, 16 * pages)), "160");
  Tensors inputs = llama_inputs(float32, false, 20);
  inputs[9].select(1, 1) += 769;
  EXPECT_HOLDS(failure_of(inputs), "777");
}

TEST_F(Fusions, ANormInAProductDoesNotOverflow) {
  const auto layer = [](const Tensor& x, const Tensors& in) { return linear(rms_norm(x), in[1]); };
  const Function first = [&](const Tensors& in) {
    Tensor x = layer(in[0], in);
    for (int at = 0; at < 7; ++at) x = layer(x, in);
    return x;
  };
  const Tensors inputs{whole({1, width}) * 1e38, matrix(width, width)};
  EXPECT_HOLDS(expect_as_on_cpu(first, inputs, 2e-4F), "8 launches");
}

TEST_F(Fusions, GatingTakesItsHalvesInEitherOrderAndItsOwnScalars) {
  const auto layer = [](const Tensor& x, const Tensors& in) {
    const Tensor wide = linear(rms_norm(x, std::nullopt, 0.75), in[1]);
    return tanh(wide.slice(1, width) * 1.5) - wide.slice(1, 0, width);
  };
  EXPECT_HOLDS(expect_chain(layer, {normal({1, width}), matrix(2 * width, width)}), "8 launches");
}

TEST_F(Fusions, WhatOthersReadTooIsStillWritten) {
  const auto layer = [](const Tensor& x, const Tensors& in) {
    const Tensor normed = rms_norm(x);
    const Tensor wide = linear(normed, in[1]);
    const Tensor gated = tanh(wide.slice(1, 0, width)) * wide.slice(1, width);
    return linear(gated, in[1].slice(0, width)) + linear(wide, in[1].transpose(0, 1)) + normed;
  };
  expect_chain(layer, {normal({1, width}), matrix(2 * width, width) / 2});
}

TEST_F(Fusions, FewRowsMeetWeightsOfEachDtype) {
  pose_as_hardware();
  const Function layer = [](const Tensors& x) {
    return (matmul(x[0], x[1].transpose(-1, -2)) + x[2]).to(float32);
  };
  const auto expect_exact = [&](const Shape& x, const Shape& weight, DType dtype) {
    const Tensors inputs{whole(x, dtype), (whole(weight) == 3).to(dtype), whole({weight[-2]})};
    EXPECT_HOLDS(expect_as_on_cpu(layer, inputs), "gemv");
  };
  expect_exact({1, 8200}, {13, 8200}, float16);
  expect_exact({2, 2, 260}, {2, 21, 260}, float32);
  expect_exact({7, 1032}, {9, 1032}, bfloat16);
}

TEST_F(Fusions, AnInfiniteWeightAtTheEndOfAColumnCountsOnce) {
  const Tensor weight = ones({4, 260}, float32, cpu);
  weight.select(1, 259) *= std::numeric_limits<float>::infinity();
  const Tensor sums = linear(ones({1, 260}, float32, device()), weight.to(device()));
  EXPECT_EQ(sums.to_vector<float>(), std::vector(4, std::numeric_limits<float>::infinity()));
}

TEST_F(Fusions, TheHeadsOfAGroupShareATile) {
  const Function attend = [](const Tensors& x) {
    return attention(x[0], x[1], x[2], {.mask = x[3], .causal = Causal::bottom_right});
  };
  expect_as_on_cpu(
      attend,
      {normal({2, 6, 1, 8}), normal({2, 2, 45, 8}), normal({2, 2, 45, 8}), normal({6, 1, 45})},
      1e-5F);
}

TEST_F(Fusions, AnOptimizerTakesManyTensorsInADispatchAndCutsLargeOnes) {
  if (adapter.target.storage_buffers < 32) GTEST_SKIP() << "it needs more bindings";
  adapter.target.binding_bytes = 32 << 10;
  const auto stepped = [&](Device on) {
    manual_seed(0);
    Tensors parameters;
    for (int at = 0; at < 30; ++at) {
      const Shape shape{at == 7 ? 20'000 : 4 * at + 4};
      parameters.push_back(normal(shape).to(on));
      parameters.back().set_grad(normal(shape).to(on));
    }
    const optim::SGD optimizer(parameters, {.lr = 0.5});
    const std::int64_t before = stats(on).launches;
    optim::clip_grad_norm(parameters, 100);
    optimizer.step();
    EXPECT_LE(stats(on).launches - before, 16);
    return concat(parameters).to(cpu);
  };
  EXPECT_LE(max(abs(stepped(device()) - stepped(cpu))).item(), 1e-5F);
}

}  // namespace
}  // namespace tenslet::webgpu
