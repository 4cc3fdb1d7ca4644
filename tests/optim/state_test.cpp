// Saving, loading and moving an optimizer's state.
#include <tenslet/profile.hpp>

#include "core/lazy_backend.hpp"
#include "io/scratch.hpp"
#include "optim/support.hpp"

namespace tenslet::optim {
namespace {

/// The CPU, or on the CPU a test device.
Device elsewhere() {
  static const Device lazy = testing::LazyDevice::make().device;
  return default_device().kind() == DeviceKind::cpu ? lazy : Device("cpu");
}

struct Training {
  Training() : optimizer({parameters[0], parameters[1], parameters[2]}, {.lr = 0.01}) {
    optimizer.add_group({parameters[3], parameters[4]}, {.lr = 0.02, .weight_decay = 0.1});
  }

  void run(unsigned first, unsigned last) const {
    for (unsigned step = first; step < last; ++step) {
      draw_gradients(parameters, step);
      if (step < 5) parameters[3].set_grad({});
      if (step == 1) optimizer.set_lr(0.03, 1);
      optimizer.step({.max_grad_norm = 1, .lr_factor = warmup_schedule(optimizer.steps(), 6)});
    }
  }

  void take_weights(const Training& other) const {
    for (std::size_t at = 0; at < parameters.size(); ++at) {
      parameters[at].detach().copy_(other.parameters[at].detach());
    }
  }

  Tensors parameters = small_model();
  Lamb optimizer;
};

void expect_straight_run(const Training& training) {
  const Training straight;
  straight.run(0, 8);
  EXPECT_TRUE(values_of(training.parameters) == values_of(straight.parameters));
  EXPECT_TRUE(values_of(training.optimizer.state_dict()) ==
              values_of(straight.optimizer.state_dict()));
}

TEST_ON_EVERY_BACK_END(State);

TEST_P(State, MovesAwayAndBackWithoutChangingABit) {
  const Training training;
  training.run(0, 3);
  training.optimizer.to(elsewhere());
  for (const auto& [name, value] : training.optimizer.state_dict()) {
    EXPECT_EQ(value.device(), elsewhere()) << name;
  }
  EXPECT_REFUSED(training.optimizer.step(), "but the state is on");
  training.optimizer.to(default_device());
  training.run(3, 8);
  expect_straight_run(training);
}

TEST_P(State, PassesThroughAFileWithoutChangingABit) {
  const testing::Scratch scratch;
  const Training first;
  first.run(0, 3);
  save(scratch / "state.safetensors", first.optimizer.state_dict());

  // Whether the optimizer that loads it is new or has gone further, and whichever is loaded first.
  for (const unsigned steps : {0, 7}) {
    const Training resumed;
    resumed.run(0, steps);
    if (steps == 0) resumed.take_weights(first);
    resumed.optimizer.load_state_dict(load(scratch / "state.safetensors", "cpu"));
    if (steps != 0) resumed.take_weights(first);
    resumed.run(3, 8);
    expect_straight_run(resumed);
  }
}

TEST_P(State, ReachesAStepThatIsAlreadyCompiled) {
  const Tensor weight = with_gradient({0}, {1});
  const SGD optimizer({weight}, {.lr = 1, .momentum = 0.5});
  const auto step = compile([&] { optimizer.step(); });
  step();
  NamedTensors values = optimizer.state_dict();
  values["state.0.momentum_buffer"] = full({1}, 6);
  optimizer.load_state_dict(values);
  step();
  EXPECT_EQ(weight.item(), -5);
  optimizer.to(elsewhere()).to(default_device());
  step();
  EXPECT_EQ(weight.item(), -8);
  EXPECT_EQ(optimizer.state_dict().at("state.0.momentum_buffer").item(), 3);
}

TEST_P(State, IsTheSameUnderAProfiler) {
  const Training plain;
  const Training profiled;
  plain.run(0, 11);
  profiled.run(0, 6);
  unsigned step = 6;
  const Profile found = profile(
      [&] {
        profiled.run(step, step + 1);
        ++step;
      },
      {.repeats = 2});
  EXPECT_FALSE(found.kernels.empty());
  EXPECT_TRUE(values_of(profiled.optimizer.state_dict()) ==
              values_of(plain.optimizer.state_dict()));
}

TEST_P(State, IsLoadedWholeOrNotAtAll) {
  const Training training;
  training.run(0, 2);
  const auto before = values_of(training.optimizer.state_dict());
  const Training other;
  other.run(0, 6);
  NamedTensors values = other.optimizer.state_dict();
  values["group.0.lr"] = full({}, -1);
  EXPECT_REFUSED(training.optimizer.load_state_dict(values), "group.0.lr must be");
  values.erase("state.0.exp_avg");
  values.erase("state.0.exp_avg_sq");
  values["state.9.exp_avg"] = zeros({1});
  values["state.1.master"] = zeros({3});
  for (const char* fault :
       {"missing: state.0.exp_avg", "extra: state.9.exp_avg", "misshapen: state.1.master"}) {
    EXPECT_REFUSED(training.optimizer.load_state_dict(values), fault);
  }
  EXPECT_TRUE(values_of(training.optimizer.state_dict()) == before);
}

TEST_P(State, IsRefusedByAnotherKindOfOptimizer) {
  const Tensors parameters{with_gradient({1}, {1})};
  const std::map<std::string, Optimizer> kinds{
      {"SGD", SGD(parameters)},         {"Adam", Adam(parameters)},
      {"AdamW", AdamW(parameters)},     {"RMSprop", RMSprop(parameters)},
      {"Adagrad", Adagrad(parameters)}, {"Lamb", Lamb(parameters)}};
  kinds.at("AdamW").step();
  for (const auto& [loader, optimizer] : kinds) {
    const std::string start = "is " + loader + ", but the state was saved by ";
    for (const auto& [saver, other] : kinds) {
      if (loader == saver) continue;
      EXPECT_REFUSED(optimizer.load_state_dict(other.state_dict()), start + saver);
    }
  }
  EXPECT_EQ(kinds.at("Lamb").steps().item<int>(), 0);
}

/// The tensors whose names start with `prefix`, without it.
NamedTensors section(const NamedTensors& file, const std::string& prefix) {
  NamedTensors part;
  for (const auto& [name, value] : file) {
    if (name.starts_with(prefix)) part.emplace(name.substr(prefix.size()), value);
  }
  return part;
}

/// The file was written by commit f540084, whose states did not name their optimizer. It holds the
/// state after three steps of this loop on the CPU, and the losses and the scale of four more.
template <class Kind>
void expect_to_resume(const std::string& name, const typename Kind::Options& options) {
  SCOPED_TRACE(name);
  const NamedTensors file = load(TENSLET_TEST_DATA "/states_f540084.safetensors");
  const NamedTensors saved = section(file, name + ".");
  const Tensor weight = saved.at("weight").set_requires_grad();
  const Tensor bias = saved.at("float16_bias").set_requires_grad();
  const Kind optimizer({weight}, options);
  optimizer.add_group({bias}, options);
  const LossScaler scaler({.growth_interval = 2});
  optimizer.load_state_dict(section(saved, "optimizer."));
  scaler.load_state_dict(section(saved, "scaler."));

  for (const float expected : floats(saved.at("losses"))) {
    const Tensor error = matmul(file.at("x"), weight) + bias.to(float32) - file.at("y");
    const Tensor loss = mean(error * error);
    EXPECT_NEAR(loss.item(), expected, 1e-5 * expected);
    scaler.scale(loss).backward();
    scaler.step(optimizer);
    optimizer.zero_grad();
  }
  EXPECT_EQ(scaler.current_scale().item(), saved.at("last_scale").item());
}

TEST_P(State, OfAnEarlierReleaseResumesToTheSameLosses) {
  expect_to_resume<SGD>("SGD", {.momentum = 0.9});
  expect_to_resume<Adam>("Adam", {.amsgrad = true});
  expect_to_resume<AdamW>("AdamW", {});
  expect_to_resume<RMSprop>("RMSprop", {.momentum = 0.5, .centered = true});
  expect_to_resume<Adagrad>("Adagrad", {});
  expect_to_resume<Lamb>("Lamb", {});
}

TEST_P(State, MustMatchItsParameters) {
  const Tensors parameters{with_gradient({1}, {1}), with_gradient({1}, {1})};
  EXPECT_REFUSED(Adam({parameters[0], ones({1}, float32, elsewhere())}), "on one device");
  const Adam optimizer(parameters);
  optimizer.step();
  const float moved = parameters[0].item();
  parameters[1].set_data(ones({2}));
  EXPECT_REFUSED(optimizer.step(), "has become [2]");
  parameters[1].set_data(ones({1}, float32, elsewhere()));
  EXPECT_REFUSED(optimizer.step(), "but the state is on");
  EXPECT_EQ(parameters[0].item(), moved);
  EXPECT_EQ(optimizer.steps().item<int>(), 1);
}

}  // namespace
}  // namespace tenslet::optim
