// A compiled function treats gradients, modes and randomness as its eager calls would.
#include "autograd/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(CompiledSteps);

struct Model : nn::Module {
  nn::Embedding table = add_module("table", nn::Embedding({.count = 11, .width = 8}));
  nn::EncoderBlock block =
      add_module("block", nn::EncoderBlock({.width = 8, .heads = 2, .hidden = 16, .dropout = 0.2}));

  Tensor step(const Tensor& ids) const {
    zero_grad();
    const Tensor hidden = block(table(ids.slice(1, 0, -1)), {.causal = Causal::top_left});
    Tensor loss = cross_entropy(linear(hidden, table.weight()), ids.slice(1, 1));
    loss.backward();
    const NoGradScope no_grad;
    for (const Tensor& parameter : parameters()) parameter -= 0.05 * parameter.grad();
    return loss;
  }
};

TEST_P(CompiledSteps, AWholeStepFollowsTheEagerOneAndRepeatsBitForBit) {
  const auto train = [](bool is_compiled) {
    manual_seed(1);
    const Model model;
    int traces = 0;
    const auto step = compile([&](const Tensor& ids) {
      ++traces;
      return model.step(ids);
    });
    const Tensor ids = (rand({3, 6}) * 11).to(int32);
    std::vector<Tensor> seen;
    for (int at = 0; at < 6; ++at) {
      seen.push_back((is_compiled ? step(ids) : model.step(ids)).detach().unsqueeze(0));
      seen.push_back(model.table.weight().grad().reshape({-1}));
    }
    EXPECT_EQ(traces, is_compiled ? 1 : 0);
    EXPECT_LT(seen[10].item(), seen[0].item());
    return concat(seen);
  };
  const Tensor compiled = train(true);
  EXPECT_TRUE(is_close(compiled, train(false), 1e-4F));
  EXPECT_EQ(floats(compiled), floats(train(true)));
}

TEST_P(CompiledSteps, GradientsAccumulateAndFollowWhatIsSetOutside) {
  const Tensor w = leaf({1, 2});
  int traces = 0;
  const auto run = compile([&](const Tensor& x) {
    ++traces;
    sum(w * x).backward();
  });
  const Tensor x = tensor(Floats{1, 10});
  run.dump(x);
  EXPECT_FALSE(w.grad().defined());
  for (int round = 0; round < 3; ++round) {
    w.set_grad({});
    run(x);
    const Tensor held = w.grad();
    run(x);
    sum(w).backward();
    run(x);
    EXPECT_EQ(floats(held), (Floats{4, 31}));
  }
  const Tensor own = tensor(Floats{100, 200});
  w.set_grad(own);
  run(x);
  EXPECT_EQ(floats(own), (Floats{101, 210}));
  EXPECT_EQ(traces, 2);

  const auto take = compile([&] {
    Tensor doubled = w.grad() * 2;
    w.set_grad({});
    return doubled;
  });
  EXPECT_EQ(floats(take()), (Floats{202, 420}));
  EXPECT_FALSE(w.grad().defined());
}

TEST_P(CompiledSteps, ArgumentsReceiveTheirGradients) {
  const auto run = compile([](const Tensor& a, const Tensor& b) { sum(a * b).backward(); });
  const Tensor a = leaf({2});
  const Tensor b = leaf({3});
  run(a, b);
  run(a, tensor(Floats{10}));
  run(b, b);
  EXPECT_EQ(gradient_of(a), Floats{13});
  EXPECT_EQ(gradient_of(b), Floats{8});
  EXPECT_ERROR(UnsupportedError, run(a * 2, b), "computed outside");
  const auto twice = compile([&](const Tensor& x) { sum(x * a).backward(); });
  EXPECT_ERROR(UnsupportedError, twice(a), "in another way");
  EXPECT_EQ(gradient_of(a), Floats{13});
}

TEST_P(CompiledSteps, PlansFollowModesAndFrozenParameters) {
  nn::Dropout layer(1);
  const Tensor w = leaf({1});
  const auto run = compile([&](const Tensor& x) { return layer(x * w); });
  for (int round = 0; round < 2; ++round) {
    layer.train();
    EXPECT_EQ(run(ones({1})).item(), 0);
    layer.eval();
    EXPECT_EQ(run(ones({1})).item(), 1);
    w.set_requires_grad(false);
    EXPECT_FALSE(run(ones({1})).requires_grad());
    w.set_requires_grad();
    EXPECT_TRUE(run(ones({1})).requires_grad());
    const NoGradScope no_grad;
    EXPECT_FALSE(run(ones({1})).requires_grad());
  }
  const auto switch_on = compile([&] { layer.train(); });
  for (int round = 0; round < 2; ++round) {
    layer.eval();
    switch_on();
    EXPECT_TRUE(layer.is_training());
  }
}

TEST_P(CompiledSteps, AGradientThatWouldCrossTheCallIsRefused) {
  const Tensor w = leaf({1});
  const Tensor doubled = compile([&] { return w * 2; })();
  EXPECT_ERROR(UnsupportedError, (doubled + w).backward(), "call backward inside");
  const Tensor buffer = zeros({1});
  compile([&] { buffer.copy_(w); })();
  EXPECT_ERROR(UnsupportedError, (buffer + w).backward(), "call backward inside");
  const Tensor outside = w * 3;
  EXPECT_ERROR(UnsupportedError, compile([&] { (outside + w).backward(); })(), "computed outside");
  EXPECT_FALSE(w.grad().defined());
}

TEST_P(CompiledSteps, ChangesInPlaceAreSeenThroughReplaysAndAliases) {
  const Tensor w = leaf({1});
  const Tensor x = ones({1});
  const auto bump = compile([&] { x += 1; });
  bump();
  const Tensor loss = w * x;
  bump();
  EXPECT_REFUSED(loss.backward(), "changed in place");

  const auto run = compile([&](const Tensor& read, const Tensor& written) {
    const Tensor product = w * read;
    written += 1;
    product.backward();
  });
  run(x, ones({1}));
  w.set_grad({});
  EXPECT_REFUSED(run(x, x), "changed in place");
}

}  // namespace
}  // namespace tenslet
