#include "backends/cuda/plan/families.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {

void add_steps(const ir::Matmul& /*matmul*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for matmul");
}

}  // namespace tenslet::cuda
