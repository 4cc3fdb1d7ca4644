// Finding devices, batching, replay, and mistakes that would otherwise abort the process.
#include "backends/webgpu/kernel.hpp"
#include "backends/webgpu/session.hpp"
#include "webgpu/rig.hpp"

namespace tenslet::webgpu {
namespace {

TEST(Discovery, SaysWhatIsMissing) {
  const auto reason = [](const char* library) {
    return message_of<DeviceError>([&] { find_adapters({.libraries = {library}}); });
  };
  EXPECT_HOLDS(reason("/absent/libwgpu_native.so"), "wgpu-native 27 was not found");
  EXPECT_HOLDS(reason("libm.so.6"), "libm.so.6 is not wgpu-native 27");
}

using Devices = OnAdapter;

TEST_F(Devices, SoftwareIsListedButNeverTheDefault) {
  EXPECT_EQ(std::ranges::count(devices(), Device("webgpu")), 1);
  EXPECT_FALSE(describe("webgpu").name.empty());
  EXPECT_FALSE(describe(default_device()).is_software);
}

TEST_F(Devices, FindingThemPrintsNothing) {
  testing::internal::CaptureStderr();
  find_adapters(Configuration::from_environment());
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST_F(Devices, TheBaselineHasNoFeatureAndTheDefaultLimits) {
  Configuration configuration = Configuration::from_environment();
  configuration.is_baseline = true;
  adapter = find_adapters(configuration).front();
  EXPECT_FALSE(adapter.target.has_subgroups || adapter.target.has_f16 || adapter.has_timestamps);
  EXPECT_EQ(adapter.target.storage_buffers, 8);
  EXPECT_EQ(describe(device()).shared_bytes, 16'384);

  // A chain with more inputs than there are bindings is fused only so far.
  const Function total = [](const Tensors& x) {
    Tensor sum = x[0];
    for (const Tensor& term : x) sum = sum + term;
    return sum;
  };
  Tensors terms(11);
  for (Tensor& term : terms) term = whole({35});
  EXPECT_HOLDS(expect_as_on_cpu(total, terms), "2 launches");
}

TEST_F(Devices, EventsAreInOrder) {
  const Stream stream = current_stream(device());
  const Event start(stream);
  const Tensor x = exp(zeros({1 << 20}, float32, device()));
  const Event end(stream);
  EXPECT_GT(end.seconds_since(start), 0);
  EXPECT_EQ(start.seconds_since(end), -end.seconds_since(start));
}

TEST_F(Devices, MoreWorkThanOneBatchHoldsKeepsItsOrder) {
  const Tensor x = zeros({3}, int32, device());
  const auto count = compile([&] {
    // Sums do not fuse, and each step has a scalar of its own.
    for (int step = 0; step < 1500; ++step) x.copy_(max(x) + step % 7);
  });
  count();
  for (int step = 0; step < 300; ++step) x += tensor<int>({1}, {}, device());
  EXPECT_EQ(x.to_vector<int>(), std::vector(3, 4495 + 300));
}

TEST_F(Devices, AReplayOutlivesTheBuffersOfEarlierCalls) {
  const auto twice = compile([](const Tensor& x) { return softmax(x) * 8; });
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(twice(ones({4}, float32, device())).to_vector<float>(), std::vector(4, 2.0F));
    release_cached_memory(device());
  }
}

TEST_F(Devices, AFaultBelongsToItsStream) {
  const Tensor table = ones({4, 4}, float32, device());
  const auto lookup = compile([&](const Tensor& ids) { return embedding(ids, table); });
  const Stream guilty(device());
  {
    const StreamScope scope(guilty);
    lookup(tensor<int>({-7}, {}, device()));
  }
  EXPECT_EQ(sum(lookup(tensor<int>({3}, {}, device()))).item(), 4);
  EXPECT_HOLDS(message_of<ArgumentError>([&] { guilty.synchronize(); }), "index -7");
  guilty.synchronize();
}

TEST_F(Devices, ASubmitHoldsBoundedWork) {
  const ir::Operand operand{uint32, {64}, {1}};
  const Plan plan = make_plan({ir::Copy{}, {operand}, {operand}}, adapter.target);
  const auto submits_for_copies = [&](std::size_t copies) {
    const auto session = Session::open(adapter, {});
    const Kernel kernel(plan, adapter.target, session->pipelines, [] {});
    const BoundLaunch launch = session->bind(
        {&kernel, {{session->buffers.allocate(256)}, {session->buffers.allocate(256)}}});
    session->run({&launch, 1}, Session::Submit::now);
    session->download({}, {});
    const std::uint64_t before = session->batcher.submit();
    session->run(std::vector(copies, launch), Session::Submit::now);
    const std::uint64_t after = session->batcher.submit();
    session->download({}, {});
    return after - before;
  };
  EXPECT_EQ(submits_for_copies(12), 1);
  // An idle device is given the first 16, 32 and 64 of a long replay early.
  EXPECT_EQ(submits_for_copies(100), 4);
  adapter.target.work_per_unit = 3.5 * plan.steps.front().work() / adapter.target.compute_units;
  EXPECT_EQ(submits_for_copies(12), 4);
}

/// Faults of the kinds that a new planner or shader could have.
class Mistakes : public OnAdapter {
 protected:
  Step copying() const {
    const ir::Operand operand{uint32, {64}, {1}};
    return make_plan({ir::Copy{}, {operand}, {operand}}, adapter.target).steps.front();
  }
};

TEST_F(Mistakes, AnInvalidShaderIsAnError) {
  Session session(adapter, {});
  Step step = copying();
  const BindingLayout binding_layout = usual_binding_layout(step);
  step.define("words", 2);
  EXPECT_HOLDS(message_of<DeviceError>([&] { session.pipelines.find(step, binding_layout); }),
               "input1");
  EXPECT_TRUE(session.pipelines.find(copying(), binding_layout).is_new);
  EXPECT_FALSE(session.pipelines.find(copying(), binding_layout).is_new);
}

TEST_F(Mistakes, ALaunchOutsideItsBuffersIsRefusedBeforeItIsQueued) {
  const auto session = Session::open(adapter, {});
  const Kernel kernel({.steps = {copying()}}, adapter.target, session->pipelines, [] {});
  const runtime::Address start{session->buffers.allocate(256)};
  for (const runtime::Address stray :
       {runtime::Address{start.allocation, 16}, {.allocation = 99}}) {
    EXPECT_HOLDS(message_of<DeviceError>([&] {
                   session->bind({&kernel, {start, stray}});
                 }),
                 "not within any buffer");
  }
  session->download({}, {});
}

TEST_F(Mistakes, AnInvalidCommandIsNeverSubmitted) {
  const auto session = Session::open(adapter, {});
  const Kernel kernel({.steps = {copying()}}, adapter.target, session->pipelines, [] {});
  BoundLaunch launch = session->bind(
      {&kernel, {{session->buffers.allocate(256)}, {session->buffers.allocate(256)}}});
  launch.dispatches.front().grid = {70'000, 1};
  EXPECT_HOLDS(message_of<DeviceError>([&] {
                 session->run({&launch, 1}, Session::Submit::now);
               }),
               "encoding commands failed");
  EXPECT_HOLDS(message_of<DeviceError>([&] { session->download({}, {}); }), "is lost");
}

TEST_F(Mistakes, ABufferThatCannotBeHadLeavesTheDeviceUsable) {
  const auto session = Session::open(adapter, {});
  EXPECT_THROW(session->buffers.allocate(std::int64_t{1} << 50), OutOfMemoryError);
  session->download({}, {});
}

}  // namespace
}  // namespace tenslet::webgpu
