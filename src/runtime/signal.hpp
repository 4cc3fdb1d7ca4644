#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <thread>

namespace tenslet::runtime {

/// What different threads write is kept this far apart.
inline constexpr std::size_t cache_line = 64;

/// Where threads wait for a condition on atomics: spinning at first, and then asleep.
class Signal {
 public:
  template <class Condition>
  void wait(const Condition& holds) {
    if (holds() || spin(holds)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, holds);
    --sleepers_;
  }

  /// Call after making the condition hold.
  void notify() {
    if (sleepers_ == 0) return;
    // A sleeper holds the lock from testing its condition until it sleeps.
    { const std::lock_guard lock(mutex_); }
    changed_.notify_all();
  }

 private:
  /// A thread stays awake for long enough to bridge the end of one operation and the start of the
  /// next. Past the first moments it yields, in case the thread that it waits for needs its core.
  static constexpr std::chrono::microseconds busy_time{50};
  static constexpr std::chrono::microseconds awake_time{1000};

  static void relax() {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  template <class Condition>
  static bool spin(const Condition& holds) {
    const auto start = std::chrono::steady_clock::now();
    while (true) {
      for (int turn = 0; turn < 32; ++turn) {
        if (holds()) return true;
        relax();
      }
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > awake_time) return false;
      if (waited > busy_time) std::this_thread::yield();
    }
  }

  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace tenslet::runtime
