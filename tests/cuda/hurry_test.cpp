// What the public API promises while launches are still in a courier's ring.
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "cuda/card.hpp"

namespace tenslet {
namespace {

using namespace std::chrono_literals;

class Hurry : public CardTest {
 protected:
  static constexpr int launches = 101;

  void SetUp() override {
    CardTest::SetUp();
    x = zeros({8});
    fake_cuda::hinder_other_threads({.delay = 1ms});
    finish();
    for (int round = 0; round < 100; ++round) {
      hurry();
      if (finish().foreign_launches > 0) return;
    }
    GTEST_SKIP() << "no courier started: there is one processor, or launches are too slow here";
  }

  void TearDown() override {
    fake_cuda::hinder_other_threads({});
    CardTest::TearDown();
  }

  /// The courier is so slow that most of these are still in its ring afterwards.
  void hurry() const {
    for (int count = 0; count < launches; ++count) x += 1;
  }

  /// Those that have run, without a wait of its own.
  static std::size_t kernels_run() { return fake_cuda::take_activity().kernels.size(); }

  Tensor x;
};

TEST_F(Hurry, ADownloadComesAfterIt) {
  hurry();
  x.to_vector<float>();
  EXPECT_EQ(fake_cuda::take_activity().kernels_before_copy, launches);
}

TEST_F(Hurry, AnUploadComesAfterIt) {
  hurry();
  tensor<float>({1, 2});
  EXPECT_EQ(finish().kernels_before_copy, launches);
}

TEST_F(Hurry, AReplayAndAKernelsFirstLaunchComeAfterIt) {
  const auto compiled = compile([](const Tensor& y) { return softmax(y); });
  compiled(x);
  finish();
  const std::function<void()> followers[]{[&] { compiled(x); }, [&] { sum(x); }};
  for (const auto& follow : followers) {
    hurry();
    follow();
    const std::vector<fake_cuda::KernelRun> runs = finish().kernels;
    ASSERT_EQ(runs.size(), launches + 1);
    EXPECT_NE(runs.back().name, runs.front().name);
  }
}

TEST_F(Hurry, AnotherStreamComesAfterIt) {
  const StreamScope first{Stream()};
  for (int round = 0; round < 8; ++round) hurry();
  finish();
  const Stream second;
  hurry();
  const StreamScope scope(second);
  x += 1;
  EXPECT_EQ(finish().kernels.size(), launches + 1);
}

TEST_F(Hurry, MemoryIsReleasedAfterIt) {
  x = zeros({1 << 19});
  x += 1;
  finish();
  hurry();
  x = {};
  release_cached_memory();
  EXPECT_EQ(kernels_run(), launches);
}

TEST_F(Hurry, ARefusalLosesNeitherLaunchesNorMemory) {
  const auto unaccounted = [] { return fake_cuda::holdings().device_bytes - reserved_bytes(); };
  const std::int64_t before = unaccounted();
  bool was_refused = false;
  for (int round = 0; round < 20 && !was_refused; ++round) {
    const StreamScope scope{Stream()};
    for (int warming = 0; warming < 8; ++warming) hurry();
    finish();
    empty({1 << 20});
    hurry();
    fake_cuda::hinder_other_threads({.refuses = true});
    std::this_thread::sleep_for(5ms);
    fake_cuda::fail_call("cuLaunchKernel", CUDA_ERROR_OUT_OF_MEMORY);
    try {
      release_cached_memory();
    } catch (const OutOfMemoryError&) {
      was_refused = true;
    }
    fake_cuda::cancel_failure();
    fake_cuda::hinder_other_threads({.delay = 1ms});
    ASSERT_EQ(finish().kernels.size(), launches);
    ASSERT_EQ(unaccounted(), before);
  }
  if (!was_refused) GTEST_SKIP() << "the ring was always empty: launches are too slow here";
}

TEST_F(Hurry, AfterAFailedReadTheNextLaunchIsTheCallersOwn) {
  hurry();
  fake_cuda::fail_call("cuMemcpyDtoH", CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THROW(x.to_vector<float>(), DeviceError);
  for (int round = 0; round < 50; ++round) {
    fake_cuda::fail_call("cuLaunchKernel", CUDA_ERROR_ILLEGAL_ADDRESS);
    ASSERT_THROW(x += 1, DeviceError);
  }
}

TEST_F(Hurry, AForkedChildIsRefusedWhateverTheCourierHolds) {
  for (int round = 0; round < 10; ++round) {
    hurry();
    if (::fork() == 0) {
      ::alarm(60);
      try {
        x += 1;
      } catch (const DeviceError&) {
        ::_exit(0);
      }
      ::_exit(1);
    }
    int status = -1;
    ::wait(&status);
    ASSERT_EQ(status, 0);
    ASSERT_EQ(finish().kernels.size(), launches);
  }
}

}  // namespace
}  // namespace tenslet
