// The Vulkan driver beneath WebGPU runs out of memory, or loses the device.
#include <array>

#include "embedding/child.hpp"
#include "embedding/failing_vulkan.hpp"
#include "embedding/sweep.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_view_literals;

constexpr std::array buffer_calls{"vkCreateBuffer"sv, "vkAllocateMemory"sv};
constexpr std::array queue_calls{"vkQueueSubmit"sv,
                                 "vkWaitSemaphores"sv,
                                 "vkWaitSemaphoresKHR"sv,
                                 "vkGetSemaphoreCounterValue"sv,
                                 "vkGetSemaphoreCounterValueKHR"sv,
                                 "vkWaitForFences"sv,
                                 "vkGetFenceStatus"sv};
constexpr std::array kernel_calls{"vkCreateShaderModule"sv, "vkCreatePipelineLayout"sv,
                                  "vkCreateComputePipelines"sv, "vkCreateDescriptorSetLayout"sv,
                                  "vkCreateDescriptorPool"sv};

class OnWebGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      set_default_device("webgpu");
    } catch (const DeviceError& error) {
      const char* required = std::getenv("TENSLET_REQUIRE");
      ASSERT_FALSE(required && std::string(required).find("webgpu") != std::string::npos)
          << error.what();
      GTEST_SKIP() << error.what();
    }
  }
};

class WebGpuFaults : public OnWebGpu, public ::testing::WithParamInterface<Regime> {};
TEST_IN_EACH_REGIME(WebGpuFaults);

TEST_P(WebGpuFaults, EachBufferRunsOutOfMemory) {
  const auto arm = [](int skipped) {
    failing_vulkan::fail_from(buffer_calls, failing_vulkan::out_of_device_memory, skipped);
  };
  sweep<OutOfMemoryError>(GetParam(),
                          {.arm = arm, .disarm = failing_vulkan::stop_failing, .stride = 17});
}

/// Each loss takes a process, which has to compile its shaders, so the step is the smallest.
const Role lose("lose", [](const Strings& arguments) {
  set_default_device("webgpu");
  using Names = std::span<const std::string_view>;
  failing_vulkan::fail_from(arguments[0] == "kernels" ? Names(kernel_calls) : Names(queue_calls),
                            std::stoi(arguments[1]), std::stoi(arguments[2]));
  try {
    const Tensor weight = tensor<float>({1}).set_requires_grad(true);
    const optim::SGD optimizer({weight}, {.lr = 0.25});
    const auto step = [&] {
      optimizer.zero_grad();
      (weight * weight).backward();
      optimizer.step();
    };
    const auto compiled = compile(step);
    step();
    compiled();
    compiled();
    std::printf("%g\n", weight.item());
  } catch (const DeviceError&) {
    failing_vulkan::stop_failing();
    try {
      // Either the device works or it says that it is lost.
      release_cached_memory();
      if (tensor<float>({2}).item() == 2) std::puts("refused");
    } catch (const DeviceError& error) {
      std::puts(std::string_view(error.what()).find("is lost") != std::string_view::npos
                    ? "refused"
                    : error.what());
    }
  }
});

void sweep_losses(const char* calls, std::int32_t result, int stride) {
  int points = 0;
  for (std::string printed; printed != "0.125\n"; ++points) {
    const int skipped = points * (is_thorough() ? 1 : stride);
    printed = Child(lose, {calls, std::to_string(result), std::to_string(skipped)}).finish();
    ASSERT_TRUE(printed == "refused\n" || printed == "0.125\n")
        << "after " << skipped << " calls: " << printed;
  }
  ::testing::Test::RecordProperty("points", points - 1);
  EXPECT_GT(points, 1);
}

TEST_F(OnWebGpu, ALostDeviceIsAnError) { sweep_losses("queue", failing_vulkan::device_lost, 3); }

TEST_F(OnWebGpu, AQueueWithoutMemoryIsAnError) {
  sweep_losses("queue", failing_vulkan::out_of_device_memory, 7);
}

TEST_F(OnWebGpu, AKernelWithoutMemoryIsAnError) {
  sweep_losses("kernels", failing_vulkan::out_of_device_memory, 7);
}

}  // namespace
}  // namespace tenslet::testing
