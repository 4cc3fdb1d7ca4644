#include <cstdlib>

#include "core/lazy_backend.hpp"
#include "core/support.hpp"
#include "runtime/kernel_cache.hpp"

namespace tenslet::testing {
namespace {

TEST(Devices, NamesRoundTrip) {
  EXPECT_EQ(to_string(Device("cpu")), "cpu");
  EXPECT_EQ(to_string(Device("cuda")), "cuda:0");
  EXPECT_EQ(Device("cuda:12"), Device(DeviceKind::cuda, 12));
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", ":0"}) {
    EXPECT_FAILS(Device{name}, ArgumentError, "expected a name such as") << name;
  }
}

TEST(Devices, TheCpuIsLastAndEveryAbsenceHasAReason) {
  EXPECT_EQ(devices().back(), cpu);
  for (const Absence& absence : absent_devices()) {
    EXPECT_EQ(absence.kind, DeviceKind::cuda);
    EXPECT_FALSE(absence.reason.empty());
    EXPECT_FAILS(empty({1}, float32, Device(absence.kind)), DeviceError, absence.reason);
  }
  EXPECT_FAILS(describe("webgpu:999"), DeviceError, "webgpu:999 is not available");
  EXPECT_FAILS(set_default_device("cpu:999"), DeviceError, "cpu:999 is not available");
}

TEST(Settings, ScopesNestAndBelongToOneThread) {
  {
    const SettingsScope outer(Precision::tf32);
    const SettingsScope inner(KernelPath::simt);
    EXPECT_EQ(current_settings(), (Settings{Precision::tf32, KernelPath::simt}));
    in_threads(1, [](int) { EXPECT_EQ(current_settings(), Settings{}); });
  }
  EXPECT_EQ(current_settings(), Settings{});
}

TEST(Stats, CountEachThreadsOwnWork) {
  const Stats before = stats(cpu);
  in_threads(4, [](int number) {
    for (int round = 0; round < 50 + number; ++round) values(floats({1, 2}) * 2 + 1);
    const Stats own = stats(cpu);
    EXPECT_EQ(own.uploads, 50 + number);
    EXPECT_EQ(own.downloads, 50 + number);
    EXPECT_EQ(own.syncs, 50 + number);
    EXPECT_EQ(own.launches, 2 * (50 + number));
  });
  EXPECT_EQ(stats(cpu).launches, before.launches);
  EXPECT_EQ(stats(cpu).uploads, before.uploads);
  EXPECT_EQ(stats(cpu).bytes_in_use, before.bytes_in_use);
}

TEST(KernelCache, PreparesEachProblemOnceAndForgetsTheOldest) {
  const LazyDevice& lazy = LazyDevice::make();
  const auto add = [&](std::int64_t size, float number) {
    return empty({size}, float32, lazy.device) + number;
  };
  add(1, 1);
  add(1, 2);
  EXPECT_EQ(lazy.prepares, 1);
  EXPECT_EQ(stats(lazy.device).compiles, 1);

  constexpr auto capacity = static_cast<int>(runtime::KernelCache::capacity);
  for (int size = 2; size <= capacity; ++size) add(size, 1);
  add(1, 1);
  add(capacity + 1, 1);
  add(1, 1);
  EXPECT_EQ(lazy.prepares, capacity + 1);
  add(2, 1);
  EXPECT_EQ(lazy.prepares, capacity + 2);
}

[[noreturn]] void exit_with_work_in_flight() {
  // Made before the runtime is, and so destroyed after all that it makes.
  static struct Survivor {
    Tensor tensor;
    std::optional<Stream> stream;
    ~Survivor() {
      if (values(tensor + 1) != Floats{3, 5}) std::_Exit(1);
    }
  } survivor;
  const Device device = LazyDevice::make().device;
  static const auto twice = compile([](const Tensor& x) { return x * 2; });
  {
    const StreamScope scope(survivor.stream.emplace(device));
    survivor.tensor = twice(floats({1, 2}, device));
  }
  std::exit(0);
}

TEST(ProcessDeathTest, StaticTensorsOutliveMain) {
  ::testing::FLAGS_gtest_death_test_style = "threadsafe";
  EXPECT_EXIT(exit_with_work_in_flight(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tenslet::testing
