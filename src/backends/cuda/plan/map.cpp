#include "backends/cuda/plan/families.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {

void add_steps(const ir::Map& /*map*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for map");
}

void add_steps(const ir::Copy& /*copy*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for copy");
}

void add_steps(const ir::Gather& /*gather*/, const Planning& /*planning*/) {
  fail<UnsupportedError>("cuda: no kernel for gather");
}

}  // namespace tenslet::cuda
