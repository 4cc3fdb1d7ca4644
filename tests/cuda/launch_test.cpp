// What reaches a kernel, launched alone or replayed.
#include <thread>

#include "backends/cuda/queue.hpp"
#include "backends/cuda/recording.hpp"
#include "cuda/rig.hpp"

namespace tenslet::cuda {
namespace {

using Pointers = std::vector<CUdeviceptr>;
using Launch = HostTest;
using Replay = HostTest;

/// Where `probe_step` puts its scalar, after three pointers.
constexpr std::size_t scalar_word = 6;

Pointers probe_pointers(const runtime::Launch& launch) {
  return {pointer_to(launch.operands[0]), pointer_to(launch.operands[1]) + 16,
          pointer_to(launch.workspace)};
}

Step faulting_step() {
  Step step = probe_step("IndexFault* fault;");
  step.parameters.add_address({.kind = Place::Kind::fault});
  return step;
}

/// With a tensor map over the first 2,032 bytes of operand 0.
Step tiled_step() {
  Step step = probe_step("struct alignas(64) { char bytes[128]; } map;");
  step.parameters.add_tensor_map({.place = {.operand = 0},
                                  .dtype = bfloat16,
                                  .sizes = {120, 8},
                                  .pitches = {256},
                                  .box = {64, 8},
                                  .swizzle_bytes = 128});
  return step;
}

TEST_F(Launch, FillsEveryHoleOfEachStep) {
  Rig rig(configuration);
  Step first = probe_step("int constant;");
  first.name = "first";
  first.parameters.add(42);
  const auto kernel = rig.load({first, tiled_step()});
  EXPECT_EQ(kernel->name, "first + probe");
  EXPECT_EQ(kernel->launches, 2);

  runtime::Launch launch = rig.bind(*kernel);
  launch.operands[0].offset = 512;
  rig.backend->launch(*rig.queue, launch);
  const std::vector<fake_cuda::KernelRun> runs = rig.finish().kernels;
  ASSERT_EQ(runs.size(), 2);
  Pointers expected = probe_pointers(launch);
  EXPECT_EQ(runs[0].pointers, expected);
  EXPECT_EQ(runs[0].words[scalar_word], 7);
  EXPECT_EQ(runs[0].words[scalar_word + 1], 42);
  expected.insert(expected.end(), {expected[0], expected[0] + 2031});
  EXPECT_EQ(runs[1].pointers, expected);
}

TEST_F(Launch, MayUseAllTheSharedMemoryOfEachCard) {
  for (const int architecture : {75, 80, 90, 120}) {
    fake_cuda::install({.architectures = {architecture}});
    Rig rig(configuration);
    Step large = probe_step();
    large.shared_bytes = static_cast<int>(rig.backend->describe().shared_bytes);
    const auto kernel = rig.load({probe_step(), large, probe_step()});
    rig.backend->launch(*rig.queue, rig.bind(*kernel));
    EXPECT_EQ(rig.finish().kernels.size(), 3);
  }
}

TEST_F(Launch, KernelsOverlapFromHopperOnUnlessForbidden) {
  for (const int architecture : {80, 90, 120}) {
    for (const bool allowed : {true, false}) {
      fake_cuda::install({.architectures = {architecture}});
      configuration.overlap = allowed;
      Rig rig(configuration);
      const auto kernel = rig.load({probe_step()});
      const std::vector launches{rig.bind(*kernel), rig.bind(*kernel)};
      rig.backend->launch(*rig.queue, launches[0]);
      rig.backend->record(launches)->replay(*rig.queue);
      const std::vector<fake_cuda::KernelRun> runs = rig.finish().kernels;
      EXPECT_EQ(runs.at(0).overlaps, allowed && architecture >= 90);
      EXPECT_EQ(runs.at(2).overlaps, allowed && architecture >= 90);
    }
  }
}

TEST_F(Launch, AGridThatWouldBeCutShortIsRefused) {
  Rig rig(configuration);
  Step step = probe_step();
  step.grid = {(1LL << 32) + 1, 1, 1};
  EXPECT_THROW(rig.load({step}), UnsupportedError);
  step.grid = {1, 65536, 1};
  EXPECT_THROW(rig.load({step}), UnsupportedError);
}

TEST_F(Launch, ThreadsThatAskForOneSourceShareOneBuild) {
  configuration.cache_folder.clear();
  Rig rig(configuration);
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] { rig.load({probe_step(), tiled_step()}); });
    }
  }
  EXPECT_EQ(rig.compiles, 2);
  EXPECT_EQ(rig.finish().loaded_modules, 2);
}

TEST_F(Launch, AKernelFromTheDiskCacheIsNotCountedAsCompiled) {
  for (const int expected : {1, 0}) {
    Rig rig(configuration);
    rig.load({probe_step()});
    EXPECT_EQ(rig.compiles, expected);
  }
}

TEST_F(Launch, AnIndexOutOfRangeIsThrownOnceByItsOwnRecord) {
  Rig rig(configuration);
  const auto record = rig.backend->make_fault_record();
  const auto other = rig.backend->make_fault_record();
  const auto kernel = rig.load({faulting_step()});
  runtime::Launch launch = rig.bind(*kernel);
  launch.fault = record->address;
  fake_cuda::fault_next_gather(-3, 10);
  rig.backend->launch(*rig.queue, launch);
  rig.finish();
  EXPECT_NO_THROW(other->report());
  EXPECT_TRUE(mentions(message_of<ArgumentError>([&] { record->report(); }),
                       "index -3 is out of range for an axis of size 10"));
  record->clear();
  EXPECT_NO_THROW(record->report());
}

TEST_F(Replay, HasPlainEdgesOnADriverWithoutProgrammaticOnes) {
  fake_cuda::install({.driver_version = 12020});
  // The double loads the code of any compiler, and the one here may be too new for that driver.
  const Compiler compiler(Nvrtc::find(configuration.compilers, CUDA_VERSION, 90), 90,
                          configuration);
  const auto context = std::make_shared<Context>(std::make_shared<Driver>(configuration.driver), 0);
  Modules modules(
      context, [&](const Step& step) { return compiler.build(step.name, step.source()); },
      {.architecture = 90, .shared_bytes = 227 << 10}, [] {});
  const Kernel kernel({.steps = {probe_step(), probe_step()}, .extents = {4, 4}, .inputs = 1},
                      modules);
  const runtime::Launch launch{.kernel = &kernel, .operands = {{}, {}}, .scalars = {7}};
  Queue queue(context, true);
  Recording(context, {&launch, 1}, true).replay(queue);
  queue.launch({&launch, 1});
  queue.synchronize();

  std::vector<bool> overlaps;
  for (const auto& run : fake_cuda::take_activity().kernels) overlaps.push_back(run.overlaps);
  EXPECT_EQ(overlaps, (std::vector{false, false, true, true}));
}

TEST_F(Replay, IsOneGraphLaunchOfEveryStepInOrder) {
  Rig rig(configuration);
  const auto twice = rig.load({probe_step(), probe_step()});
  const auto once = rig.load({probe_step()});
  const std::vector launches{rig.bind(*twice), rig.bind(*once)};
  rig.backend->record(launches)->replay(*rig.queue);
  const fake_cuda::Activity activity = rig.finish();
  EXPECT_EQ(activity.graph_launches, 1);
  EXPECT_EQ(activity.patched_nodes, 0);
  ASSERT_EQ(activity.kernels.size(), 3);
  EXPECT_EQ(activity.kernels[1].pointers, probe_pointers(launches[0]));
  EXPECT_EQ(activity.kernels[2].pointers, probe_pointers(launches[1]));
}

TEST_F(Replay, SettlesOnlyWhatNoEarlierLaunchWrites) {
  Rig rig(configuration);
  Step step = probe_step("u32 ready;");
  step.parameters.add_ready_flag({.operand = 0});
  const auto kernel = rig.load({step});
  std::vector launches(4, rig.bind(*kernel));
  const runtime::Address written = launches[0].operands[1];
  launches[1].operands = {{written.allocation, written.offset + Rig::buffer_bytes / 2 - 4},
                          rig.buffer()};
  launches[2].operands = {{written.allocation, written.offset + Rig::buffer_bytes / 2},
                          rig.buffer()};
  launches[3].operands = {written, launches[0].operands[0]};
  rig.backend->record(launches)->replay(*rig.queue);
  rig.backend->launch(*rig.queue, launches[0]);

  std::vector<int> ready;
  for (const auto& run : rig.finish().kernels) ready.push_back(run.words[scalar_word + 1] != 0);
  EXPECT_EQ(ready, (std::vector{1, 0, 1, 0, 0}));
}

TEST_F(Replay, TurnsLargeKernelsRoundAsAQueueDoes) {
  Rig rig(configuration);
  Step either_way = probe_step("Traversal traversal;");
  either_way.parameters.add_traversal();
  Step forwards = probe_step("u32 unused;");
  forwards.parameters.add(0);
  const auto small = rig.load({either_way});
  const auto large = rig.load({either_way});
  const auto fixed = rig.load({forwards});
  large->operand_bytes = fixed->operand_bytes = 1 << 30;

  std::vector<runtime::Launch> launches;
  for (const auto* kernel : {&large, &large, &large, &small, &large, &large, &fixed, &large}) {
    launches.push_back(rig.bind(**kernel));
  }
  const auto directions = [&] {
    std::vector<int> backwards;
    for (const auto& run : rig.finish().kernels)
      backwards.push_back(run.words[scalar_word + 1] != 0);
    return backwards;
  };
  const std::vector expected{1, 0, 1, 0, 0, 1, 0, 1};
  const auto recording = rig.backend->record(launches);
  recording->rebind(2, rig.bind(*large));
  recording->replay(*rig.queue);
  EXPECT_EQ(directions(), expected);
  for (const runtime::Launch& launch : launches) rig.backend->launch(*rig.queue, launch);
  EXPECT_EQ(directions(), expected);
}

TEST_F(Replay, OfNothingDoesNothing) {
  Rig rig(configuration);
  rig.backend->record({})->replay(*rig.queue);
  EXPECT_TRUE(rig.finish().kernels.empty());
}

TEST_F(Replay, RebindingPatchesWhatMovedAndSparesReplaysInFlight) {
  Rig rig(configuration);
  const auto kernel = rig.load({tiled_step()});
  const std::vector launches{rig.bind(*kernel), rig.bind(*kernel)};
  const auto recording = rig.backend->record(launches);
  recording->replay(*rig.queue);

  runtime::Launch moved = launches[1];
  moved.operands[0] = rig.buffer();
  recording->rebind(0, launches[0]);
  recording->rebind(1, moved);
  recording->replay(*rig.queue);
  recording->replay(*rig.queue);

  const fake_cuda::Activity activity = rig.finish();
  EXPECT_EQ(activity.patched_nodes, 1);
  ASSERT_EQ(activity.kernels.size(), 6);
  const auto map_address = [&](int run) { return activity.kernels[run].pointers.at(3); };
  EXPECT_EQ(map_address(1), pointer_to(launches[1].operands[0]));
  EXPECT_EQ(map_address(2), pointer_to(launches[0].operands[0]));
  EXPECT_EQ(map_address(3), pointer_to(moved.operands[0]));
  EXPECT_EQ(map_address(5), pointer_to(moved.operands[0]));
}

TEST_F(Replay, ReportsAFaultToTheRecordThatItWasLastGiven) {
  Rig rig(configuration);
  const auto kernel = rig.load({faulting_step()});
  const auto harmless = rig.load({probe_step()});
  std::vector launches{rig.bind(*harmless), rig.bind(*kernel)};
  const auto recording = rig.backend->record(launches);
  for (int round = 0; round < 3; ++round) {
    const auto record = rig.backend->make_fault_record();
    for (std::size_t at = 0; at < launches.size(); ++at) {
      launches[at].fault = record->address;
      recording->rebind(at, launches[at]);
    }
    fake_cuda::fault_next_gather(10, 10);
    recording->replay(*rig.queue);
    recording->replay(*rig.queue);
    EXPECT_EQ(rig.finish().patched_nodes, 1);
    EXPECT_THROW(record->report(), ArgumentError);
    record->clear();
  }
}

}  // namespace
}  // namespace tenslet::cuda
