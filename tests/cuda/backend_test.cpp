// Memory, transfers, ordering and failures.
#include <algorithm>
#include <optional>
#include <random>

#include "cuda/rig.hpp"

namespace tenslet::cuda {
namespace {

using Bytes = std::vector<std::byte>;
using Backend = HostTest;

Bytes random_bytes(std::size_t count) {
  std::minstd_rand random(count);
  Bytes bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

Bytes read(Rig& rig, runtime::Address from, std::size_t count) {
  Bytes bytes(count);
  rig.backend->download(*rig.queue, from, bytes);
  return bytes;
}

TEST_F(Backend, AnyLengthReadsBackAndTheSourceMayBeReusedAtOnce) {
  Rig rig(configuration);
  for (const int count : {0, 1, 3, 255, 257, 2 << 20, (7 << 20) + 1}) {
    const runtime::Address place{rig.buffer(count + 1).allocation, 1};
    const Bytes expected = random_bytes(count);
    Bytes source = expected;
    rig.backend->upload(*rig.queue, place, source);
    std::ranges::fill(source, std::byte{0});
    EXPECT_TRUE(read(rig, place, count) == expected) << count << " bytes";
  }
}

TEST_F(Backend, SmallUploadsDoNotWaitUntilMegabytesAreInFlight) {
  constexpr int piece = 1000;
  constexpr int pieces = 10'000;
  Rig rig(configuration);
  const Bytes expected = random_bytes(std::size_t{piece} * pieces);
  const runtime::Address buffer = rig.buffer(std::ssize(expected));
  for (std::int64_t at = 0; at < pieces; ++at) {
    rig.backend->upload(*rig.queue, {buffer.allocation, at * piece},
                        std::span(expected).subspan(at * piece, piece));
    if (at == 2000) {
      EXPECT_EQ(fake_cuda::take_activity().waits, 0);
    }
  }
  EXPECT_TRUE(read(rig, buffer, expected.size()) == expected);
}

TEST_F(Backend, AMarkerOrdersAnotherQueueWithoutHoldingTheHost) {
  Rig rig(configuration);
  const auto other = rig.backend->make_queue();
  const runtime::Address buffer = rig.buffer();
  const Bytes expected = random_bytes(100);
  rig.backend->upload(*other, buffer, expected);
  EXPECT_NE(read(rig, buffer, 100), expected);

  fake_cuda::take_activity();
  rig.backend->wait(*rig.queue, *rig.backend->mark(*other, false));
  EXPECT_EQ(fake_cuda::take_activity().waits, 0);
  EXPECT_EQ(read(rig, buffer, 100), expected);
}

TEST_F(Backend, MarkersAreReachedAndTimed) {
  Rig rig(configuration);
  const auto start = rig.backend->mark(*rig.queue, true);
  rig.backend->upload(*rig.queue, rig.buffer(), random_bytes(8));
  const auto middle = rig.backend->mark(*rig.queue, false);
  rig.backend->upload(*rig.queue, rig.buffer(), random_bytes(8));
  const auto end = rig.backend->mark(*rig.queue, true);
  EXPECT_FALSE(rig.backend->reached(*middle));
  EXPECT_NEAR(rig.backend->seconds_between(*start, *end), 2e-6, 1e-9);
  EXPECT_TRUE(rig.backend->reached(*middle));
}

TEST_F(Backend, ReleaseWaitsForWorkInFlight) {
  Rig rig(configuration);
  const auto kernel = rig.load({probe_step()});
  runtime::Launch launch = rig.bind(*kernel);
  launch.workspace = {rig.backend->allocate(256)};
  rig.backend->launch(*rig.queue, launch);
  rig.backend->release(launch.workspace.allocation);
  EXPECT_EQ(fake_cuda::take_activity().kernels.size(), 1);
}

TEST_F(Backend, AQueueMayEndWithWorkInFlight) {
  Rig rig(configuration);
  const runtime::Address buffer = rig.buffer();
  rig.backend->upload(*rig.backend->make_queue(), buffer, random_bytes(64));
  EXPECT_EQ(read(rig, buffer, 64), random_bytes(64));
}

TEST_F(Backend, OutOfMemoryIsTypedAndLeavesTheDeviceUsable) {
  fake_cuda::install({.memory_bytes = 1 << 20});
  Rig rig(configuration);
  EXPECT_TRUE(mentions(message_of<OutOfMemoryError>([&] { rig.buffer(2 << 20); }), "2097152"));
  const runtime::Address buffer = rig.buffer(1 << 20);
  rig.backend->upload(*rig.queue, buffer, random_bytes(64));
  EXPECT_EQ(read(rig, buffer, 64), random_bytes(64));
}

TEST_F(Backend, TheCallersContextIsLeftAsItWas) {
  fake_cuda::install({.architectures = {90, 80}});
  const auto current = [] {
    CUcontext context = nullptr;
    cuCtxGetCurrent(&context);
    return context;
  };
  Rig rig(configuration);
  EXPECT_EQ(current(), nullptr);

  const Context other_card(std::make_shared<Driver>(configuration.driver), 1);
  const Current scope(other_card);
  CUcontext callers = current();
  const auto kernel = rig.load({probe_step()});
  rig.backend->launch(*rig.queue, rig.bind(*kernel));
  EXPECT_THROW(rig.buffer(1LL << 50), OutOfMemoryError);
  EXPECT_EQ(rig.finish().kernels.size(), 1);
  EXPECT_EQ(current(), callers);
}

void expect_every_call_to_throw(Rig& rig, const runtime::Launch& launch,
                                runtime::Recording& recording) {
  EXPECT_THROW(rig.finish(), DeviceError);
  EXPECT_THROW(rig.buffer(), DeviceError);
  EXPECT_THROW(rig.backend->launch(*rig.queue, launch), DeviceError);
  EXPECT_THROW(recording.replay(*rig.queue), DeviceError);
  EXPECT_THROW(rig.backend->upload(*rig.queue, launch.workspace, random_bytes(4)), DeviceError);
  EXPECT_THROW(read(rig, launch.workspace, 4), DeviceError);
  EXPECT_THROW(rig.backend->make_queue(), DeviceError);
  EXPECT_THROW(rig.backend->mark(*rig.queue, false), DeviceError);
}

TEST_F(Backend, AfterACrashEveryCallThrowsAndNothingLeaks) {
  Rig rig(configuration);
  const auto kernel = rig.load({probe_step()});
  const runtime::Launch launch = rig.bind(*kernel);
  const auto recording = rig.backend->record({&launch, 1});
  fake_cuda::crash_next_kernel();
  rig.backend->launch(*rig.queue, launch);
  EXPECT_TRUE(mentions(message_of<DeviceError>([&] { rig.finish(); }), "ILLEGAL_ADDRESS"));
  expect_every_call_to_throw(rig, launch, *recording);
}

TEST_F(Backend, ARefusedLaunchLosesTheDeviceAndNothingLeaks) {
  for (const bool is_replay : {false, true}) {
    Rig rig(configuration);
    const auto kernel = rig.load({probe_step()});
    const runtime::Launch launch = rig.bind(*kernel);
    const auto recording = rig.backend->record({&launch, 1});
    fake_cuda::fail_call(is_replay ? "cuGraphLaunch" : "cuLaunchKernel", CUDA_ERROR_OUT_OF_MEMORY);
    const std::string message = message_of<DeviceError>([&] {
      is_replay ? recording->replay(*rig.queue) : rig.backend->launch(*rig.queue, launch);
    });
    EXPECT_TRUE(mentions(message, "is lost"));
    EXPECT_TRUE(mentions(message, "CUDA_ERROR_OUT_OF_MEMORY"));
    expect_every_call_to_throw(rig, launch, *recording);
  }
}

/// Runs `action`, and again if it throws. Counts the throws.
class Retrier {
 public:
  void operator()(const std::function<void()>& action) {
    try {
      action();
    } catch (const DeviceError&) {
      ++errors;
      action();
    }
  }

  int errors = 0;
};

/// Uses every part of the back end, and checks that all of it took effect.
void use_everything(const Configuration& configuration, Retrier& retry) {
  std::optional<Rig> made;
  retry([&] { made.emplace(configuration); });
  Rig& rig = *made;
  std::unique_ptr<Kernel> kernel;
  retry([&] { kernel = rig.load({probe_step()}); });
  std::vector<runtime::Launch> launches(2);
  for (runtime::Launch& launch : launches) retry([&] { launch = rig.bind(*kernel); });

  static const Bytes bytes = random_bytes(5 << 20);
  runtime::Address buffer;
  retry([&] { buffer = rig.buffer(std::ssize(bytes)); });
  retry([&] { rig.backend->upload(*rig.queue, buffer, bytes); });
  retry([&] { rig.backend->wait(*rig.queue, *rig.backend->mark(*rig.queue, false)); });
  retry([&] { rig.backend->launch(*rig.queue, launches[0]); });
  std::unique_ptr<runtime::Recording> recording;
  retry([&] { recording = rig.backend->record(launches); });
  recording->rebind(1, launches[0]);
  retry([&] { recording->replay(*rig.queue); });
  retry([&] { EXPECT_TRUE(read(rig, buffer, bytes.size()) == bytes); });

  const std::vector<fake_cuda::KernelRun> runs = rig.finish().kernels;
  ASSERT_EQ(runs.size(), 3);
  EXPECT_EQ(runs[2].pointers, runs[0].pointers);
}

TEST_F(Backend, AnyOneCallButALaunchMayFailAndTheNextTrySucceeds) {
  int skipped = 0;
  for (;; ++skipped) {
    SCOPED_TRACE(skipped);
    fake_cuda::fail_call_but_no_launch(CUDA_ERROR_UNKNOWN, skipped);
    Retrier retry;
    use_everything(configuration, retry);
    EXPECT_EQ(fake_cuda::holdings().objects, 0);
    if (fake_cuda::cancel_failure()) break;
    EXPECT_EQ(retry.errors, 1);
  }
  EXPECT_GT(skipped, 40);
}

}  // namespace
}  // namespace tenslet::cuda
