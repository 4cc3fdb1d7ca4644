#include "backends/cuda/plan/families.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {

void add_steps(const ir::Softmax& /*softmax*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for softmax");
}

void add_steps(const ir::Norm& /*norm*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for norm");
}

}  // namespace tenslet::cuda
