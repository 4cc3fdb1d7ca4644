// For tests of the whole library, through its public API, on the double of whichever card
// TENSLET_FAKE_ARCH names.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include <tenslet/tenslet.hpp>

#include "cuda/fake/control.hpp"

namespace tenslet {

class CardTest : public testing::Test {
 protected:
  void SetUp() override { set_default_device("cuda"); }

  void TearDown() override {
    finish();
    EXPECT_EQ(fake_cuda::take_violations(), std::vector<std::string>());
  }

  /// Waits for the stream, and tells what the driver has done since the last time.
  static fake_cuda::Activity finish() {
    synchronize();
    return fake_cuda::take_activity();
  }
};

}  // namespace tenslet
