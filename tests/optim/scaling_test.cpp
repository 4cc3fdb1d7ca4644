// Clipping, schedules and the loss scaler.
#include <numbers>

#include "optim/support.hpp"

namespace tenslet::optim {
namespace {

TEST_ON_EVERY_BACK_END(Clipping);

TEST_P(Clipping, ScalesAllGradientsByTheirOneNorm) {
  const Tensor repeated = with_gradient({0, 0}, {3, 4});
  const Tensors parameters{repeated, with_gradient({0}, {12}, bfloat16), ones({3}), repeated};
  EXPECT_EQ(grad_norm(parameters).item(), 13);
  EXPECT_EQ(clip_grad_norm(parameters, 20).item(), 13);
  EXPECT_EQ(floats(repeated.grad()), (Floats{3, 4}));
  EXPECT_EQ(compile([&] { return clip_grad_norm(parameters, 6.5); })().item(), 13);
  EXPECT_TRUE(is_close(repeated.grad(), tensor(Floats{1.5F, 2}), 1e-6F));
  EXPECT_EQ(parameters[1].grad().item(), 6);
  EXPECT_EQ(clip_grad_norm({ones({3})}, 1).item(), 0);
  EXPECT_REFUSED(clip_grad_norm(parameters, NAN), "the largest norm");

  parameters[2].set_grad(ones({3}));
  const Tensor sharing = ones({3});
  sharing.set_grad(parameters[2].grad());
  EXPECT_REFUSED(clip_grad_norm({parameters[2], sharing}, 1), "share elements");
}

TEST_P(Clipping, RefusesASharedGradientWhenCompiled) {
  const Tensors parameters{with_gradient({0, 0}, {3, 4}), with_gradient({0, 0}, {3, 4})};
  const auto clip = compile([&] { return clip_grad_norm(parameters, 1); });
  // A plan for gradients that lie apart must not serve either.
  clip();
  const Tensor shared = tensor(Floats{3, 4, 12, 0});
  parameters[0].set_grad(shared.slice(0, 0, 2));
  for (const int first : {0, 1}) {
    parameters[1].set_grad(shared.slice(0, first, first + 2));
    EXPECT_REFUSED(clip(), "clip_grad_norm: gradients [2] and [2] share elements");
    EXPECT_EQ(floats(shared), (Floats{3, 4, 12, 0}));
  }
  parameters[0].set_grad(shared.slice(0, 0, 4, 2));
  parameters[1].set_grad(shared.slice(0, 1, 4, 2));
  EXPECT_EQ(clip().item(), 13);
  EXPECT_TRUE(is_close(shared * 13, tensor(Floats{3, 4, 12, 0})));
}

TEST_P(Clipping, InsideAStepTamesGradientsWhoseSquaresOverflow) {
  const Tensor weights = with_gradient({0, 0}, {3e20F, 4e20F});
  const SGD optimizer({weights}, {.lr = 1});
  const auto step = [&] { return optimizer.step({.max_grad_norm = 1}); };
  EXPECT_FLOAT_EQ(step().item(), 5e20F);
  EXPECT_FLOAT_EQ(compile(step)().item(), 5e20F);
  EXPECT_TRUE(is_close(weights, tensor(Floats{-1.2F, -1.6F})));
}

TEST_P(Clipping, HasANormWhereTheSquaresOverflow) {
  const Tensors parameters{with_gradient({0, 0}, {3e30F, 1}), with_gradient({0}, {4e30F})};
  EXPECT_FLOAT_EQ(clip_grad_norm(parameters, 5).item(), 5e30F);
  EXPECT_FLOAT_EQ(parameters[1].grad().item(), 4);
  EXPECT_TRUE(std::isinf(grad_norm({with_gradient({0, 0}, {1, -INFINITY})}).item()));
  EXPECT_TRUE(std::isnan(grad_norm({with_gradient({0, 0}, {NAN, 1})}).item()));
}

TEST_P(Clipping, HasANormWhereTheSquaresVanish) {
  for (const float size : {1e-9F, 1e-12F, 1e-21F, 1e-36F}) {
    const Tensors parameters{with_gradient({0, 0}, {3 * size, 0}), with_gradient({0}, {-4 * size})};
    const auto norm = [&] { return grad_norm(parameters); };
    EXPECT_FLOAT_EQ(norm().item(), 5 * size);
    EXPECT_FLOAT_EQ(compile(norm)().item(), 5 * size);
  }
  EXPECT_EQ(grad_norm({with_gradient({1}, {0})}).item(), 0);
}

TEST_P(Clipping, InsideAStepLeavesTheGradients) {
  const Tensors parameters{with_gradient({0}, {3}), with_gradient({0}, {4})};
  const SGD optimizer({parameters[0]}, {.lr = 1});
  optimizer.add_group({parameters[1]}, {.lr = 1});
  EXPECT_EQ(optimizer.step({.max_grad_norm = 1}).item(), 5);
  EXPECT_TRUE(is_close(concat(parameters), tensor(Floats{-0.6F, -0.8F}), 1e-6F));
  EXPECT_EQ(parameters[0].grad().item(), 3);
  EXPECT_FALSE(optimizer.step().defined());
}

TEST_ON_EVERY_BACK_END(Schedules);

TEST_P(Schedules, WarmUpAndThenFallByACosine) {
  const Tensor steps = arange(16);
  EXPECT_EQ(floats(warmup_schedule(steps.slice(0, 0, 6), 4)),
            (Floats{0.25F, 0.5F, 0.75F, 1, 1, 1}));
  EXPECT_EQ(floats(warmup_schedule(steps, 0)), Floats(16, 1));
  Floats expected{0.25F, 0.5F, 0.75F, 1};
  for (int step = 4; step < 16; ++step) {
    const double angle = std::numbers::pi * std::min(step - 4, 8) / 8;
    expected.push_back(static_cast<float>(0.1 + 0.9 * (1 + std::cos(angle)) / 2));
  }
  const CosineOptions options{.warmup_steps = 4, .total_steps = 12, .final_factor = 0.1};
  EXPECT_TRUE(is_close(cosine_schedule(steps, options), tensor(expected), 1e-6F));
  EXPECT_REFUSED(cosine_schedule(steps, {}), "total_steps");
  EXPECT_REFUSED(cosine_schedule(steps, {.warmup_steps = 5, .total_steps = 4}), "total_steps");
  EXPECT_REFUSED(warmup_schedule(steps, -1), "warmup_steps");
}

TEST_P(Schedules, AdvanceInsideACompiledStep) {
  const Tensor weight = with_gradient({0}, {1});
  const SGD optimizer({weight}, {.lr = 4});
  const auto step =
      compile([&] { optimizer.step({.lr_factor = warmup_schedule(optimizer.steps(), 4)}); });
  for (int count = 0; count < 5; ++count) step();
  EXPECT_EQ(weight.item(), -(1 + 2 + 3 + 4 + 4));
}

TEST_ON_EVERY_BACK_END(LossScaling);

TEST_P(LossScaling, SkipsAStepThatIsNotFinite) {
  const Tensors parameters = small_model();
  const Lamb optimizer({parameters[0], parameters[1], parameters[2]});
  const AdamW other({parameters[3], parameters[4]});
  const LossScaler scaler({.init_scale = 64, .growth_interval = 2});
  const auto body = [&] { return scaler.step({optimizer, other}); };
  const auto compiled = compile(body);
  draw_gradients(parameters, 0);
  EXPECT_EQ(body().item(), grad_norm(parameters).item() / 64);
  const auto snapshot = [&] {
    return std::tuple(values_of(parameters), values_of(optimizer.state_dict()),
                      values_of(other.state_dict()));
  };
  const auto before = snapshot();

  const Tensor spoiled = parameters[4].grad().select(0, 299).select(0, 8);
  spoiled.copy_(full({}, INFINITY));
  EXPECT_TRUE(std::isinf(body().item()));
  spoiled.copy_(full({}, NAN));
  EXPECT_TRUE(std::isnan(compiled().item()));
  EXPECT_TRUE(snapshot() == before);
  EXPECT_EQ(scaler.current_scale().item(), 16);

  spoiled.copy_(zeros({}));
  for (const float scale : {16.0F, 32.0F, 32.0F, 64.0F}) {
    compiled();
    EXPECT_EQ(scaler.current_scale().item(), scale);
  }
  EXPECT_EQ(other.steps().item<int>(), 5);
  EXPECT_REFUSED(scaler.step({optimizer, optimizer}), "in two of the optimizers");
}

TEST_P(LossScaling, SavesAGradientThatFloat16WouldLose) {
  const Tensor weight = zeros({1}, float16).set_requires_grad();
  const SGD optimizer({weight}, {.lr = 0x1p20});
  const LossScaler scaler;
  scaler.scale(sum(weight.to(float32)) * 0x1p-30).backward();
  EXPECT_EQ(scaler.step(optimizer).item(), 0x1p-30F);
  EXPECT_EQ(weight.item(), -0x1p-10F);
}

TEST_P(LossScaling, KeepsItsScaleFiniteAndAboveZero) {
  const Tensor weight = with_gradient({1}, {INFINITY});
  const SGD optimizer({weight});
  const LossScaler scaler(
      {.growth_factor = 0x1p100, .backoff_factor = 1e-30, .growth_interval = 1});
  scaler.step(optimizer);
  EXPECT_EQ(scaler.current_scale().item(), 0x1p-24F);
  weight.set_grad(zeros({1}));
  scaler.step(optimizer);
  scaler.step(optimizer);
  EXPECT_EQ(scaler.current_scale().item(), 0x1p76F);
  EXPECT_EQ(weight.item(), 1);

  const LossScaler resumed;
  resumed.load_state_dict(scaler.state_dict());
  EXPECT_EQ(resumed.current_scale().item(), 0x1p76F);
  EXPECT_REFUSED(resumed.load_state_dict({{"scale", ones({})}}), "missing: finite_steps");
  EXPECT_REFUSED(LossScaler({.init_scale = 0}), "init_scale");
  EXPECT_REFUSED(LossScaler({.growth_factor = 1}), "growth_factor");
  EXPECT_REFUSED(LossScaler({.backoff_factor = 1}), "backoff_factor");
  EXPECT_REFUSED(LossScaler({.growth_interval = 0}), "growth_interval");
}

}  // namespace
}  // namespace tenslet::optim
