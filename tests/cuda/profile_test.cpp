// What the driver is asked to run while a function is profiled.
#include <algorithm>

#include <tenslet/profile.hpp>

#include "cuda/card.hpp"

namespace tenslet {
namespace {

using Profiling = CardTest;

TEST_F(Profiling, RunsEachKernelOnceACallInsideOneGraph) {
  const Tensor x = empty({1 << 22});
  const auto run = compile([](const Tensor& in) { return in / sum(in); });
  run(x);
  const std::vector<fake_cuda::KernelRun> plain = finish().kernels;

  const Profile found = profile([&] { run(x); }, {.repeats = 2});
  const fake_cuda::Activity activity = finish();
  EXPECT_EQ(activity.graph_launches, found.calls);
  std::vector<std::string> ran;
  for (const fake_cuda::KernelRun& kernel : activity.kernels) {
    if (kernel.name != "stamp") ran.push_back(kernel.name);
  }
  ASSERT_EQ(ran.size(), plain.size() * found.calls);
  for (std::size_t at = 0; at < ran.size(); ++at) EXPECT_EQ(ran[at], plain[at % plain.size()].name);

  // In the last call a stamp follows every launch, and each launch is in the profile.
  ASSERT_EQ(found.kernels.size(), 2);
  EXPECT_EQ(std::max<std::size_t>(found.kernels[0].parts.size(), 1) + 1, plain.size());
  for (std::size_t at = 0; at < plain.size(); ++at) {
    EXPECT_EQ(activity.kernels[activity.kernels.size() - 1 - 2 * at].name, "stamp");
  }
}

TEST_F(Profiling, AStepThatFailsBeforeItsLaunchChangesNothing) {
  Tensor weight = empty({4}).set_requires_grad(true);
  weight.set_grad(empty({4}));
  const optim::Adam optimizer({weight});
  optimizer.step();
  const Tensor loss = sum(weight * weight);
  finish();

  // The node is that of the step's last kernel, after the stopwatch's 13 stamps.
  fake_cuda::fail_call("cuGraphAddKernelNode", CUDA_ERROR_UNKNOWN, 16);
  EXPECT_THROW(profile([&] { optimizer.step(); }), DeviceError);
  EXPECT_TRUE(finish().kernels.empty());
  EXPECT_NO_THROW(loss.backward());
}

}  // namespace
}  // namespace tenslet
