#include "backends/cuda/discover.hpp"

#include <array>

#include "backends/cuda/backend.hpp"
#include "backends/cuda/bundle/interface.hpp"
#include "backends/cuda/jit/compiler.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

constexpr int oldest_architecture = 75;

Card examine(const Driver& driver, int ordinal) {
  CUdevice device = 0;
  driver.get_device(&device, ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.get_device_attribute(&value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  driver.get_device_name(name.data(), name.size() - 1, device);
  std::size_t memory_bytes = 0;
  driver.get_device_memory(&memory_bytes, device);

  const Target target{
      .architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)};
  require<DeviceError>(target.architecture >= oldest_architecture,
                       "{} is too old a card: it is sm_{}, and Tenslet needs sm_{} or later",
                       name.data(), target.architecture, oldest_architecture);
  return {.device = device,
          .info = {.name = name.data(),
                   .architecture = architecture_name(target.architecture),
                   .memory_bytes = static_cast<std::int64_t>(memory_bytes),
                   .cache_bytes = target.l2_bytes,
                   .compute_units = target.multiprocessors,
                   .shared_bytes = target.shared_bytes},
          .target = target};
}

/// Throws DeviceError, with the first card's reason, if none can be used.
std::vector<std::unique_ptr<runtime::Backend>> find_backends(const Configuration& configuration) {
  const auto driver = std::make_shared<const Driver>(configuration.driver);
  int count = 0;
  driver->count_devices(&count);
  require<DeviceError>(count > 0, "the NVIDIA driver finds no card");

  std::vector<std::unique_ptr<runtime::Backend>> backends;
  std::string reason;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    try {
      const Card card = examine(*driver, ordinal);
      // Loading NVRTC takes about 10 ms. That buys its version for the cache's keys, and keeps a
      // card that could run nothing from becoming the default device.
      std::optional<Nvrtc> nvrtc;
      if (!configuration.bundle) {
        nvrtc = Nvrtc::find(configuration.compilers, driver->version(), card.target.architecture);
      }
      backends.push_back(make_backend(driver, card, nvrtc, configuration));
    } catch (const DeviceError& error) {
      if (reason.empty()) reason = error.what();
    }
  }
  if (backends.empty()) throw DeviceError(reason);
  return backends;
}

}  // namespace

runtime::Discovery discover(const Configuration& configuration) {
  try {
    return {.backends = find_backends(configuration)};
  } catch (const Error& error) {
    return {.reason = error.what()};
  }
}

runtime::Discovery discover() {
  Configuration configuration = Configuration::from_environment();
  if (std::shared_ptr<const Bundle> chosen = settle_bundle())
    configuration.bundle = std::move(chosen);
  return discover(configuration);
}

}  // namespace tenslet::cuda
