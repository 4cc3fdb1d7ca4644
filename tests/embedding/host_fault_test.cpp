// The host's memory runs out: that of the CPU's tensors, and that of everything else.
#include <new>

#include <tenslet/interop.hpp>

#include "embedding/host_supply.hpp"
#include "embedding/sweep.hpp"

namespace tenslet::testing {
namespace {

class HostFaults : public ::testing::TestWithParam<Regime> {
 protected:
  void SetUp() override { set_default_device("cpu"); }
};
TEST_IN_EACH_REGIME(HostFaults);

TEST_P(HostFaults, EachAllocationOfAnObject) {
  sweep<std::bad_alloc>(GetParam(), {.arm = [](int skipped) { objects.arm(skipped); },
                                     .disarm = [] { return objects.disarm(); },
                                     .stride = 37});
}

TEST_P(HostFaults, EachAllocationOfASegment) {
  // A stream that has just been made has no segment yet, and the cap keeps them small.
  std::optional<StreamScope> scope;
  const Stream stream;
  const auto arm = [&](int skipped) {
    scope.emplace(stream);
    set_memory_limit(reserved_bytes() + (1 << 20));
    segments.arm(skipped);
  };
  const auto disarm = [&] {
    scope.reset();
    set_memory_limit(std::nullopt);
    return segments.disarm();
  };
  sweep<OutOfMemoryError>(GetParam(), {.arm = arm, .disarm = disarm});
}

/// A step of many launches: two optimizers under a loss scale, with groups, dtypes and layouts that
/// cannot share one.
class Stepper {
 public:
  explicit Stepper(bool is_compiled) {
    adam_.add_group({weights_[2]}, {.lr = 0.2});
    for (const Tensor& weight : weights_) weight.set_grad(weight.detach().clone());
    if (is_compiled) step = compile(step);
    step();
  }

  Bytes state() const {
    NamedTensors weights;
    for (const Tensor& weight : weights_) weights.emplace(std::to_string(weights.size()), weight);
    return joined_bytes({weights, adam_.state_dict(), lamb_.state_dict(), scaler_.state_dict()});
  }

  std::function<Tensor()> step = [this] {
    return scaler_.step({adam_, lamb_}, {.max_grad_norm = 1});
  };

 private:
  static Tensor leaf(const Tensor& values) { return values.detach().set_requires_grad(true); }

  std::vector<Tensor> weights_{leaf(full({4}, 1)), leaf(full({4}, 2, bfloat16)), leaf(full({4}, 3)),
                               leaf(full({4}, 4))};
  optim::Adam adam_{{weights_[0], weights_[1]}, {.lr = 0.1}};
  optim::Lamb lamb_{{weights_[3]}, {.lr = 0.1}};
  optim::LossScaler scaler_{{.init_scale = 2, .growth_interval = 2}};
};

/// The step is tried on a stream of its own, and looked at from another. Its launches come
/// among its last allocations, so a quick run takes few of the earlier ones.
void sweep_step(bool is_compiled) {
  const Stream stream;
  Stepper undisturbed(is_compiled);
  const Bytes before = undisturbed.state();
  int needed = 0;
  {
    const StreamScope scope(stream);
    needed = allocations_of(undisturbed.step);
  }
  const Bytes after = undisturbed.state();

  int errors = 0;
  for (int skipped = 0; skipped <= needed;) {
    SCOPED_TRACE("after " + std::to_string(skipped) + " of " + std::to_string(needed) + " calls");
    Stepper stepper(is_compiled);
    bool has_thrown = false;
    {
      const StreamScope scope(stream);
      objects.arm(skipped);
      try {
        stepper.step();
      } catch (const std::bad_alloc&) {
        has_thrown = true;
      }
      objects.disarm();
    }
    if (has_thrown) {
      ++errors;
      ASSERT_TRUE(stepper.state() == before);
      stepper.step();
    }
    ASSERT_TRUE(stepper.state() == after);
    skipped += is_thorough() || skipped >= needed - 150 ? 1 : 49;
  }
  EXPECT_GT(errors, 0);
}

class HostStep : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(, HostStep, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "compiled" : "eager"; });

TEST_P(HostStep, IsWholeOrNothingOnTheCpu) {
  set_default_device("cpu");
  sweep_step(GetParam());
}

TEST_P(HostStep, IsWholeOrNothingOnWebGpu) {
  try {
    set_default_device("webgpu");
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  sweep_step(GetParam());
}

TEST(HostMemory, NoneIsNeededToUnwind) {
  set_default_device("cpu");
  const Model model;
  const std::int64_t before = settled_bytes();
  {
    const StreamScope outer{Stream()};
    const Tensor history = model(Model::batch(0));
    const StreamScope inner{Stream()};
    const Tensor shared = history + 1;
    const SharedView loan = lend(zeros({2}));
    objects.arm(0);
  }
  objects.disarm();
  EXPECT_EQ(settled_bytes(), before);
}

}  // namespace
}  // namespace tenslet::testing
