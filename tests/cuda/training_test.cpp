// What a language model's backward pass costs on a card, as the plan and the driver tell it.
#include "cuda/card.hpp"

namespace tenslet {
namespace {

constexpr std::int64_t layers = 2;
constexpr std::int64_t width = 768;
constexpr std::int64_t words = 50257;
constexpr std::int64_t batch = 16;
constexpr std::int64_t length = 1024;

class Training : public CardTest {
 protected:
  void SetUp() override {
    CardTest::SetUp();
    // Each card's kernels take seconds to compile, and the plan above them is the same.
    if (describe("cuda").architecture != "sm_90a") GTEST_SKIP() << "Hopper's double runs this";
  }
};

struct LanguageModel : nn::Module {
  LanguageModel() {
    for (int at = 0; at < layers; ++at) {
      const nn::EncoderBlock block(
          {.width = width, .heads = 12, .hidden = 4 * width, .gelu = Approximate::tanh}, init);
      blocks.push_back(add_module(std::to_string(at), block));
    }
  }

  Tensor step(const Tensor& ids, const Tensor& targets) const {
    zero_grad();
    Tensor x = table(ids);
    for (const nn::EncoderBlock& block : blocks) x = block(x, {.causal = Causal::top_left});
    Tensor loss = cross_entropy(linear(norm(x), table.weight()), targets);
    loss.backward();
    return loss;
  }

  nn::Init init{.dtype = bfloat16, .fill = false};
  nn::Embedding table = add_module("table", nn::Embedding({.count = words, .width = width}, init));
  nn::LayerNorm norm = add_module("norm", nn::LayerNorm({.width = width}, init));
  std::vector<nn::EncoderBlock> blocks;
};

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

TEST_F(Training, AStepIsOneGraphWithNoPassThatOnlyMovesAGradient) {
  const LanguageModel model;
  const Tensor ids = empty({batch, length}, int32);
  const auto step = compile([&](const Tensor& x, const Tensor& y) { return model.step(x, y); });
  const std::string plan = step.dump(ids, ids);
  for (const char* waste : {"copy_", "contiguous", "clone", "(fill gradient)", "add gradients"}) {
    EXPECT_EQ(occurrences(plan, waste), 0) << waste << " in " << plan;
  }
  EXPECT_EQ(occurrences(plan, "(linear, gelu)"), layers);
  EXPECT_EQ(occurrences(plan, "(matmul gradient, gelu gradient, recomputed linear, gelu)"), layers);
  EXPECT_EQ(occurrences(plan, "(cross_entropy, cross_entropy gradient)"), 1);
  EXPECT_EQ(occurrences(plan, "(norm gradient, sum gradient"), 2 * layers);
  EXPECT_EQ(occurrences(plan, "recomputed layer_norm)") +
                occurrences(plan, "recomputed add, layer_norm)"),
            2 * layers);
  EXPECT_EQ(occurrences(plan, "(recomputed"), 0);

  const std::int64_t before = stats().bytes_in_use;
  for (int round = 0; round < 3; ++round) step(ids, ids);
  finish();
  reset_peak_bytes();
  step(ids, ids);
  const fake_cuda::Activity activity = finish();
  EXPECT_EQ(activity.graph_launches, 1);
  EXPECT_EQ(activity.patched_nodes, 0);

  // Ten activations a layer, the logits once, and an eighth more for the gradients.
  const std::int64_t saved = 2 * batch * length * (10 * width * layers + words);
  EXPECT_LT(stats().peak_bytes - before, saved + saved / 8);
}

TEST_F(Training, AnAdaptersProductsAreStepsOfItsLayers) {
  nn::Linear layer({.in = width, .out = 4 * width, .bias = false}, {.dtype = bfloat16});
  nn::add_lora(layer);
  const auto step = compile([&](const Tensor& x, const Tensor& gradient) {
    const Tensor y = layer(x * 2);
    y.backward(gradient);
    return y.detach();
  });
  const std::string plan = step.dump(empty({length, width}, bfloat16).set_requires_grad(),
                                     empty({length, 4 * width}, bfloat16));
  EXPECT_EQ(occurrences(plan, "(linear, linear, add)"), 1) << plan;
  EXPECT_EQ(occurrences(plan, "(matmul gradient, matmul gradient"), 1) << plan;
}

}  // namespace
}  // namespace tenslet
