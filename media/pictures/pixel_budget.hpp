// Bounds the memory of the pictures that several threads decode at once.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace tenslet::media {

/// A counting semaphore, of which a thread takes many units at a time.
class PixelBudget {
 public:
  /// Holds its pixels until it ends.
  class Reservation {
   public:
    /// Waits until they are free. A count past the whole budget takes all of it.
    Reservation(PixelBudget& budget, std::int64_t pixels)
        : budget_(budget), pixels_(std::min(pixels, budget.total_)) {
      const std::scoped_lock turn(budget.turn_);
      std::unique_lock lock(budget.mutex_);
      budget.released_.wait(lock, [&] { return budget.used_ + pixels_ <= budget.total_; });
      budget.used_ += pixels_;
    }
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;

    ~Reservation() {
      const std::scoped_lock lock(budget_.mutex_);
      budget_.used_ -= pixels_;
      budget_.released_.notify_one();
    }

    std::int64_t pixels() const { return pixels_; }

   private:
    PixelBudget& budget_;
    std::int64_t pixels_;
  };

  explicit PixelBudget(std::int64_t total) : total_(total) {}

 private:
  std::int64_t total_;
  /// Held by the one thread that waits, so that small pictures cannot starve a large one.
  std::mutex turn_;
  std::mutex mutex_;
  std::condition_variable released_;
  std::int64_t used_ = 0;
};

}  // namespace tenslet::media
