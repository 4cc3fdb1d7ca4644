// Launches that go through a ring and a thread reach the driver once each, and in order.
#include "backends/cuda/courier.hpp"

#include <sched.h>

#include <chrono>
#include <numeric>
#include <thread>

#include "cuda/rig.hpp"
#include "runtime/host.hpp"

namespace tenslet::cuda {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<std::uint32_t>;

Numbers up_to(std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// The scalar that each of the probes was given.
Numbers numbers_of(const fake_cuda::Activity& activity) {
  Numbers numbers;
  for (const fake_cuda::KernelRun& run : activity.kernels) numbers.push_back(run.words[6]);
  return numbers;
}

/// Two kernels, and a stream that no queue has.
class Parcels : public HostTest {
 protected:
  Parcels() { Current(*context)->create_stream(stream.receive(), CU_STREAM_NON_BLOCKING); }

  static Step wider_step() {
    Step step = probe_step("u64 unused;");
    step.name = "wider";
    step.parameters.add(std::uint64_t{0});
    return step;
  }

  /// Every third is of the wider kernel.
  Parcel parcel(std::uint32_t number) {
    const Stage& stage = kernel->stages[number % 3 == 0 ? 1 : 0];
    runtime::Launch numbered = launch;
    numbered.scalars = {number};
    Parcel made{.call = stage.call};
    std::copy_n(Arguments(*context, stage, numbered, 0).data(), stage.parameters.size(),
                made.parameters.begin());
    return made;
  }

  /// Runs what the driver has been given, without asking anybody for more.
  fake_cuda::Activity run_stream() {
    Current(*context)->synchronize_stream(stream.get());
    return fake_cuda::take_activity();
  }

  Rig rig{configuration};
  std::unique_ptr<Kernel> kernel = rig.load({probe_step(), wider_step()});
  runtime::Launch launch = rig.bind(*kernel);
  std::shared_ptr<const Context> context =
      std::make_shared<Context>(std::make_shared<Driver>(configuration.driver), 0);
  OwnedStream stream{context};
};

class Batches : public Parcels {
 protected:
  static constexpr std::size_t size = Batcher::batch_size;

  /// Offers the next `count` numbers, and says how many were taken.
  std::size_t offer(std::size_t count, bool last_suits = true) {
    std::vector<Parcel> parcels(count);
    std::vector<const Parcel*> pointers(count);
    for (std::size_t at = 0; at < count; ++at) {
      parcels[at] = parcel(sent + at);
      pointers[at] = &parcels[at];
    }
    parcels.back().call.suits_batches = last_suits;
    const std::size_t taken = batcher.send(Current(*context), pointers);
    sent += taken;
    return taken;
  }

  Batcher batcher{context, stream.get(), true};
  std::size_t sent = 0;
};

TEST_F(Batches, OneGraphCarriesAnyKernelsWhileItIsInFlight) {
  for (int round = 0; round < 3; ++round) EXPECT_EQ(offer(size), size);
  const fake_cuda::Activity activity = run_stream();
  EXPECT_EQ(activity.graph_launches, 3);
  ASSERT_EQ(numbers_of(activity), up_to(3 * size));
  for (std::size_t at = 0; at < 3 * size; ++at) {
    EXPECT_EQ(activity.kernels[at].name, at % 3 == 0 ? "wider" : "probe");
    EXPECT_EQ(activity.kernels[at].overlaps, at % size != 0);
  }
}

TEST_F(Batches, TooFewOrUnsuitedParcelsGoSingly) {
  EXPECT_EQ(offer(size - 1), 1);
  EXPECT_EQ(offer(size, false), 1);
  EXPECT_EQ(numbers_of(run_stream()), up_to(2));
}

TEST_F(Batches, ClustersAndLargeOperandsDoNotSuit) {
  Step paired = probe_step();
  paired.cluster = 2;
  paired.grid = {2, 1, 1};
  EXPECT_TRUE(kernel->stages[0].call.suits_batches);
  EXPECT_FALSE(rig.load({paired})->stages[0].call.suits_batches);
  EXPECT_FALSE(rig.load({probe_step()}, 1 << 30)->stages[0].call.suits_batches);
}

TEST_F(Batches, AGraphThatFailsAnywhereLosesNoLaunch) {
  bool has_come = true;
  for (int skipped = 0; has_come; ++skipped) {
    Batcher fresh(context, stream.get(), true);
    std::vector<Parcel> parcels(3 * size);
    std::vector<const Parcel*> pointers(parcels.size());
    for (std::size_t at = 0; at < parcels.size(); ++at) pointers[at] = &(parcels[at] = parcel(at));
    fake_cuda::fail_call("cuGraph", CUDA_ERROR_OUT_OF_MEMORY, skipped);
    for (std::span rest(pointers); !rest.empty();) {
      rest = rest.subspan(fresh.send(Current(*context), rest.first(std::min(rest.size(), size))));
    }
    has_come = !fake_cuda::cancel_failure();
    ASSERT_EQ(numbers_of(run_stream()), up_to(3 * size)) << skipped;
  }
}

class Posting : public Parcels {
 protected:
  void SetUp() override {
    if (runtime::inspect_host().threads < 2) GTEST_SKIP() << "a courier needs a second processor";
  }

  /// Each offer counts as a launch, so these make their own hurry, however slow the double is.
  bool try_post(std::uint32_t number) {
    const Parcel made = parcel(number);
    for (int offers = 0; offers < 20'000; ++offers) {
      if (courier->try_post(made.call, std::span(made.parameters).first(64))) return true;
    }
    return false;
  }

  /// Nothing is taken while the courier wakes, which on a busy machine is slow.
  void post(std::uint32_t first, std::uint32_t end) {
    for (std::uint32_t number = first; number < end; ++number) {
      for (int tries = 0; !try_post(number); ++tries) ASSERT_LT(tries, 1000);
    }
  }

  std::shared_ptr<Couriers> couriers = std::make_shared<Couriers>(true);
  std::optional<Courier> courier{std::in_place, context, stream.get(), true, couriers};
};

TEST_F(Posting, ManyTimesTheRingArriveInOrder) {
  post(0, 2000);
  courier->flush();
  EXPECT_EQ(numbers_of(run_stream()), up_to(2000));
}

TEST_F(Posting, LaunchesArriveWithNoFurtherCallEvenAfterASleep) {
  for (int round = 0; round < 3; ++round) {
    post(0, 5);
    Numbers arrived;
    for (int polls = 0; polls < 10'000 && arrived.size() < 5; ++polls) {
      std::this_thread::sleep_for(3ms);
      std::ranges::copy(numbers_of(run_stream()), std::back_inserter(arrived));
    }
    ASSERT_EQ(arrived, up_to(5));
  }
}

TEST_F(Posting, ThreadsThatTakeTurnsKeepTheirOrder) {
  std::mutex mutex;
  std::uint32_t next = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 1; round <= 300; ++round) {
          if (round % 37 == 0) couriers->flush();
          const std::lock_guard lock(mutex);
          post(next, next + 1);
          ++next;
        }
      });
    }
  }
  courier->flush();
  EXPECT_EQ(numbers_of(run_stream()), up_to(1200));
}

TEST_F(Posting, ARefusedLaunchIsKeptWithThoseAfterIt) {
  fake_cuda::fail_call("cuLaunchKernel", CUDA_ERROR_UNKNOWN);
  post(0, 5);
  for (int polls = 0; polls < 30'000 && context->driver().failures() == 0; ++polls) {
    std::this_thread::sleep_for(1ms);
  }
  ASSERT_FALSE(fake_cuda::cancel_failure());

  fake_cuda::fail_call("cuLaunchKernel", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_THROW(courier->flush(), OutOfMemoryError);
  EXPECT_TRUE(run_stream().kernels.empty());
  courier->flush();
  post(5, 40);
  courier->flush();
  EXPECT_EQ(numbers_of(run_stream()), up_to(40));
}

TEST_F(Posting, ItsEndDeliversWhatIsLeft) {
  post(0, 200);
  courier.reset();
  EXPECT_EQ(numbers_of(run_stream()), up_to(200));
}

TEST_F(Posting, DismissalRunsAllThatWasPostedAndEndsPosting) {
  post(0, 200);
  couriers->dismiss();
  EXPECT_EQ(numbers_of(fake_cuda::take_activity()), up_to(200));
  EXPECT_FALSE(try_post(200));
  couriers->dismiss();
  EXPECT_EQ(fake_cuda::take_activity().waits, 0);
}

TEST_F(Posting, NothingIsPostedWhereItIsForbiddenOrTooLarge) {
  post(0, 1);
  const std::vector<std::byte> too_many(Parcel::capacity + 1);
  EXPECT_FALSE(courier->try_post(parcel(0).call, too_many));
  courier.emplace(context, stream.get(), true, std::make_shared<Couriers>(false));
  EXPECT_FALSE(try_post(1));
  EXPECT_EQ(numbers_of(run_stream()), up_to(1));
}

TEST_F(Posting, AThreadThatIsPinnedHiresNobody) {
  std::jthread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_FALSE(try_post(0));
  }).join();
}

struct ManualClock : std::chrono::steady_clock {
  static time_point now() { return time; }
  static inline time_point time;
};

/// How many of a run's launches are hurried. A wait ends it.
int hurried(Pace<ManualClock>& pace, int launches, std::chrono::microseconds gap) {
  int count = 0;
  for (int launch = 0; launch < launches; ++launch) {
    ManualClock::time += gap;
    count += pace.count() ? 1 : 0;
  }
  pace.note_wait();
  return count;
}

TEST(Pace, OnlyLongAndFastRunsAreHurried) {
  Pace<ManualClock> pace;
  EXPECT_EQ(hurried(pace, 20, 5us), 0);
  EXPECT_EQ(hurried(pace, 20, 5us), 0);
  EXPECT_EQ(hurried(pace, 100, 5us), 69);
  // A second wait is no run, and after a long run the next is trusted from its second window on.
  pace.note_wait();
  EXPECT_EQ(hurried(pace, 100, 5us), 92);
  EXPECT_EQ(hurried(pace, 100, 50us), 0);
}

}  // namespace
}  // namespace tenslet::cuda
