// What a ResNet costs on a card, as the plan and the driver tell it.
#include <algorithm>
#include <sstream>

#include <tenslet/models/resnet.hpp>

#include "cuda/card.hpp"

namespace tenslet {
namespace {

class ResNet : public CardTest {
 protected:
  void SetUp() override {
    CardTest::SetUp();
    // Each card's kernels take seconds to compile, and the plan above them is the same.
    if (describe("cuda").architecture != "sm_90a") GTEST_SKIP() << "Hopper's double runs this";
  }

  // Every kind of layer that ResNet-50 has: a shortcut that only widens, none, and one that
  // strides.
  models::ResNet model_{{.widths = {256, 512}, .depths = {2, 1}},
                        {.dtype = bfloat16, .device = "cuda", .fill = false}};
  static constexpr int convolutions = 12;
  const Tensor pixels_ = empty({64, 3, 224, 224}, bfloat16, "cuda");
};

/// The nodes of a plan whose first line, "kernel (operations)", holds `part`.
std::int64_t nodes_with(const std::string& plan, std::string_view part) {
  std::istringstream lines(plan);
  std::int64_t count = 0;
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with(')') && line.find(part) != std::string::npos) ++count;
  }
  return count;
}

TEST_F(ResNet, InferenceIsALaunchToEachConvolution) {
  const NoGradScope no_grad;
  model_.eval();
  const auto run = compile([&](const Tensor& x) { return model_(x); });
  const std::string plan = run.dump(pixels_);
  EXPECT_EQ(nodes_with(plan, "(conv2d, batch_norm"), convolutions) << plan;
  // Beside them are all the norms' scales and shifts, two pools and the head.
  EXPECT_EQ(nodes_with(plan, "("), convolutions + 4) << plan;

  run(pixels_);
  const std::vector<fake_cuda::KernelRun> kernels = finish().kernels;
  // The stem pads the picture, which is the one copy of layout, and its own few weights.
  EXPECT_EQ(std::ranges::count(kernels, "pad_image", &fake_cuda::KernelRun::name), 2);
  // The last pool is a mean, which may take two launches.
  EXPECT_LE(kernels.size(), convolutions + 7);
}

TEST_F(ResNet, TrainingReadsEachActivationOnceForItsSums) {
  const Tensor targets = empty({64}, int32);
  const auto step = compile([&](const Tensor& x) {
    model_.zero_grad();
    cross_entropy(model_(x), targets).backward();
  });
  const std::string plan = step.dump(pixels_);
  EXPECT_EQ(nodes_with(plan, "(batch_norm beside batch_norm beside batch_norm)"), convolutions);
  EXPECT_EQ(nodes_with(plan, "(batch_norm beside batch_norm)"), convolutions) << plan;
  // Only a ReLU after a pool or a stride has a pass of its own for its gradient.
  EXPECT_EQ(nodes_with(plan, "(relu gradient)"), 3) << plan;
  EXPECT_EQ(nodes_with(plan, "(add gradients"), 0) << plan;
  step(pixels_);
  EXPECT_EQ(finish().graph_launches, 1);
}

}  // namespace
}  // namespace tenslet
