// Each call of the CUDA driver fails, on its double.
#include <cstdio>

#include <tenslet/interop.hpp>
#include <tenslet/profile.hpp>

#include "cuda/fake/control.hpp"
#include "embedding/child.hpp"
#include "embedding/sweep.hpp"
#include "io/scratch.hpp"

namespace tenslet::testing {
namespace {

Fault failing(CUresult result) {
  return {.arm = [result](int skipped) { fake_cuda::fail_call_but_no_launch(result, skipped); },
          .disarm = [] { return !fake_cuda::cancel_failure(); },
          // The double computes nothing.
          .is_undone = false,
          .holdings =
              [] {
                fake_cuda::take_activity();
                return fake_cuda::holdings().objects;
              },
          .stride = 3};
}

class CudaFaults : public ::testing::TestWithParam<Regime> {
 protected:
  void SetUp() override {
    set_default_device("cuda");
    // A stream takes its pinned pages when it first needs them, and then keeps them.
    tensor(std::vector<float>(1 << 20));
  }
  void TearDown() override { EXPECT_EQ(fake_cuda::take_violations(), Strings()); }
};
TEST_IN_EACH_REGIME(CudaFaults);

TEST_P(CudaFaults, EachCallFails) { sweep<DeviceError>(GetParam(), failing(CUDA_ERROR_UNKNOWN)); }

TEST_P(CudaFaults, EachCallRunsOutOfMemory) {
  sweep<OutOfMemoryError>(GetParam(), failing(CUDA_ERROR_OUT_OF_MEMORY));
}

/// The double computes nothing, so the kernels that ran stand for the step's effect.
std::vector<std::pair<std::string, std::size_t>> kernels_run() {
  synchronize();
  std::vector<std::pair<std::string, std::size_t>> kernels;
  for (const fake_cuda::KernelRun& run : fake_cuda::take_activity().kernels) {
    kernels.emplace_back(run.name, run.pointers.size());
  }
  return kernels;
}

TEST_P(CudaFaults, AStepRunsEachKernelOnceOrNone) {
  // So many that the update is one launch of two kernels.
  std::vector<Tensor> weights(600);
  for (Tensor& weight : weights) {
    weight = empty({4}).set_requires_grad(true);
    weight.set_grad(empty({4}));
  }
  const optim::Adam optimizer(weights);
  optimizer.step();
  const auto make_step = [&] {
    std::function<void()> step = [&] { optimizer.step(); };
    if (GetParam().is_compiled) step = compile(step);
    for (int taken = 0; taken < GetParam().earlier_steps; ++taken) step();
    kernels_run();
    return step;
  };
  make_step()();
  const auto whole = kernels_run();
  ASSERT_EQ(whole.size(), 5);

  bool has_come = true;
  for (int skipped = 0; has_come; ++skipped) {
    SCOPED_TRACE("after " + std::to_string(skipped) + " calls");
    const auto step = make_step();
    fake_cuda::fail_call_but_no_launch(CUDA_ERROR_UNKNOWN, skipped);
    try {
      step();
    } catch (const DeviceError&) {
      ASSERT_TRUE(kernels_run().empty());
      step();
    }
    has_come = !fake_cuda::cancel_failure();
    ASSERT_EQ(kernels_run(), whole);
  }
}

/// From nothing: the context, the streams and the modules are made under failures too. What a try
/// has made is kept, so each fails one call later than the last.
const Role start_cold("start_cold", [](const Strings& arguments) {
  set_default_device("cuda");
  int skipped = 0;
  for (bool has_come = true; has_come; ++skipped) {
    fake_cuda::fail_call_but_no_launch(CUDA_ERROR_UNKNOWN, skipped);
    try {
      Trainer trainer({.is_compiled = arguments[0] == "compiled"});
      const StreamScope scope{Stream()};
      trainer.step().item();
    } catch (const DeviceError&) {
      // As it should be.
    }
    has_come = !fake_cuda::cancel_failure();
  }
  // All that may be left is the generator's state.
  std::printf("%d\n", static_cast<int>(stats().bytes_in_use));
});

/// A crash spoils the context for good.
const Role crash("crash", [](const Strings& arguments) {
  set_default_device("cuda");
  Trainer trainer({.is_compiled = arguments[0] == "compiled", .earlier_steps = 1});
  fake_cuda::crash_next_kernel();
  for (int round = 0; round < 2; ++round) {
    try {
      trainer.step().item();
    } catch (const DeviceError&) {
      std::puts("refused");
    }
  }
  std::printf("%g\n", sum(ones({3}, float32, "cpu")).item());
});

/// Refuses one launch of a step, and then tries each way of getting at the weight.
const Role refuse("refuse", [](const Strings& arguments) {
  set_default_device("cuda");
  const Tensor weight = empty({4}).set_requires_grad(true);
  weight.set_grad(empty({4}));
  const optim::Adam optimizer({weight});
  const Stream other;
  std::function<void()> step = [&] { optimizer.step(); };
  if (arguments[0] == "compiled") step = compile(step);
  step();
  const char* function = arguments[0] == "eager" ? "cuLaunchKernel" : "cuGraphLaunch";
  fake_cuda::fail_call(function, CUDA_ERROR_OUT_OF_MEMORY, std::stoi(arguments[1]));

  const std::function<void()> attempts[]{
      [&] { arguments[0] == "profiled" ? void(profile(step)) : step(); },
      [&] { weight.to_vector<float>(); },
      [&] {
        const StreamScope scope(other);
        weight.to_vector<float>();
      },
      [&] { lend(weight.detach()); }, [&] { save(arguments[2], optimizer.state_dict()); }};
  for (const auto& attempt : attempts) {
    try {
      attempt();
      std::puts("allowed");
    } catch (const DeviceError& error) {
      if (std::string_view(error.what()).find("is lost") == std::string::npos)
        std::puts(error.what());
    }
  }
  std::printf("%g\n", sum(ones({3}, float32, "cpu")).item());
});

TEST(CudaProcess, CannotReadOrSaveAStepOfWhichALaunchWasRefused) {
  const Scratch scratch;
  const std::string file = scratch / "state.safetensors";
  const std::pair<const char*, const char*> refusals[]{
      {"eager", "0"}, {"eager", "2"}, {"eager", "3"}, {"compiled", "0"}, {"profiled", "1"}};
  for (const auto& [mode, skipped] : refusals) {
    EXPECT_EQ(Child(refuse, {mode, skipped, file}).finish(), "3\n") << mode << " " << skipped;
    EXPECT_FALSE(fs::exists(file));
  }
}

TEST(CudaProcess, StartsThroughFailures) {
  for (const char* mode : {"eager", "compiled"}) {
    EXPECT_EQ(Child(start_cold, {mode}).finish(), "256\n");
  }
}

TEST(CudaProcess, OutlivesACrashedKernel) {
  for (const char* mode : {"eager", "compiled"}) {
    EXPECT_EQ(Child(crash, {mode}).finish(), "refused\nrefused\n3\n");
  }
}

}  // namespace
}  // namespace tenslet::testing
