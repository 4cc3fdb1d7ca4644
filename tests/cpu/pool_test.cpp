#include "backends/cpu/pool.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <chrono>
#include <cstdlib>
#include <latch>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

namespace tenslet::cpu {
namespace {

/// Whether a split visits each item once, and never gives two threads one worker's number.
bool splits_soundly(Pool& pool, std::int64_t count, std::int64_t grain) {
  std::vector<int> visits(count);
  std::vector<std::atomic<bool>> busy(std::max(1, pool.workers(count, grain)));
  std::atomic<bool> sound{true};
  pool.split(count, grain, [&](std::int64_t begin, std::int64_t end, int worker) {
    if (worker >= std::ssize(busy) || busy[worker].exchange(true)) {
      sound = false;
      return;
    }
    if (end - begin < grain && end != count) sound = false;
    for (std::int64_t item = begin; item < end; ++item) ++visits[item];
    busy[worker] = false;
  });
  return sound && std::ranges::count(visits, 1) == count;
}

/// Runs `body` on every thread of the pool at once. It returns only if they all turn up.
template <class Body>
void gather_all(Pool& pool, const Body& body) {
  std::latch everyone(pool.size());
  pool.for_each(pool.size(), [&](std::int64_t, int) {
    everyone.arrive_and_wait();
    body();
  });
}

TEST(Pool, CoversEachItemOnce) {
  for (const int size : {1, 2, 7}) {
    Pool pool(size);
    for (const std::int64_t count : {0, 1, 2, 7, 8, 1000, 20011}) {
      for (const std::int64_t grain : {1, 3, 1000}) {
        EXPECT_TRUE(splits_soundly(pool, count, grain)) << size << " " << count << " " << grain;
      }
    }
  }
}

TEST(Pool, CountsPast32Bits) {
  Pool pool(3);
  constexpr std::int64_t count = (std::int64_t{1} << 40) + 5;
  std::atomic<std::int64_t> total{0};
  pool.split(count, 1 << 20,
             [&](std::int64_t begin, std::int64_t end, int) { total += end - begin; });
  EXPECT_EQ(total, count);
}

TEST(Pool, WakesEveryThreadFromSleep) {
  Pool pool(4);
  std::atomic<int> arrivals{0};
  for (int round = 0; round < 20; ++round) {
    gather_all(pool, [&] { ++arrivals; });
    std::this_thread::sleep_for(std::chrono::microseconds(200 * round));
  }
  EXPECT_EQ(arrivals, 80);
}

TEST(Pool, ServesManyCallersAtOnce) {
  Pool pool(4);
  std::atomic<int> sound{0};
  std::vector<std::thread> callers(6);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int round = 0; round < 300; ++round) sound += splits_soundly(pool, round, 2) ? 1 : 0;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(sound, 6 * 300);
}

TEST(Pool, HelpersRoundAsTheCallerDoes) {
  Pool pool(3);
  gather_all(pool, [] {});
  std::atomic<int> upward{0};
  std::fesetround(FE_UPWARD);
  gather_all(pool, [&] { upward += std::fegetround() == FE_UPWARD ? 1 : 0; });
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(upward, 3);
}

TEST(Pool, WorksInTheChildOfAForkMadeWhileItWasBusy) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer cannot start threads after such a fork";
#endif
  Pool pool(3);
  std::latch started(3);
  std::latch forked(1);
  std::thread other([&] {
    gather_all(pool, [&] {
      started.count_down();
      forked.wait();
    });
  });
  started.wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    gather_all(pool, [] {});
    _exit(splits_soundly(pool, 1000, 1) ? 0 : 1);
  }
  forked.count_down();
  other.join();
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(splits_soundly(pool, 1000, 1));
}

TEST(PoolDeathTest, LetsTheProcessExit) {
  const auto use_and_exit = [] {
    alarm(60);
    static Pool destroyed(3);
    Pool abandoned(3);
    gather_all(destroyed, [] {});
    gather_all(abandoned, [] {});
    std::exit(0);
  };
  EXPECT_EXIT(use_and_exit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tenslet::cpu
