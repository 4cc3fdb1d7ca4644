// The rules of the backward pass. The values of gradients are for tests/parity to check.
#include <thread>

#include "autograd/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Engine);

TEST_P(Engine, GradientsAddUpOverUsesAndCallsUntilCleared) {
  const Tensor x = leaf({1, 2});
  EXPECT_FALSE(x.grad().defined());
  sum(x * x + x).backward();
  const Tensor first = x.grad();
  EXPECT_EQ(floats(first), (Floats{3, 5}));
  (x * 2).backward(tensor(Floats{1, 10}));
  EXPECT_EQ(floats(first), (Floats{5, 25}));
  x.set_grad({});
  sum(x).backward();
  EXPECT_EQ(gradient_of(x), (Floats{1, 1}));
  EXPECT_EQ(floats(first), (Floats{5, 25}));
}

TEST_P(Engine, ManyTermsOfAHalfDoNotStall) {
  const Tensor x = ones({1, 2}, bfloat16).set_requires_grad();
  const Tensor column = ones({2, 1}, bfloat16);
  const auto use_often = [&] {
    // A term is passed on, written by a kernel, or added to a part, for a leaf and for a result.
    const Tensor y = x * 1;
    std::vector<Tensor> uses;
    for (int use = 0; use < 100; ++use) {
      uses.insert(uses.end(), {x, x.slice(1, 0, 1), matmul(x, column), y, y, y.slice(1, 0, 1)});
    }
    y.slice(1, 1, 2) *= 2;
    uses.insert(uses.end(), 300, y.slice(1, 0, 1));
    sum(concat(uses, 1)).backward();
  };
  use_often();
  EXPECT_EQ(x.grad().dtype(), bfloat16);
  EXPECT_EQ(gradient_of(x), (Floats{900, 600}));
  x.set_grad({});
  compile(use_often)();
  EXPECT_EQ(gradient_of(x), (Floats{900, 600}));
}

TEST_P(Engine, OverlappingWindowsOfAHalfDoNotStall) {
  const Tensor x = ones({599}, bfloat16).set_requires_grad();
  sum(x.as_strided({300, 300}, {1, 1})).backward();
  EXPECT_EQ(gradient_of(x)[299], 300);
}

TEST_P(Engine, NoTwoGradientsShareMemory) {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor given = tensor(Floats{1, 2});
  (a + b).backward(given);
  a.grad() *= 10;
  EXPECT_EQ(gradient_of(b), (Floats{1, 2}));
  EXPECT_EQ(floats(given), (Floats{1, 2}));
}

TEST_P(Engine, ASecondBackwardIsRefusedUnlessTheFirstRetains) {
  const Tensor x = leaf({3});
  const Tensor y = x * x;
  y.backward({}, true);
  y.backward();
  EXPECT_REFUSED((y + x).backward(), "freed by an earlier backward");
  EXPECT_EQ(gradient_of(x), Floats{12});
}

TEST_P(Engine, AChangeToASavedTensorIsRefusedBeforeAnyGradientChanges) {
  const Tensor x = leaf({1, 2});
  const Tensor late = leaf({1});
  const Tensor factors = tensor(Floats{3, 4});
  const Tensor loss = sum(x * factors) + late;
  factors.select(0, 1) += 1;
  EXPECT_REFUSED(loss.backward(), "multiply needs a tensor [2]");
  EXPECT_FALSE(late.grad().defined());

  const Tensor y = exp(x);
  y += 1;
  EXPECT_REFUSED(sum(y).backward(), "exp needs");
}

TEST_P(Engine, WhatNoGradientReadsMayChange) {
  const Tensor x = leaf({1, 2});
  const Tensor hidden = x + 1;
  const Tensor loss = sum(hidden * tensor(Floats{3, 4}));
  hidden *= 2;
  loss.backward();
  EXPECT_EQ(gradient_of(x), (Floats{3, 4}));
}

TEST_P(Engine, ALeafChangesOnlyWithGradientsDisabled) {
  const Tensor x = leaf({1, 2});
  EXPECT_REFUSED(x += 1, "NoGradScope");
  EXPECT_REFUSED(x.select(0, 0).copy_(zeros({})), "NoGradScope");
  const NoGradScope no_grad;
  x += 1;
  EXPECT_EQ(floats(x), (Floats{2, 3}));
  EXPECT_FALSE((x * 2).requires_grad());
  std::thread([] { EXPECT_TRUE(is_grad_enabled()); }).join();
}

TEST_P(Engine, BadCallsSayWhy) {
  const Tensor x = leaf({1, 2});
  EXPECT_REFUSED(ones({1}).backward(), "requires no gradient");
  EXPECT_REFUSED(sum(x.detach()).backward(), "requires no gradient");
  EXPECT_REFUSED(x.backward(), "needs a gradient");
  EXPECT_REFUSED(x.backward(ones({3})), "expected a float gradient [2]");
  EXPECT_REFUSED(arange(2).set_requires_grad(), "int32");
  EXPECT_REFUSED((x * 2).set_requires_grad(false), "detach");
  EXPECT_REFUSED(x.set_grad(ones({2}, float16)), "expected float32 [2]");
  EXPECT_ERROR(UnsupportedError, sum(x.to(float64).to(float32) + x).backward(), "float64");
  const Tensor loss = sum(x);
  x.set_data(ones({3}));
  EXPECT_REFUSED(loss.backward(), "since it was used");
}

TEST_P(Engine, ALongHistoryNeedsNoStack) {
  // Nothing is launched for an empty tensor, so the chain costs only its nodes.
  const Tensor x = leaf({});
  for (const bool runs_backward : {false, true}) {
    Tensor y = x;
    for (int step = 0; step < 100000; ++step) y = y.clone();
    if (runs_backward) y.backward(zeros({0}));
    EXPECT_EQ(x.grad().defined(), runs_backward);
  }
}

TEST_P(Engine, SavedTensorsGoAsTheBackwardPassDoes) {
  constexpr std::int64_t bytes = 1 << 16;
  const Tensor x = zeros({bytes / 4}).set_requires_grad();
  const std::int64_t before = stats().bytes_in_use;
  Tensor y = x;
  for (int step = 0; step < 16; ++step) y = tanh(y);
  y = sum(y);
  EXPECT_GE(stats().bytes_in_use - before, 16 * bytes);
  reset_peak_bytes();
  y.backward();
  EXPECT_LT(stats().peak_bytes - before, 19 * bytes);
  EXPECT_LT(stats().bytes_in_use - before, 2 * bytes);
}

TEST_P(Engine, FrozenParametersCostNothing) {
  nn::Linear layer({.in = 4, .out = 4});
  const Tensor x = randn({2, 4}).set_requires_grad();
  const auto launches = [&] {
    x.set_grad({});
    layer.zero_grad();
    const Tensor y = layer(x);
    const Tensor given = ones({2, 4});
    const std::int64_t before = stats().launches;
    y.backward(given);
    return stats().launches - before;
  };
  EXPECT_EQ(launches(), 3);
  layer.set_requires_grad(false);
  EXPECT_EQ(launches(), 1);
  EXPECT_FALSE(layer.weight().grad().defined());
  EXPECT_FALSE(nn::Linear::from(layer.weight()).weight().requires_grad());
}

TEST_P(Engine, TiedParametersAreOneLeaf) {
  const Tensor values = tensor(Floats{1, 2, 3, 4}, Shape{2, 2});
  const Tensor twin = values.detach();
  nn::Module model;
  const Tensor a = model.add_parameter("a", values);
  const Tensor b = model.add_parameter("b", twin);
  const Tensor c = model.add_parameter("c", a.T());
  model.to(bfloat16);
  ASSERT_EQ(model.parameters().size(), 1);
  sum(a + b * 2 + c * tensor(Floats{0, 10})).backward();
  model.to(float32);
  EXPECT_EQ(gradient_of(model.parameters().front()), (Floats{3, 3, 13, 13}));
}

TEST_P(Engine, ThreadsAndStreamsMayShareALeaf) {
  const Tensor x = leaf({1, 2});
  const auto work = [&] {
    const StreamScope scope{Stream(x.device())};
    for (int step = 0; step < 50; ++step) sum(x * x).backward();
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(gradient_of(x), (Floats{200, 400}));
}

TEST_P(Engine, DropoutRepeatsItsMaskWhateverIsDrawnMeanwhile) {
  const Tensor x = ones({4000}).set_requires_grad();
  const Tensor y = dropout(x, 0.75);
  manual_seed(7);
  sum(y).backward();
  EXPECT_EQ(gradient_of(x), floats(y));
  EXPECT_EQ(max(y).item(), 4);
  EXPECT_NEAR(mean(y == 0).item(), 0.75, 0.03);
  EXPECT_EQ(max(dropout(x, 1)).item(), 0);
  EXPECT_REFUSED(dropout(x, 1.5), "[0, 1]");
  EXPECT_EQ(floats(nn::Dropout(0.5)(x)) == floats(x), false);
  nn::Dropout layer(0.5);
  layer.eval();
  EXPECT_EQ(floats(layer(x)), floats(x));
}

}  // namespace
}  // namespace tenslet
