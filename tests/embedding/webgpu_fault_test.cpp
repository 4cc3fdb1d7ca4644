// The Vulkan driver beneath WebGPU runs out of memory, or loses the device.
#include <dlfcn.h>

#include <array>

#include "embedding/child.hpp"
#include "embedding/failing_vulkan.hpp"
#include "embedding/sweep.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_view_literals;

constexpr std::array buffer_calls{"vkCreateBuffer"sv, "vkAllocateMemory"sv, "vkBindBufferMemory"sv};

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

/// Each loss takes a process, which has to compile its shaders, so the step is the smallest. The
/// device is found and opened under the failure too.
const Role lose("lose", [](const Strings& arguments) {
#ifdef __SANITIZE_ADDRESS__
  // Where no adapter is found the driver is unloaded, and what its statics held would count as
  // lost.
  ::dlopen("libvulkan_lvp.so", RTLD_NOW);
#endif
  if (arguments[0] == "basic") failing_vulkan::pose_as_basic_driver();
  const std::array<std::string_view, 1> function{arguments[1]};
  failing_vulkan::fail_from(function, std::stoi(arguments[2]), std::stoi(arguments[3]));
  try {
    set_default_device("webgpu");
  } catch (const DeviceError& error) {
    std::puts(failing_vulkan::stop_failing() ? "lost" : error.what());
    return;
  }
  try {
    const Event start;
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
    Event().seconds_since(start);
    const double result = weight.item();
    if (result != 0.125) std::printf("wrong: %g\n", result);
    std::puts(failing_vulkan::stop_failing() ? "survived" : "undisturbed");
    return;
  } catch (const DeviceError&) {
    // As it should be.
  } catch (const OutOfMemoryError&) {
    // Likewise.
  }
  failing_vulkan::stop_failing();
  try {
    // Either the device works or it says that it is lost.
    release_cached_memory();
    if (tensor<float>({2}).item() == 2) std::puts("survived");
  } catch (const DeviceError& error) {
    const bool is_lost = std::string_view(error.what()).find("is lost") != std::string_view::npos;
    std::puts(is_lost ? "lost" : error.what());
  }
});

/// Fails each call of the function in turn, and returns how many. A quick run takes the first,
/// and the third and fourth, which for a command buffer's calls are the first inside a submit.
int sweep_losses(const char* driver, std::string_view function, std::int32_t result) {
  int points = 0;
  for (int skipped = 0; is_thorough() || skipped < 4; ++skipped) {
    if (skipped == 1 && !is_thorough()) continue;
    const std::string printed = Child(lose, {driver, std::string(function), std::to_string(result),
                                             std::to_string(skipped)})
                                    .finish();
    if (printed == "undisturbed\n") break;
    ++points;
    if (printed == "survived\n" || printed == "lost\n") continue;
    // wgpu's own words, when it has made one of its buffers for a new device but not the next.
    const bool is_opening = function == "vkCreateBuffer" && skipped == 1;
    if (is_opening && printed == "Memory block wasn't deallocated\nsurvived\n") continue;
    ADD_FAILURE() << function << " after " << skipped << " calls, on the " << driver
                  << " driver: " << printed;
    break;
  }
  return points;
}

TEST_F(OnWebGpu, EachCallRunsOutOfMemory) {
  int points = 0;
  for (const std::string_view function : failing_vulkan::fallible) {
    int found = sweep_losses("usual", function, failing_vulkan::out_of_device_memory);
    if (found == 0 || is_thorough()) {
      found += sweep_losses("basic", function, failing_vulkan::out_of_device_memory);
    }
    // Only a driver of Vulkan 1.1 is asked for the extension's functions.
    EXPECT_TRUE(found > 0 || function.ends_with("KHR")) << function << " is never called";
    points += found;
  }
  RecordProperty("points", points);
}

TEST_F(OnWebGpu, ALostDeviceIsAnError) {
  for (const char* function : {"vkQueueSubmit", "vkWaitSemaphores", "vkGetSemaphoreCounterValue"}) {
    EXPECT_GT(sweep_losses("usual", function, failing_vulkan::device_lost), 0) << function;
  }
  for (const char* function : {"vkWaitForFences", "vkGetFenceStatus"}) {
    EXPECT_GT(sweep_losses("basic", function, failing_vulkan::device_lost), 0) << function;
  }
}

}  // namespace
}  // namespace tenslet::testing
