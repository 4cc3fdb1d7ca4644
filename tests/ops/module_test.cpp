// The tree of parameters, and the simple layers.
#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Modules);

using Names = std::vector<std::string>;

struct Tied : nn::Module {
  nn::Embedding words = add_module("words", nn::Embedding({.count = 5, .width = 4}));
  nn::Linear head = add_module("head", nn::Linear::from(words.weight(), zeros({5})));
  Tensor steps = add_parameter("steps", zeros({}, int32));
};

Names names_of(const nn::Module& module) {
  Names names;
  for (const auto& [name, parameter] : module.state_dict()) names.push_back(name);
  return names;
}

TEST_P(Modules, NameEveryParameterAndListTiedOnesOnce) {
  const Tied model;
  EXPECT_EQ(names_of(model), (Names{"head.bias", "head.weight", "steps", "words.weight"}));
  const std::vector<Tensor> parameters = model.parameters();
  ASSERT_EQ(parameters.size(), 3U);
  EXPECT_EQ(parameters[0].shape(), (Shape{5, 4}));
  EXPECT_EQ(parameters[2].dtype(), int32);
}

TEST_P(Modules, SurviveCopiesAndMoves) {
  std::vector<Tied> models;
  for (int count = 0; count < 5; ++count) models.insert(models.begin(), Tied());
  Tied copy = models.back();
  const Tensor weight = models.back().words.weight();
  models.clear();
  copy.to(float16);
  EXPECT_EQ(weight.dtype(), float16);
  EXPECT_EQ(copy.head(copy.words(arange(2))).dtype(), float16);
}

TEST_P(Modules, RefuseBadNamesAndCycles) {
  Tied model;
  EXPECT_REFUSED(model.add_parameter("steps", zeros({})), "'steps' is taken");
  EXPECT_REFUSED(model.add_parameter("head.bias", zeros({})), "taken by 'head'");
  EXPECT_REFUSED(model.add_parameter("a..b", zeros({})), "empty part");
  EXPECT_REFUSED(model.add_parameter("a", Tensor()), "not defined");
  EXPECT_REFUSED(model.add_module("", nn::Module()), "empty");
  EXPECT_REFUSED(model.head.add_module("parent", model), "contains the module");
  model.add_module("header.0", nn::RMSNorm({.width = 2}));
  EXPECT_TRUE(model.state_dict().contains("header.0.weight"));
}

TEST_P(Modules, CastOnlyFloats) {
  Tied model;
  const Tensor expected = model.words.weight().to(bfloat16);
  model.to(bfloat16);
  EXPECT_TRUE(is_close(model.head.weight(), expected, 0));
  EXPECT_EQ(model.steps.dtype(), int32);
  EXPECT_REFUSED(model.to(int32), "but got int32");
}

TEST_P(Modules, KeepViewsOfOneWeightTied) {
  nn::Module model;
  const Tensor whole = arange(8, float32, "cpu").reshape({4, 2});
  const Tensor tail = model.add_parameter("tail", whole.slice(0, 2));
  const Tensor turned = model.add_parameter("turned", whole.slice(0, 1).T());
  model.to(float16).to(default_device());
  tail.detach() += 10;
  EXPECT_EQ(turned.dtype(), float16);
  EXPECT_EQ(turned.device(), default_device());
  EXPECT_EQ(floats(turned), (Floats{2, 14, 16, 3, 15, 17}));
}

TEST_P(Modules, ConvertAllOrNothing) {
  Tied model;
  model.add_parameter("vast", zeros({1}).expand({1LL << 50}));
  EXPECT_THROW(model.to(float16), OutOfMemoryError);
  EXPECT_THROW(model.to("cuda:99"), DeviceError);
  for (const Tensor& parameter : model.parameters()) {
    EXPECT_NE(parameter.dtype(), float16);
    EXPECT_EQ(parameter.device(), default_device());
  }
}

TEST_P(Modules, LoadListsEveryFaultAndChangesNothing) {
  Tied model;
  EXPECT_REFUSED(
      model.load_state_dict({{"head.bias", ones({5})},
                             {"head.weight", empty({5, 4}, float8_e4m3)},
                             {"tail", ones({1})},
                             {"words.weight", ones({4, 5})}}),
      "\n  missing: steps"
      "\n  uncastable: head.weight is float8_e4m3, but should be float32; call to_fp8 first"
      "\n  extra: tail"
      "\n  misshapen: words.weight is [4, 5], but should be [5, 4]");
  EXPECT_EQ(floats(model.state_dict().at("head.bias")), Floats(5, 0));
}

TEST_P(Modules, CompiledFunctionsFollowLoadsAndCasts) {
  Tied model;
  int traces = 0;
  const auto run = compile([&](const Tensor& ids) {
    ++traces;
    return model.head(model.words(ids));
  });
  run(arange(1));
  // The tied weight comes under one name, and from another dtype and device.
  model.load_state_dict({{"words.weight", full({5, 4}, 2, float64, "cpu")},
                         {"head.bias", ones({5})},
                         {"steps", ones({}, int64)}});
  EXPECT_EQ(floats(run(arange(1))), Floats(5, 17));
  EXPECT_EQ(traces, 1);
  model.to(bfloat16);
  EXPECT_TRUE(is_close(run(arange(1)), full({1, 5}, 17, bfloat16), 0));
}

TEST_P(Modules, LoadCanSwapTheirOwnParameters) {
  nn::LayerNorm norm({.width = 2});
  const NamedTensors own = norm.state_dict();
  norm.load_state_dict({{"weight", own.at("bias")}, {"bias", own.at("weight")}});
  EXPECT_EQ(floats(own.at("weight")), Floats(2, 0));
  EXPECT_EQ(floats(own.at("bias")), Floats(2, 1));
}

TEST_P(Modules, StartAsInPyTorch) {
  const auto expect_uniform = [](const Tensor& x, double bound) {
    EXPECT_NEAR(max(x).item(), 0.95 * bound, 0.05 * bound);
    EXPECT_NEAR(min(x).item(), -0.95 * bound, 0.05 * bound);
  };
  const NamedTensors block =
      nn::EncoderBlock({.width = 64, .heads = 2, .hidden = 256}).state_dict();
  expect_uniform(block.at("self_attn.in_proj_weight"), std::sqrt(6.0 / 256));
  expect_uniform(block.at("self_attn.out_proj.weight"), 1.0 / 8);
  expect_uniform(block.at("linear1.bias"), 1.0 / 8);
  expect_uniform(block.at("linear2.weight"), 1.0 / 16);
  EXPECT_EQ(floats(block.at("self_attn.in_proj_bias")), Floats(192, 0));
  EXPECT_EQ(floats(block.at("self_attn.out_proj.bias")), Floats(64, 0));
  EXPECT_EQ(floats(block.at("norm1.weight")), Floats(64, 1));
  EXPECT_EQ(floats(block.at("norm2.bias")), Floats(64, 0));
  EXPECT_NEAR(mean(pow(nn::Embedding({.count = 100, .width = 100}).weight(), 2)).item(), 1, 0.07);
}

TEST_P(Modules, AreMadeForACheckpointWithoutAnyWork) {
  const Stats before = stats("cpu");
  const nn::EncoderBlock block({.width = 8, .heads = 2, .hidden = 16},
                               {.dtype = float16, .device = "cpu", .fill = false});
  EXPECT_EQ(stats("cpu").launches, before.launches);
  EXPECT_EQ(stats("cpu").uploads, before.uploads);
  for (const Tensor& parameter : block.parameters()) {
    EXPECT_EQ(parameter.dtype(), float16);
    EXPECT_EQ(parameter.device(), Device("cpu"));
  }
}

TEST_P(Modules, LayersHonourTheirOptions) {
  const Tensor x = randn({3, 4});
  EXPECT_TRUE(is_close(nn::LayerNorm({.width = 4, .eps = 2})(x), layer_norm(x, {}, {}, 2)));
  EXPECT_TRUE(is_close(nn::RMSNorm({.width = 4, .eps = 2})(x), rms_norm(x, {}, 2)));
  EXPECT_EQ(names_of(nn::Linear({.in = 4, .out = 2, .bias = false})), Names{"weight"});
  EXPECT_EQ(names_of(nn::LayerNorm({.width = 4, .bias = false})), Names{"weight"});
  EXPECT_REFUSED(nn::Linear({.in = 4}), "Linear: out must be positive, but is 0");
  EXPECT_REFUSED(nn::Linear::from(x, x), "needs a bias [3]");
  EXPECT_REFUSED(nn::RMSNorm({.width = 4, .eps = -1}), "RMSNorm: eps");
  EXPECT_REFUSED(nn::Embedding({.count = 2, .width = 2}, {.dtype = int32}), "but got int32");
}

}  // namespace
}  // namespace tenslet
