// A build without the CUDA back end.
#include <gtest/gtest.h>

#include <algorithm>

#include <tenslet/tenslet.hpp>

namespace tenslet {
namespace {

TEST(WithoutCuda, SaysSo) {
  const std::vector<Absence> absences = absent_devices();
  const auto cuda = std::ranges::find(absences, DeviceKind::cuda, &Absence::kind);
  ASSERT_NE(cuda, absences.end());
  EXPECT_NE(cuda->reason.find("built without"), std::string::npos) << cuda->reason;
  EXPECT_THROW(describe("cuda"), DeviceError);
}

TEST(WithoutCuda, TheCpuWorks) { EXPECT_EQ(sum(ones({3, 4}, float32, "cpu")).item(), 12); }

}  // namespace
}  // namespace tenslet
