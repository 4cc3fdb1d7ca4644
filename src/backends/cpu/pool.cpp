#include "backends/cpu/pool.hpp"

#include <cfenv>
#include <memory>
#include <new>
#include <thread>
#include <vector>

#include "runtime/process.hpp"
#include "runtime/signal.hpp"

namespace tenslet::cpu {

using runtime::cache_line;
using runtime::Signal;

/// One call of `share`. It lives on the caller's stack.
class Pool::Loop {
 public:
  std::int64_t count;
  std::int64_t least;
  std::int64_t most;
  int workers;
  const void* body;
  Function function;
  /// The caller's rounding and flushing of subnormals, which workers adopt to give the same bits.
  std::fenv_t environment{};
  alignas(cache_line) std::atomic<std::int64_t> next{0};

  /// Runs one range. Returns false if none was left.
  bool step(int worker) noexcept {
    std::int64_t begin = next.load(std::memory_order_relaxed);
    std::int64_t end = 0;
    do {
      if (begin == count) return false;
      const std::int64_t share = (count - begin) / (std::int64_t{2} * workers);
      end = std::min(count, begin + std::clamp(share, least, most));
    } while (!next.compare_exchange_weak(begin, end, std::memory_order_relaxed));
    function(body, begin, end, worker);
    return true;
  }

  void finish(int worker) {
    while (step(worker)) {
    }
  }
};

/// The worker threads of one process. A caller waits only for those that have joined its loop, so
/// one that is slow to wake, or has lost its core, delays nobody.
class Pool::Workers {
 public:
  ~Workers() {
    stopping_ = true;
    announce();
    for (std::thread& thread : threads_) thread.join();
  }

  /// A fork copies this object, with its locks in any state, but none of its threads.
  bool is_inherited() const { return depth_ != runtime::fork_depth(); }

  /// Finishes the loop with the workers' help, unless another caller has them.
  bool try_run(Loop& loop) {
    if (taken_.load(std::memory_order_relaxed) || taken_.exchange(true)) return false;
    spawn(loop.workers - 1);
    std::fegetenv(&loop.environment);
    loop_ = &loop;
    announce();
    loop.finish(0);
    // A worker counts itself in before it reads `loop_`, so it is either waited for or sees null.
    loop_ = nullptr;
    left_.wait([&] { return present_ == 0; });
    taken_ = false;
    return true;
  }

 private:
  void spawn(int count) noexcept {
    try {
      while (std::ssize(threads_) < count) {
        threads_.emplace_back(&Workers::work, this, std::ssize(threads_) + 1, round_.load());
      }
    } catch (const std::exception&) {
      // The system has no more threads to give. Those that there are do all the work.
      return;
    }
  }

  void announce() {
    ++round_;
    announced_.notify();
  }

  void work(int worker, std::uint64_t seen) {
    while (!stopping_) {
      announced_.wait([&] { return round_ != seen || stopping_; });
      seen = round_;
      ++present_;
      Loop* loop = loop_;
      if (loop != nullptr && worker < loop->workers) {
        std::fesetenv(&loop->environment);
        loop->finish(worker);
      }
      if (--present_ == 0) left_.notify();
    }
  }

  int depth_ = runtime::fork_depth();
  std::atomic<bool> taken_{false};
  std::vector<std::thread> threads_;
  Signal announced_;
  Signal left_;
  alignas(cache_line) std::atomic<std::uint64_t> round_{0};
  std::atomic<Loop*> loop_{nullptr};
  std::atomic<bool> stopping_{false};
  alignas(cache_line) std::atomic<int> present_{0};
};

Pool::~Pool() {
  const Workers* own = workers_;
  if (own != nullptr && !own->is_inherited()) delete own;
}

Pool::Workers* Pool::workers_of_process() noexcept {
  Workers* current = workers_;
  if (current != nullptr && !current->is_inherited()) return current;
  std::unique_ptr<Workers> fresh(new (std::nothrow) Workers);
  if (!fresh) return nullptr;
  return workers_.compare_exchange_strong(current, fresh.get()) ? fresh.release() : current;
}

void Pool::share(std::int64_t count, std::int64_t least, std::int64_t most, const void* body,
                 Function function) {
  Loop loop{count, least, most, workers(count, least), body, function};
  Workers* threads = workers_of_process();
  if (threads == nullptr) return loop.finish(0);
  while (!threads->try_run(loop) && loop.step(0)) {
  }
}

}  // namespace tenslet::cpu
