// The one file that names the concrete back ends.
#include "backends/cpu/discover.hpp"
#include "backends/cuda/discover.hpp"
#include "backends/webgpu/discover.hpp"
#include "runtime/backend.hpp"
#include "runtime/process.hpp"

namespace tenslet::runtime {

Discovery discover(DeviceKind kind) {
  const DriverCall call;
  switch (kind) {
    case DeviceKind::cpu:
      return cpu::discover();
    case DeviceKind::cuda:
      return cuda::discover();
    case DeviceKind::webgpu:
      return webgpu::discover();
    default:
      return {.reason = "this version of Tenslet has no back end for it"};
  }
}

}  // namespace tenslet::runtime
