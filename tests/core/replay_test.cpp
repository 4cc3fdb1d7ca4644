// What a compiled function asks of its device: kernels, memory and recordings.
#include "core/lazy_backend.hpp"
#include "core/support.hpp"

namespace tenslet::testing {
namespace {

/// `steps` launches, none of which fuses with the next.
Tensor chain(const Tensor& x, int steps) {
  Tensor y = x;
  for (int step = 0; step < steps; ++step) y = softmax(y);
  return y;
}

class Replay : public ::testing::Test {
 protected:
  LazyDevice& lazy = LazyDevice::make();
  Device device = lazy.device;
  Compiled<decltype(&chain)> run = compile(chain);
};

TEST_F(Replay, PatchesOnlyWhatMoved) {
  const Tensor x = wave({4, 8}, 0, device);
  const Tensor other = wave({4, 8}, 1, device);
  run(x, 5);
  EXPECT_EQ(launches_of([&] { run(x, 5); }, device), 5);
  EXPECT_EQ(lazy.rebinds, 0);

  const Tensor first = run(other, 5);
  EXPECT_EQ(lazy.rebinds, 1);
  const Tensor second = run(other, 5);
  EXPECT_EQ(lazy.rebinds, 2);
  EXPECT_EQ(lazy.recordings, 1);
  expect_near(first, chain(other, 5));
  expect_near(second, first);
}

TEST_F(Replay, SharesOneArenaAmongTemporariesAndPlans) {
  const Tensor x = wave({64, 256}, 0, device);
  const std::int64_t before = stats(device).bytes_in_use;
  for (int round = 0; round < 2; ++round) {
    for (const int rows : {8, 64, 16, 32}) {
      expect_near(run(x.slice(0, 0, rows), 10), chain(x.slice(0, 0, rows), 10));
    }
  }
  EXPECT_EQ(stats(device).bytes_in_use - before, 2 * x.numel() * 4);
  run = compile(chain);
  EXPECT_EQ(stats(device).bytes_in_use, before);
}

TEST_F(Replay, KeepsWorkspacesApartFromOperands) {
  lazy.workspace_bytes = 1000;
  expect_near(run(wave({4, 8}, 0, device), 4).to(cpu), chain(wave({4, 8}), 4));
}

TEST_F(Replay, CreditsCompilesToTheCaller) {
  const auto varied = compile([](const Tensor& x) {
    std::vector<Tensor> results;
    for (int width = 1; width <= 12; ++width) results.push_back(chain(x.slice(1, 0, width), 3));
    return results;
  });
  const Tensor x = empty({4, 13}, float32, device);
  varied(x);
  EXPECT_EQ(lazy.prepares, 24);
  EXPECT_EQ(stats(device).compiles, 24);
  varied(x);
  EXPECT_EQ(stats(device).compiles, 24);
}

TEST_F(Replay, SurvivesAFailedCompileAndAFullDevice) {
  const Tensor x = wave({1024, 1024}, 0, device);
  lazy.on_prepare = [](const ir::Problem&) { throw DeviceError("no compiler"); };
  EXPECT_FAILS(run(x.T(), 3), DeviceError, "no compiler");
  lazy.on_prepare = [](const ir::Problem&) {};

  release_cached_memory(device);
  lazy.capacity = lazy.allocated_bytes;
  EXPECT_FAILS(run(x, 3), OutOfMemoryError, "out of memory");
  lazy.capacity *= 10;
  EXPECT_EQ(max(abs(run(x, 3) - chain(x, 3))).item(), 0);
}

TEST_F(Replay, ServesManyThreadsOnAnyStreams) {
  for (const Device where : {device, cpu}) {
    in_threads(6, [&](int number) {
      const StreamScope scope(number % 2 == 0 ? Stream(where) : current_stream(where));
      for (int round = 0; round < 40; ++round) {
        const Tensor x = wave({1 + round % 3, 16}, static_cast<float>(number), where);
        expect_near(run(x, 3), chain(x, 3), 0);
      }
    });
  }
}

TEST_F(Replay, DumpsThePlanWithoutRunningIt) {
  const Tensor weight = empty({3}, float32, device);
  const auto scaled = compile([&](const Tensor& x) { return softmax(exp(x) * weight); });
  const std::string text = scaled.dump(empty({2, 3}, float32, device));
  for (const char* part :
       {"2 launches on cpu:", "an arena of 256 bytes\nlazy_", "(softmax)\n",
        "  read  argument0 float32 [2, 3]\n", "  read  captured0 float32 [2, 3] by [0, 1]\n",
        "  write arena float32 [2, 3]\n", "return result0 float32 [2, 3]\n"}) {
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, part, text);
  }
  EXPECT_EQ(stats(device).launches, 0);
}

}  // namespace
}  // namespace tenslet::testing
