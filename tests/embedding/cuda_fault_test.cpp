// Each call of the CUDA driver fails, on its double.
#include "cuda/fake/control.hpp"
#include "embedding/child.hpp"
#include "embedding/sweep.hpp"

namespace tenslet::testing {
namespace {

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
