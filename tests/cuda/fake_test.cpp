// The other tests trust the double to object. These show that it does.
#include "cuda/rig.hpp"

namespace tenslet::cuda {
namespace {

class Double : public HostTest {
 protected:
  /// What the double holds against `action`, which must fail.
  static std::string objection(const std::function<void()>& action) {
    EXPECT_THROW(action(), DeviceError);
    const std::vector<std::string> violations = fake_cuda::take_violations();
    return violations.empty() ? "none" : violations.front();
  }

  std::string objection_to(const Step& step) {
    Rig rig(configuration);
    const auto kernel = rig.load({step});
    return objection([&] { rig.backend->launch(*rig.queue, rig.bind(*kernel)); });
  }

  std::string objection_to(const TensorMap& map) {
    Step step = probe_step("struct alignas(64) { char bytes[128]; } map;");
    step.parameters.add_tensor_map(map);
    return objection_to(step);
  }

  /// The probe, with other code in place of its wait.
  static Step probe_running(const std::string& code) {
    const std::string wait = "grid_dependency_wait();";
    Step step = probe_step();
    step.definitions.replace(step.definitions.find(wait), wait.size(), code);
    return step;
  }
};

TEST_F(Double, ObjectsToACopyOutOfBounds) {
  Rig rig(configuration);
  std::vector<std::byte> bytes(101);
  const runtime::Address buffer = rig.buffer(100);
  EXPECT_TRUE(mentions(objection([&] { rig.backend->upload(*rig.queue, buffer, bytes); }),
                       "1 bytes past the end"));
  EXPECT_TRUE(mentions(objection([&] { rig.backend->download(*rig.queue, buffer, bytes); }),
                       "1 bytes past the end"));
}

TEST_F(Double, ObjectsToAPointerThatIsFreedOrOutOfBounds) {
  for (const bool is_freed : {false, true}) {
    Rig rig(configuration);
    const auto kernel = rig.load({probe_step()});
    runtime::Launch launch = rig.bind(*kernel);
    launch.workspace = {rig.backend->allocate(256), is_freed ? 0 : 260};
    if (is_freed) rig.backend->release(launch.workspace.allocation);
    EXPECT_TRUE(mentions(objection([&] { rig.backend->launch(*rig.queue, launch); }),
                         is_freed ? "freed" : "never allocated"));
    if (!is_freed) rig.backend->release(launch.workspace.allocation);
  }
}

TEST_F(Double, ObjectsToALeak) {
  Rig(configuration).backend->allocate(256);
  EXPECT_TRUE(mentions(fake_cuda::take_violations().at(0), "1 allocations leaked"));
}

TEST_F(Double, ObjectsToABadTensorMap) {
  const auto with = [&](const std::function<void(TensorMap&)>& change) {
    TensorMap map{.sizes = {64, 16}, .pitches = {256}, .box = {32, 8}, .swizzle_bytes = 128};
    change(map);
    return objection_to(map);
  };
  EXPECT_TRUE(mentions(with([](auto& map) { map.sizes[1] = 17; }), "past the end"));
  EXPECT_TRUE(mentions(with([](auto& map) { map.sizes[1] = 0; }), "has size 0"));
  EXPECT_TRUE(mentions(with([](auto& map) { map.place.offset = 8; }), "not aligned"));
  EXPECT_TRUE(mentions(with([](auto& map) { map.pitches[0] = 200; }), "has pitch 200"));
  EXPECT_TRUE(mentions(with([](auto& map) { map.box[1] = 257; }), "box of 257"));
  EXPECT_TRUE(mentions(with([](auto& map) { map.box[0] = 3; }), "no multiple of 16"));
  EXPECT_TRUE(mentions(with([](auto& map) { map.swizzle_bytes = 64; }), "wider than the swizzle"));
  fake_cuda::install({.architectures = {80}});
  EXPECT_TRUE(mentions(with([](auto&) {}), "sm_80 has no tensor maps"));
}

TEST_F(Double, ObjectsToAGridThatSplitsACluster) {
  Step step = probe_step();
  step.cluster = 2;
  step.grid = {3, 1, 1};
  EXPECT_TRUE(mentions(objection_to(step), "3 blocks in clusters of 2"));
}

TEST_F(Double, ObjectsToMoreThreadsThanTheKernelWasBuiltFor) {
  Rig rig(configuration);
  const auto kernel = rig.load({probe_step()});
  kernel->stages[0].call.threads = 160;
  EXPECT_TRUE(mentions(objection([&] { rig.backend->launch(*rig.queue, rig.bind(*kernel)); }),
                       "160 threads, and allows 128"));
}

TEST_F(Double, CountsStaticSharedMemoryAgainstTheLimit) {
  Step step = probe_running(
      "grid_dependency_wait(); __shared__ volatile Word words[100]; words[given.scalar] = 1;");
  step.shared_bytes = 1 << 20;
  EXPECT_TRUE(mentions(objection_to(step), "may have 232048"));
  fake_cuda::install({.architectures = {75}});
  EXPECT_TRUE(mentions(objection_to(step), "may have 65136"));
}

TEST_F(Double, ObjectsToAKernelThatDoesNotAwaitItsPredecessor) {
  EXPECT_TRUE(mentions(objection_to(probe_running("")), "never waits"));
}

TEST_F(Double, SeesAKernelsStack) {
  Rig rig(configuration);
  const auto kernel = rig.load({probe_step(), probe_running(R"(
    grid_dependency_wait();
    Word words[50];
    for (Word i = 0; i < *given.scratch; ++i) words[i] = given.input[i];
    given.output[1] = words[given.scalar];)")});
  rig.backend->launch(*rig.queue, rig.bind(*kernel));
  const std::vector<fake_cuda::KernelRun> runs = rig.finish().kernels;
  EXPECT_EQ(runs.at(0).stack_bytes, 0);
  EXPECT_GE(runs.at(1).stack_bytes, 200);
}

}  // namespace
}  // namespace tenslet::cuda
