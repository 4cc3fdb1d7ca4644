// Stands for the back end in a build without it.
#include "backends/cuda/discover.hpp"

namespace tenslet::cuda {

runtime::Discovery discover() {
  return {.reason =
              "Tenslet was built without CUDA: it needs TENSLET_CUDA=ON and the headers of "
              "CUDA 12.3 or later"};
}

}  // namespace tenslet::cuda
