// Every rank runs every test, on the device that `init` gives it. A test only EXPECTs, since a rank
// that left it early would be out of step with the others.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include <tenslet/distributed.hpp>
#include <tenslet/tenslet.hpp>

namespace tenslet::distributed {

class RanksTest : public testing::Test {
 protected:
  static std::vector<float> values(const Tensor& x) {
    return x.detach().to(float32).to_vector<float>();
  }

  const Group group = init();
  const int rank = group.rank();
  const int size = group.size();
};

}  // namespace tenslet::distributed
