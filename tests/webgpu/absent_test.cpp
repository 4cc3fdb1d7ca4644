// A build without the WebGPU back end.
#include <gtest/gtest.h>

#include <algorithm>

#include <tenslet/tenslet.hpp>

namespace tenslet {
namespace {

TEST(WithoutWebGpu, SaysSo) {
  const std::vector<Absence> absences = absent_devices();
  const auto webgpu = std::ranges::find(absences, DeviceKind::webgpu, &Absence::kind);
  ASSERT_NE(webgpu, absences.end());
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "built without", webgpu->reason);
  EXPECT_THROW(describe("webgpu"), DeviceError);
}

}  // namespace
}  // namespace tenslet
