#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/arithmetic.hpp"

namespace tenslet::cpu {

/// Threads that help a caller through a loop. They start when first needed, and again in the child
/// of a fork. They help one caller at a time: any other works alone until they come free.
class Pool {
 public:
  /// `size` counts the caller.
  explicit Pool(int size) : size_(size) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  int size() const { return size_; }

  /// How many threads can be at work on `count` items that are handed out `grain` at a time.
  int workers(std::int64_t count, std::int64_t grain = 1) const {
    return static_cast<int>(std::min<std::int64_t>(size_, ceil_div(count, grain)));
  }

  /// Calls `body(begin, end, worker)` on ranges that cover [0, count), and returns when all are
  /// done. Each thread starts on a part of its own, which is the same in each call and so may be in
  /// its caches, and then helps with the others. Ranges shrink towards the end of a part, down to
  /// `grain` items, so that the threads finish together. No two calls at once have the same
  /// `worker`, which is below `workers(count, grain)`. The body must not throw.
  template <class Body>
  void split(std::int64_t count, std::int64_t grain, const Body& body) {
    run(count, grain, Order::by_parts, body);
  }

  /// Calls `body(task, worker)` for each task, handing them out one by one and in order.
  template <class Body>
  void for_each(std::int64_t tasks, const Body& body) {
    run(tasks, 1, Order::one_by_one, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t task = begin; task < end; ++task) body(task, worker);
    });
  }

 private:
  class Workers;
  class Loop;
  enum class Order : std::uint8_t { by_parts, one_by_one };
  using Function = void (*)(const void* body, std::int64_t begin, std::int64_t end, int worker);

  template <class Body>
  void run(std::int64_t count, std::int64_t grain, Order order, const Body& body) {
    if (size_ == 1 || count <= grain) return body(0, count, 0);
    share(count, grain, order, &body,
          [](const void* erased, std::int64_t begin, std::int64_t end, int worker) {
            (*static_cast<const Body*>(erased))(begin, end, worker);
          });
  }

  void share(std::int64_t count, std::int64_t grain, Order order, const void* body,
             Function function);
  /// Null if there is no memory for one.
  Workers* workers_of_process() noexcept;

  int size_;
  std::atomic<Workers*> workers_{nullptr};
};

}  // namespace tenslet::cpu
