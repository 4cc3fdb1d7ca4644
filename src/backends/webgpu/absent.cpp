// Stands for the back end in a build without it.
#include "backends/webgpu/discover.hpp"

namespace tenslet::webgpu {

runtime::Discovery discover() {
  return {.reason =
              "Tenslet was built without WebGPU: it needs TENSLET_WEBGPU=ON, and wgpu-native 27 "
              "with its headers or else pip to fetch them"};
}

}  // namespace tenslet::webgpu
