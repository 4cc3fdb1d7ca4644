// The driver takes several times longer over a small kernel's launch than all the rest of its
// operation does. So while a stream's launches come in a hurry, its callers only post them in a
// ring, and a thread of the stream's own takes them to the driver, in batches when it falls behind.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "backends/cuda/batcher.hpp"
#include "backends/cuda/pace.hpp"
#include "runtime/signal.hpp"

namespace tenslet::cuda {

class Couriers;

/// One stream's ring and thread. Any thread may use it.
class Courier {
 public:
  Courier(const std::shared_ptr<const Context>& context, CUstream stream, bool overlap,
          std::shared_ptr<Couriers> couriers);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  /// Delivers what is left, if the driver will have it.
  ~Courier();

  /// Either takes the launch, or returns false and leaves it to the caller, who must `flush` first.
  bool try_post(const Call& call, std::span<const std::byte> parameters);

  /// Gives the driver all that has been posted. A launch that it refuses is kept, with those after
  /// it, and this throws for as long as it is refused again.
  void flush();

  /// Says that the stream's caller has waited for it.
  void note_wait();

 private:
  friend class Couriers;

  static constexpr std::size_t ring_size = 128;

  bool consider_hiring() noexcept;
  void serve();
  /// Whichever thread finds nobody delivering does it, so none ever waits for another to wake.
  void deliver_until(std::uint64_t count);
  bool try_deliver_until(std::uint64_t count) noexcept;
  void take_turn(const Current& driver);
  /// Waits until all that was ever posted has run.
  void settle();

  std::shared_ptr<const Context> context_;
  CUstream stream_;
  std::shared_ptr<Couriers> couriers_;
  std::vector<Parcel> ring_;
  std::atomic<bool> is_stopping_ = false;
  /// Wakes the thread for launches that are still to come.
  std::atomic<bool> is_called_ = false;

  alignas(runtime::cache_line) std::mutex posting_mutex_;
  Pace<> pace_;
  std::int64_t hurried_launches_ = 0;
  std::thread thread_;

  alignas(runtime::cache_line) std::atomic<std::uint64_t> posted_ = 0;
  runtime::Signal arrival_;

  alignas(runtime::cache_line) std::atomic<std::uint64_t> delivered_ = 0;
  std::atomic<bool> is_delivering_ = false;
  runtime::Signal progress_;
  Batcher batcher_;
};

/// The couriers of one card.
class Couriers {
 public:
  explicit Couriers(bool are_allowed) : are_allowed_(are_allowed) {}

  /// `Courier::flush` on each.
  void flush();

  /// Ends all posting for good, and waits for the streams that had any. Another library can then
  /// order its work after Tenslet's by whatever means CUDA has, even a wait that it has made
  /// already.
  void dismiss();

 private:
  friend class Courier;

  std::atomic<bool> are_allowed_;
  std::atomic<bool> are_dismissed_ = false;
  std::mutex mutex_;
  std::vector<Courier*> members_;
};

}  // namespace tenslet::cuda
