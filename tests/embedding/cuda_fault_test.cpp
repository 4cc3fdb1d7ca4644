// Each call of the CUDA driver fails, on its double.
#include <cstdlib>

#include "cuda/fake/control.hpp"
#include "embedding/child.hpp"
#include "embedding/sweep.hpp"

namespace tenslet::testing {
namespace {

/// The sweeps count on each call coming in its turn. tests/cuda/hurry_test.cpp fails a courier's.
[[gnu::constructor]] void forbid_couriers() { ::setenv("TENSLET_CUDA_COURIERS", "0", 1); }

Fault failing(CUresult result) {
  return {.arm = [result](int skipped) { fake_cuda::fail_call("cu", result, skipped); },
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
  ASSERT_EQ(whole.size(), 4);

  bool has_come = true;
  for (int skipped = 0; has_come; ++skipped) {
    SCOPED_TRACE("after " + std::to_string(skipped) + " calls");
    const auto step = make_step();
    fake_cuda::fail_call("cu", CUDA_ERROR_UNKNOWN, skipped);
    try {
      step();
    } catch (const DeviceError&) {
      ASSERT_TRUE(kernels_run().empty());
      step();
    }
    has_come = !fake_cuda::cancel_failure();
    // Whatever is left may be refused again.
    fake_cuda::fail_call("cuLaunchKernel", CUDA_ERROR_UNKNOWN);
    bool is_refused = false;
    try {
      synchronize();
    } catch (const DeviceError&) {
      is_refused = true;
    }
    ASSERT_NE(is_refused, fake_cuda::cancel_failure());
    ASSERT_EQ(kernels_run(), whole);
  }
}

TEST_P(CudaFaults, TheRestOfAStepGivesUpItsMemoryWhenThatIsNeeded) {
  constexpr std::int64_t floats = 4 << 20;
  release_cached_memory();
  {
    const Tensor weight = empty({floats}).set_requires_grad(true);
    weight.set_grad(empty({floats}));
    const optim::Adam optimizer({weight});
    optimizer.step();
    fake_cuda::fail_call("cuLaunchKernel", CUDA_ERROR_UNKNOWN, 1);
    optimizer.step();
    ASSERT_FALSE(fake_cuda::cancel_failure());
  }
  set_memory_limit(reserved_bytes());
  EXPECT_NO_THROW(empty({2 * floats}));
  set_memory_limit(std::nullopt);
}

/// From nothing: the context, the streams and the modules are made under failures too. What a try
/// has made is kept, so each fails one call later than the last.
const Role start_cold("start_cold", [](const Strings& arguments) {
  set_default_device("cuda");
  int skipped = 0;
  for (bool has_come = true; has_come; ++skipped) {
    fake_cuda::fail_call("cu", CUDA_ERROR_UNKNOWN, skipped);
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
