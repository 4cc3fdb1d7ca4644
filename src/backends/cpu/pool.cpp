#include "backends/cpu/pool.hpp"

#include <array>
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
  Loop(std::int64_t count, std::int64_t grain, Order order, int threads, const void* body,
       Function function)
      : workers(threads),
        count_(count),
        grain_(grain),
        order_(order),
        body_(body),
        function_(function),
        part_count_(order == Order::by_parts ? std::min(threads, max_parts) : 1) {
    const std::int64_t grains = ceil_div(count, grain);
    for (int at = 0; at < part_count_; ++at) {
      parts_[at].next = grains * at / part_count_;
      parts_[at].end = grains * (at + 1) / part_count_;
    }
  }

  /// Runs one range. Returns false if none was left.
  bool step(int worker) {
    return std::any_of(parts_.begin(), parts_.begin() + part_count_,
                       [&](Part& part) { return step(part, worker); });
  }

  void finish(int worker) {
    for (int at = 0; at < part_count_; ++at) {
      while (step(parts_[(worker + at) % part_count_], worker)) {
      }
    }
  }

  const int workers;
  /// The caller's rounding and flushing of subnormals, which workers adopt to give the same bits.
  std::fenv_t environment{};

 private:
  static constexpr int max_parts = 64;

  /// Counted in grains.
  struct alignas(cache_line) Part {
    std::int64_t next;
    std::int64_t end;
  };

  bool step(Part& part, int worker) noexcept {
    const std::atomic_ref next(part.next);
    std::int64_t begin = next.load(std::memory_order_relaxed);
    std::int64_t end = 0;
    do {
      if (begin == part.end) return false;
      end = begin + (order_ == Order::by_parts ? ceil_div(part.end - begin, 2) : 1);
    } while (!next.compare_exchange_weak(begin, end, std::memory_order_relaxed));
    function_(body_, begin * grain_, std::min(end * grain_, count_), worker);
    return true;
  }

  std::int64_t count_;
  std::int64_t grain_;
  Order order_;
  const void* body_;
  Function function_;
  int part_count_;
  std::array<Part, max_parts> parts_;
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

void Pool::share(std::int64_t count, std::int64_t grain, Order order, const void* body,
                 Function function) {
  Loop loop(count, grain, order, workers(count, grain), body, function);
  Workers* threads = workers_of_process();
  if (threads == nullptr) return loop.finish(0);
  while (!threads->try_run(loop) && loop.step(0)) {
  }
}

}  // namespace tenslet::cpu
