// Which parameters a step touches, what it costs, and how it behaves inside compile.
#include "optim/support.hpp"

namespace tenslet::optim {
namespace {

TEST_ON_EVERY_BACK_END(Steps);

TEST_P(Steps, SkipParametersWithoutAGradientAndCountEachAlone) {
  Tensors parameters;
  for (int count = 0; count < 4; ++count) parameters.push_back(with_gradient({0, 0}, {1, -1}));
  const Adam optimizer(parameters, {.lr = 0.1});
  parameters[1].set_grad({});
  optimizer.step();
  EXPECT_EQ(floats(parameters[1]), (Floats{0, 0}));
  EXPECT_FALSE(optimizer.state_dict().contains("state.1.exp_avg"));

  // With any count but its own, its first step would not be the whole rate.
  parameters[1].set_grad(tensor(Floats{1, -1}));
  parameters[2].set_grad({});
  optimizer.step();
  EXPECT_TRUE(is_close(concat(parameters),
                       tensor(Floats{-0.2F, 0.2F, -0.1F, 0.1F, -0.1F, 0.1F, -0.2F, 0.2F}), 1e-6F));
  EXPECT_EQ(ints(optimizer.state_dict().at("group.0.steps")), (Ints{2, 1, 1, 2}));
  EXPECT_EQ(optimizer.steps().item<int>(), 2);

  optimizer.zero_grad();
  EXPECT_FALSE(parameters[0].grad().defined());
}

TEST_P(Steps, MoveATiedParameterOnce) {
  const Tensor weight = ones({2, 2}).set_requires_grad();
  const Tensor tied = weight.T();
  const SGD optimizer({tied, weight, weight}, {.lr = 0.25});
  (sum(weight) + sum(tied)).backward();
  optimizer.step();
  EXPECT_EQ(optimizer.parameters().size(), 1U);
  EXPECT_EQ(floats(weight), Floats(4, 0.5F));
  EXPECT_REFUSED(optimizer.add_group({tied}, {}), "in two groups");
  EXPECT_EQ(optimizer.group_count(), 1U);
}

TEST_P(Steps, RefuseWhatCannotBeAParameter) {
  const Tensor weight = ones({4}).set_requires_grad();
  EXPECT_REFUSED(SGD(Tensors{}), "no parameters");
  EXPECT_REFUSED(SGD({weight, Tensor()}), "not defined");
  EXPECT_REFUSED(SGD({zeros({2}, int32)}), "must be float32");
  EXPECT_REFUSED(SGD({weight * 2}), "was computed from");
  EXPECT_REFUSED(SGD({ones({1}).expand({3})}), "repeats its elements");
  EXPECT_REFUSED(SGD({weight, weight.detach().slice(0, 1)}), "share elements");
  EXPECT_ERROR(UnsupportedError, compile([&] { return SGD({weight}).steps(); })(), "outside");
}

TEST_P(Steps, GiveEachGroupItsOwnSettings) {
  const Tensors parameters{with_gradient({1}, {1}), with_gradient({1}, {1})};
  const SGD optimizer({parameters[0]}, {.lr = 0.5});
  const auto step = compile([&] { optimizer.step(); });
  step();
  EXPECT_EQ(optimizer.add_group({parameters[1]}, {.lr = 0.25, .weight_decay = 1}), 1U);
  step();
  EXPECT_EQ(floats(concat(parameters)), (Floats{0, 0.5F}));
  optimizer.set_lr(2, 1);
  step();
  EXPECT_EQ(floats(concat(parameters)), (Floats{-0.5F, -2.5F}));
  optimizer.set_lr(full({1}, 4, bfloat16));
  EXPECT_EQ(optimizer.lr(0).item(), 4);
  EXPECT_EQ(optimizer.lr(1).item(), 4);
}

TEST_P(Steps, TreatAnyViewAsItsCopy) {
  const Tensor flat = noise({5000}, 1, float32);
  const Tensor wide = noise({20, 60}, 2, float32);
  const Floats before = floats(wide);
  const Tensors views{flat.slice(0, 1, 2500),      flat.slice(0, 2500).reshape({50, 50}).T(),
                      wide.slice(1, 0, 40, 2),     empty({0, 3}),
                      wide.slice(1, 1, 40, 2).T(), noise({9, 9}, 3, float32)};
  Tensors copies;
  for (const Tensor& view : views) copies.push_back(empty(view.shape()).copy_(view));
  const Lamb on_views(views, {.lr = 0.1});
  const Lamb on_copies(copies, {.lr = 0.1});
  for (unsigned step = 0; step < 3; ++step) {
    draw_gradients(copies, step);
    copies.back().set_grad(ones({1}).expand({9, 9}));
    for (std::size_t at = 0; at < views.size(); ++at) views[at].set_grad(copies[at].grad());
    if (step == 1) views[1].set_grad(views[1].clone().copy_(copies[1].grad()));
    EXPECT_TRUE(
        is_close(on_views.step({.max_grad_norm = 1}), on_copies.step({.max_grad_norm = 1})));
  }
  for (std::size_t at = 0; at < views.size(); ++at) EXPECT_TRUE(is_close(views[at], copies[at]));
  EXPECT_EQ(floats(wide.slice(1, 40)), floats(tensor(before, Shape{20, 60}).slice(1, 40)));
}

TEST_P(Steps, TakeWeightsThatWereLoadedOverTheirMasters) {
  nn::Module model;
  const Tensor weight = model.add_parameter("weight", ones({2}, bfloat16));
  weight.set_grad(full({2}, 0x1p-10, bfloat16));
  const SGD optimizer(model.parameters(), {.lr = 1});
  const auto step = compile([&] { optimizer.step(); });
  step();
  model.load_state_dict({{"weight", tensor(Floats{1, 8})}});
  step();
  EXPECT_EQ(floats(optimizer.state_dict().at("state.0.master")),
            (Floats{1 - 0x1p-9F, 8 - 0x1p-10F}));

  model.to(float32);
  weight.set_grad(ones({2}));
  step();
  EXPECT_EQ(floats(weight), (Floats{0, 7}));
  EXPECT_FALSE(optimizer.state_dict().contains("state.0.master"));
}

TEST_P(Steps, FollowAChangingRateWhenCompiled) {
  const Tensor weight = with_gradient({0}, {1});
  const Adam optimizer({weight});
  int traces = 0;
  const auto step = compile([&] {
    ++traces;
    optimizer.step();
  });
  for (const double lr : {0.1, 0.01, 0.001}) {
    optimizer.set_lr(lr);
    step();
  }
  EXPECT_NEAR(weight.item(), -0.111, 1e-7);
  EXPECT_EQ(traces, 1);
}

/// Ten whole steps on a sum of squares, with all that a step can be given.
std::vector<Floats> train(bool is_compiled) {
  const Tensors parameters = small_model();
  const Lamb optimizer(parameters, {.lr = 0.05, .weight_decay = 0.01});
  const LossScaler scaler({.init_scale = 4, .growth_interval = 3});
  const auto body = [&] {
    Tensor loss = zeros({});
    for (const Tensor& parameter : parameters) {
      const Tensor wide = parameter.to(float32);
      loss = loss + sum(wide * wide);
    }
    scaler.scale(loss).backward();
    const Tensor factor =
        cosine_schedule(optimizer.steps(), {.warmup_steps = 2, .total_steps = 10});
    scaler.step(optimizer, {.max_grad_norm = 1, .lr_factor = factor});
    optimizer.zero_grad();
    return loss;
  };
  const auto compiled = compile(body);
  const Stats before = stats(default_device());
  Tensors losses;
  for (int step = 0; step < 10; ++step) losses.push_back(is_compiled ? compiled() : body());
  const Stats after = stats(default_device());
  EXPECT_EQ(after.uploads, before.uploads);
  EXPECT_EQ(after.downloads, before.downloads);
  EXPECT_EQ(after.syncs, before.syncs);
  EXPECT_LT(losses.back().item(), 0.75 * losses.front().item());
  EXPECT_EQ(scaler.current_scale().item(), 32);
  return values_of(parameters);
}

TEST_P(Steps, StayOnTheDeviceAndRepeatBitForBit) {
  const std::vector<Floats> eager = train(false);
  const std::vector<Floats> compiled = train(true);
  EXPECT_TRUE(train(false) == eager);
  EXPECT_TRUE(train(true) == compiled);
  for (const std::size_t at : {0, 2, 3}) {
    EXPECT_TRUE(is_close(tensor(compiled[at]), tensor(eager[at])));
  }
}

TEST_P(Steps, TakeAFewLaunchesForAThousandTensors) {
  if (default_device().kind() == DeviceKind::webgpu) {
    GTEST_SKIP() << "a dispatch takes only as many tensors as it has bindings for";
  }
  Tensors parameters;
  for (int number = 0; number < 1100; ++number) {
    const Shape shape{number % 40 + 1};
    parameters.push_back(zeros(shape));
    if (number % 11 != 0) parameters.back().set_grad(full(shape, number % 2 == 0 ? 1 : -1));
  }
  const AdamW optimizer(parameters, {.lr = 0.25, .weight_decay = 0});
  optimizer.step();
  const std::int64_t before = stats(default_device()).launches;
  optimizer.step();
  EXPECT_LE(stats(default_device()).launches - before, 6);

  Floats expected;
  for (int number = 0; number < 1100; ++number) {
    const float moved = number % 2 == 0 ? -0.5F : 0.5F;
    expected.insert(expected.end(), number % 40 + 1, number % 11 != 0 ? moved : 0);
  }
  EXPECT_TRUE(is_close(concat(parameters), tensor(expected), 1e-6F));
}

TEST_P(Steps, SpoilAHistoryThatSavedTheOldWeights) {
  const Tensors parameters{with_gradient({2}, {1}), with_gradient({3}, {1})};
  const Tensor product = parameters[0] * parameters[1];
  SGD(parameters).step();
  EXPECT_THROW(product.backward(), Error);
}

}  // namespace
}  // namespace tenslet::optim
