#pragma once

#include <memory>
#include <optional>

#include "backends/cuda/configuration.hpp"
#include "backends/cuda/driver/driver.hpp"
#include "backends/cuda/jit/nvrtc.hpp"
#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// What the driver tells of a device without making a context on it.
struct Card {
  CUdevice device = 0;
  DeviceInfo info;
  Target target;
};

/// The back end, with what a tool needs to run plans of its own choosing.
class PlanRunner : public runtime::Backend {
 public:
  virtual const Target& target() const = 0;
  virtual std::shared_ptr<const runtime::Kernel> load(Plan plan) = 0;
};

/// `nvrtc` is absent just where the configuration has a bundle.
std::unique_ptr<runtime::Backend> make_backend(std::shared_ptr<const Driver> driver,
                                               const Card& card, const std::optional<Nvrtc>& nvrtc,
                                               const Configuration& configuration);

}  // namespace tenslet::cuda
