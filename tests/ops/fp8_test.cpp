// What `to_fp8` does to a module, and what a compiled one launches.
#include <algorithm>

#include "ops/composites.hpp"
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Fp8);

using Names = std::vector<std::string>;

Names names_of(const nn::Module& module, DType dtype) {
  Names names;
  for (const auto& [name, tensor] : module.state_dict()) {
    if (tensor.dtype() == dtype) names.push_back(name);
  }
  return names;
}

TEST_P(Fp8, QuantizedRowsMatchTheirComposite) {
  const Tensor x = randn({3, 5, 70});
  for (const int axis : {0, 1, 2}) {
    const Quantized fused = quantize(x, float8_e4m3, axis);
    EXPECT_EQ(fused.data.strides()[axis], 1);
    EXPECT_TRUE(is_close(dequantize(fused), dequantize(composite::quantize(x, float8_e4m3, axis))));
  }
}

TEST_P(Fp8, ALinearLayerScalesEachRowOfItsWeightAndInput) {
  nn::Linear layer({.in = 48, .out = 20});
  const nn::Linear copy = layer;
  const Tensor weight = layer.weight();
  const Tensor x = randn({3, 48});
  layer.to_fp8().to_fp8();
  const Tensor expected =
      scaled_linear(quantize(x, float8_e4m3, -1), quantize(weight, float8_e4m3, -1), layer.bias());
  EXPECT_EQ(floats(copy(x)), floats(expected));
  EXPECT_TRUE(is_close(copy(x.select(0, 1)), expected.select(0, 1), 1e-3F));
  EXPECT_EQ(weight.dtype(), float32);
  EXPECT_EQ(layer.parameters().size(), 1U);
  EXPECT_ERROR(UnsupportedError, sum(layer(x)).backward(), "FP8, which is for inference");
  EXPECT_REFUSED(layer(randn({3, 47})), "needs x [..., 48]");
}

TEST_P(Fp8, ATransposedWeightKeepsItsShapeAndBecomesDepthMajor) {
  nn::Module module;
  const Tensor weight = randn({48, 20}, float32, "cpu");
  const nn::Projection layer =
      module.add_projection("dense.", weight, {}, nn::Projection::Order::in_out);
  module.to_fp8().to(bfloat16).to(default_device());
  EXPECT_EQ(layer.weight().shape(), (Shape{48, 20}));
  EXPECT_EQ(layer.weight().strides(), (Strides{1, 48}));
  EXPECT_EQ(module.state_dict().at("dense.weight_scale").shape(), (Shape{1, 20}));
  EXPECT_EQ(names_of(module, float32), Names{"dense.weight_scale"});
  const Tensor x = randn({3, 48});
  const Quantized columns = quantize(weight.to(default_device()), float8_e4m3, 0);
  EXPECT_TRUE(is_close(layer(x), scaled_matmul(quantize(x, float8_e4m3, -1), columns)));
}

TEST_P(Fp8, TiedWeightsStayFloats) {
  nn::Module model;
  const nn::Embedding words = model.add_module("words", nn::Embedding({.count = 9, .width = 16}));
  const nn::Linear inner = model.add_module("inner", nn::Linear({.in = 16, .out = 16}));
  model.add_module("again", inner);
  model.add_module("head", nn::Linear::from(words.weight()));
  model.to_fp8();
  EXPECT_EQ(names_of(model, float8_e4m3), (Names{"again.weight", "inner.weight"}));
}

TEST_P(Fp8, AFailedConversionChangesNothing) {
  nn::Module model;
  model.add_module("first", nn::Linear({.in = 4, .out = 4}));
  model.add_module("second", nn::Linear({.in = 4, .out = 4})).add_buffer("weight_scale", ones({1}));
  EXPECT_REFUSED(model.to_fp8(), "'weight_scale' is taken");
  EXPECT_EQ(names_of(model, float8_e4m3), Names{});
  EXPECT_REFUSED(model.to(float8_e4m3), "to_fp8");
}

TEST_P(Fp8, CrossAttentionTakesItsShareOfTheScales) {
  nn::MultiHeadAttention layer({.width = 32, .heads = 2});
  const Tensor x = randn({5, 32});
  layer.to_fp8();
  EXPECT_TRUE(is_close(layer.cross(x, x), layer(x), 1e-3F));
}

TEST_P(Fp8, HiddenValuesCannotSaturate) {
  constexpr std::int64_t width = 64;
  nn::Module network;
  const nn::LayerNorm norm = network.add_module("norm", nn::LayerNorm({.width = width}));
  const nn::Linear up = network.add_module("up", nn::Linear({.in = width, .out = 32}));
  const nn::Linear down = network.add_module("down", nn::Linear({.in = 32, .out = width}));
  down.projection().bound_input(norm, up.projection());
  EXPECT_REFUSED(up.projection().bound_input(norm, down.projection()), "leads to this one");
  const NoGradScope no_grad;
  norm.weight().copy_(randn({width}) * 3);
  // Each of these inputs points along the row of weights that it meets.
  const Tensor worst = up.weight() * norm.weight();
  network.to_fp8();
  const float peak = max(abs(up(norm(worst)))).item();
  const float limit = 448 * network.state_dict().at("down.input_scale").item();
  EXPECT_LT(peak, limit);
  EXPECT_GT(peak, 0.7F * limit);
}

TEST_P(Fp8, ACompiledBlockQuantizesInTheKernelsThatItHasAlready) {
  const NoGradScope no_grad;
  nn::EncoderBlock block({.width = 64, .heads = 2, .hidden = 256});
  const auto run = compile([&](const Tensor& x) { return block(x); });
  const Tensor x = randn({2, 20, 64});
  const auto launches = [&] {
    run(x);
    const std::int64_t before = stats().launches;
    run(x);
    return stats().launches - before;
  };
  const std::int64_t in_floats = launches();
  block.to_fp8();
  // Only attention's result takes a pass of its own.
  EXPECT_EQ(launches(), in_floats + 1);
}

}  // namespace
}  // namespace tenslet
