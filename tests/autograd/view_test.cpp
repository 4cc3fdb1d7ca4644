// Gradients through views, and through writes to them.
#include <random>

#include "autograd/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Views);

Tensor random_view(Tensor x, std::mt19937& random) {
  const auto below = [&](std::int64_t limit) { return static_cast<int>(random() % limit); };
  for (int steps = below(4); steps > 0 && x.rank() > 0; --steps) {
    const int axis = below(x.rank());
    const int start = below(x.size(axis));
    switch (below(5)) {
      case 0:
        x = x.transpose(axis, -1);
        break;
      case 1:
        x = x.slice(axis, start, x.size(axis), 1 + below(2));
        break;
      case 2:
        x = x.slice(axis, 0, start + 1);
        break;
      case 3:
        x = x.select(axis, start);
        break;
      default:
        x = x.reshape({1, -1});
    }
  }
  return x;
}

/// Views, writes and sums of small whole numbers. It is affine in x, and exact.
Tensor random_program(const Tensor& x, unsigned seed) {
  std::mt19937 random(seed);
  const Tensor hidden = x * 2;
  Tensor loss = zeros({});
  for (int step = 0; step < 5; ++step) {
    const Tensor view = random_view(hidden, random);
    const Tensor other = random_view(random() % 2 == 0 ? hidden : x, random);
    const Tensor weights = arange(other.numel(), float32).reshape(other.shape());
    switch (random() % 6) {
      case 0:
        view *= 3;
        break;
      case 1:
        view.copy_(sum(other));
        break;
      case 2:
        view -= other.shape() == view.shape() ? other : sum(other);
        break;
      case 3:
        loss += sum(other.unsqueeze(-1).expand(
            concat({other.unsqueeze(-1), other.unsqueeze(-1)}, -1).shape()));
        break;
      default:
        loss += sum(other * weights);
    }
  }
  return loss + sum(random_view(hidden, random));
}

TEST_P(Views, RandomProgramsHaveTheGradientsThatDifferencesGive) {
  const unsigned programs = default_device().kind() == DeviceKind::cpu ? 150 : 4;
  for (unsigned seed = 0; seed < programs; ++seed) {
    const Tensor x = seed % 2 == 0 ? zeros({2, 3, 2}) : zeros({4, 3, 2}).slice(0, 1, 4, 2).T();
    const float at_zero = random_program(x, seed).item();
    Floats expected;
    for (int at = 0; at < 12; ++at) {
      x.copy_((arange(12) == at).reshape(x.shape()));
      expected.push_back(random_program(x, seed).item() - at_zero);
    }
    x.set_requires_grad();
    const auto run = [&] { random_program(x, seed).backward(); };
    run();
    ASSERT_EQ(gradient_of(x), expected) << "seed " << seed;
    x.set_grad({});
    compile(run)();
    ASSERT_EQ(gradient_of(x), expected) << "compiled, seed " << seed;
  }
}

TEST_P(Views, AGradientIsLaidOutLikeItsLeaf) {
  const Tensor weight = randn({3, 2}).T().set_requires_grad();
  sum(linear(ones({4, 3}), weight)).backward();
  EXPECT_EQ(weight.grad().strides(), weight.strides());
  EXPECT_EQ(gradient_of(weight), Floats(6, 4));
}

TEST_P(Views, OverlappingWindowsAdd) {
  const Tensor x = leaf({1, 2, 3, 4});
  sum(x.as_strided({3, 2}, {1, 1})).backward();
  EXPECT_EQ(gradient_of(x), (Floats{1, 2, 2, 1}));
}

TEST_P(Views, AWriteGivesAConstantAndItsEarlierViewsAHistory) {
  const Tensor x = leaf({1, 2});
  const Tensor buffer = zeros({3});
  const Tensor tail = buffer.slice(0, 1);
  buffer.slice(0, 0, 2).copy_(x);
  tail *= tail;
  sum(tail).backward();
  EXPECT_EQ(gradient_of(x), (Floats{0, 4}));
}

TEST_P(Views, WhatCannotBeFollowedIsRefused) {
  const Tensor repeated = ones({1}).expand({3}).set_requires_grad();
  sum(repeated * arange(3)).backward();
  EXPECT_EQ(gradient_of(repeated), (Floats{0, 1, 2}));
  EXPECT_ERROR(UnsupportedError, repeated.select(0, 1).backward(), "share addresses");

  const Tensor part = ones({4}).slice(0, 0, 2).set_requires_grad();
  EXPECT_ERROR(UnsupportedError, sum(part.as_strided({4}, {1})).backward(), "as_strided");

  const Tensor hidden = part * 2;
  const Tensor cut = [&] {
    const NoGradScope no_grad;
    return hidden.select(0, 0);
  }();
  EXPECT_FALSE(cut.requires_grad());
  EXPECT_REFUSED(cut.copy_(sum(part)), "made with gradients disabled");
}

}  // namespace
}  // namespace tenslet
