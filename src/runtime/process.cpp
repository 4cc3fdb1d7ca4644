#include "runtime/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace tenslet::runtime {
namespace {

using Clock = std::chrono::steady_clock;

/// Enough for any kernel to compile. A driver that has hung must not keep the process alive.
constexpr std::chrono::seconds longest_wait{20};
/// Far more than the rest of an ordinary exit takes.
constexpr std::chrono::seconds longest_hold{2};
constexpr std::chrono::milliseconds poll_time{1};

struct Finisher {
  void (*finish)();
  const Finisher* next;
};

// None of these has a destructor, so they serve to the very end.
constinit std::atomic<int> forks = 0;
constinit std::atomic<int> threads_inside = 0;
constinit std::atomic<bool> is_exiting = false;
constinit std::atomic<Clock::time_point> held_until = Clock::time_point::max();
constinit std::atomic<const Finisher*> finishers = nullptr;
thread_local constinit int depth = 0;
thread_local constinit bool is_exiting_thread = false;

void begin_exit() {
  is_exiting_thread = true;
  const bool is_first = !is_exiting.exchange(true);
  const Clock::time_point deadline = Clock::now() + longest_wait;
  const int own = depth > 0 ? 1 : 0;
  while (is_first && threads_inside > own && Clock::now() < deadline) {
    std::this_thread::sleep_for(poll_time);
  }
  // Again at each later notice, for the work that static objects have queued meanwhile.
  for (const Finisher* at = finishers; at != nullptr; at = at->next) at->finish();
  if (is_first) held_until = Clock::now() + longest_hold;
}

/// Compilers make static objects as they go, which `exit` destroys before it calls any handler that
/// was registered earlier. But first of all it destroys its own thread's objects.
struct MainThreadWatch {
  ~MainThreadWatch() { begin_exit(); }
};

[[gnu::constructor]] void watch_process() {
  ::pthread_atfork(nullptr, nullptr, [] {
    ++forks;
    threads_inside = depth > 0 ? 1 : 0;
  });
  if (::gettid() == ::getpid()) {
    thread_local const MainThreadWatch watch;
  }
}

}  // namespace

int fork_depth() { return forks.load(std::memory_order_relaxed); }

DriverCall::DriverCall() noexcept {
  if (depth++ > 0) return;
  // Counted in before it looks, so it either is waited for or sees the exit.
  ++threads_inside;
  if (!is_exiting || is_exiting_thread) return;
  --threads_inside;
  while (Clock::now() < held_until.load()) std::this_thread::sleep_for(poll_time);
  ++threads_inside;
}

DriverCall::~DriverCall() {
  if (--depth == 0) --threads_inside;
}

void watch_for_exit(void (*finish)()) {
  if (finish != nullptr) {
    auto* added = new Finisher{finish, finishers};
    while (!finishers.compare_exchange_weak(added->next, added)) {
    }
  }
  std::atexit(begin_exit);
}

}  // namespace tenslet::runtime
