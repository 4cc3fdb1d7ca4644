// The C++ forms of record, custom_gradient and checkpoint.
#include "autograd/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(CustomGradients);

TEST_P(CustomGradients, ARuleOfSeveralResultsRunsOnceWithThoseThatWereReached) {
  const Tensor x = leaf({1, 2});
  const Tensors results{x.detach() * 2, x.detach() * 3, x.detach() * 4};
  int runs = 0;
  autograd::record("multiples", results, {x}, {}, [&](autograd::Backward& backward) {
    ++runs;
    EXPECT_FALSE(backward.gradient(1).defined());
    backward.add(0, backward.gradient(0) * 2 + backward.gradient(2) * 4);
  });
  sum(results[0] * 10 + results[2] + results[2]).backward();
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(gradient_of(x), (Floats{28, 28}));
}

TEST_P(CustomGradients, AMistakenRuleThrows) {
  const std::vector<autograd::Rule> rules{
      [](autograd::Backward& backward) { backward.add(0, ones({3})); },
      [](autograd::Backward& backward) { backward.add(1, backward.gradient()); },
      [](autograd::Backward& backward) { backward.saved(0); },
  };
  for (const autograd::Rule& rule : rules) {
    const Tensor result = zeros({2});
    autograd::record("mistake", result, {leaf({1, 2})}, {}, rule);
    EXPECT_THROW(sum(result).backward(), ArgumentError);
  }
}

TEST_P(CustomGradients, RoundingPassesItsGradientStraightThrough) {
  const auto rounded = custom_gradient(
      [](const Tensors& inputs) { return Tensors{round(inputs[0])}; },
      [](const Tensors&, const Tensors&, const Tensors& gradients) { return gradients; });
  const Tensor x = leaf({1.25, 2.75});
  compile([&] { sum(pow(rounded({x})[0], 2)).backward(); })();
  EXPECT_TRUE(is_close(x.grad(), tensor(Floats{2, 6}), 1e-5F));
}

TEST_P(CustomGradients, ACheckpointedBlockHasThePlainBlocksGradients) {
  const nn::EncoderBlock block({.width = 8, .heads = 2, .hidden = 16, .dropout = 0.2});
  const Tensor x = randn({3, 5, 8});
  const auto gradients = [&](const auto& function) {
    manual_seed(2);
    block.zero_grad();
    sum(function(x, AttentionOptions{.causal = Causal::top_left}) * x).backward();
    std::vector<Floats> all;
    for (const Tensor& parameter : block.parameters()) all.push_back(gradient_of(parameter));
    return all;
  };
  EXPECT_EQ(gradients(checkpoint(block)), gradients(block));
}

}  // namespace
}  // namespace tenslet
