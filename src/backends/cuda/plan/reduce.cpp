#include "backends/cuda/plan/families.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {

void add_steps(const ir::Reduce& /*reduce*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for reduce");
}

}  // namespace tenslet::cuda
