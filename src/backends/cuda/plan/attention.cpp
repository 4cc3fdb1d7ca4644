#include "backends/cuda/plan/families.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {

void add_steps(const ir::Attention& /*attention*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for attention");
}

}  // namespace tenslet::cuda
