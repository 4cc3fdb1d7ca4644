#include "tasks/pipeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include <tenslet/download.hpp>
#include <tenslet/models/interrupt.hpp>

namespace tenslet::models {
namespace {

/// Some are being prepared, some are on the device, and some are being finished.
constexpr std::size_t max_chunks = 8;
/// Enough that the other threads have work while the calling thread waits for the device.
constexpr std::ptrdiff_t max_chunks_to_prepare = 3;
/// One runs, and two more cover the time that the calling thread spends on reading and writing.
constexpr std::size_t max_chunks_on_gpu = 3;
/// Tokenizing that much takes a few times as long as starting a thread.
constexpr std::size_t bytes_per_thread = 2048;
/// A thread takes this share of its part of a chunk at a time, so that all end at about once.
constexpr std::size_t claims_per_thread = 4;
constexpr std::size_t max_items_per_claim = 64;
/// Python's check takes the GIL, which another thread may hold for milliseconds.
constexpr std::chrono::milliseconds poll_interval{20};

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

/// Runs a step without the lock. If the step throws, it stays unlocked.
template <class Step>
void unlocked(Lock& lock, const Step& step) {
  lock.unlock();
  step();
  lock.lock();
}

/// A chunk's results, on their way from the device.
class Results {
 public:
  void expect(std::vector<Tensor> tensors) { tensors_ = std::move(tensors); }

  /// Call it before more work is queued, so that `wait` does not wait for that too.
  void start_downloads() {
    while (downloads_.size() < tensors_.size()) {
      downloads_.push_back(std::make_unique<Download>(tensors_[downloads_.size()]));
    }
  }

  /// `memory` is from an earlier chunk, so its pages are already mapped.
  void wait(std::vector<float> memory) {
    std::size_t count = 0;
    for (const Tensor& tensor : tensors_) count += tensor.numel();
    memory_ = std::move(memory);
    memory_.resize(std::max(count, memory_.size()));
    std::span<float> rest = memory_;
    for (std::size_t at = 0; at < tensors_.size(); ++at) {
      const std::span<float> part = rest.first(tensors_[at].numel());
      if (downloads_.empty()) {
        tensors_[at].read(std::as_writable_bytes(part));
      } else {
        downloads_[at]->read(std::as_writable_bytes(part));
      }
      values_.emplace_back(part);
      rest = rest.subspan(part.size());
    }
    downloads_.clear();
    tensors_.clear();
  }

  Downloaded values() const { return values_; }
  std::vector<float> release_memory() { return std::move(memory_); }

 private:
  std::vector<Tensor> tensors_;
  std::vector<std::unique_ptr<Download>> downloads_;
  std::vector<float> memory_;
  std::vector<std::span<const float>> values_;
};

enum class Stage : std::uint8_t { preparing, packed, on_device, finishing, finished };

struct Slot {
  std::unique_ptr<Work> work;
  Stage stage = Stage::preparing;
  /// How many items threads have taken in this stage, and how many of those are done.
  std::size_t claimed = 0;
  std::size_t done = 0;
  Results results{};

  void enter(Stage next) {
    stage = next;
    claimed = 0;
    done = 0;
  }
  bool has_unclaimed() const {
    return (stage == Stage::preparing || stage == Stage::finishing) && claimed < work->size();
  }
};

/// Each private method but `work` is called with the lock held, and returns whether it did
/// anything.
class Pipeline {
 public:
  Pipeline(const WorkSource& source, Device device)
      : source_(source),
        threads_(describe("cpu").compute_units),
        max_on_device_(device.kind() == DeviceKind::cpu ? 1 : max_chunks_on_gpu) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  ~Pipeline() {
    {
      const Lock lock(mutex_);
      is_stopping_ = true;
    }
    has_items_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void run() {
    InterruptScope::poll();
    Clock::time_point next_poll = Clock::now() + poll_interval;
    Lock lock(mutex_);
    while (!has_ended_ || !slots_.empty()) {
      if (failure_) std::rethrow_exception(failure_);
      if (Clock::now() >= next_poll) {
        unlocked(lock, InterruptScope::poll);
        next_poll = Clock::now() + poll_interval;
        continue;
      }
      // `read` may let go of the lock and still do nothing, so a change is told by its count.
      const std::uint64_t seen = changes_;
      const bool has_acted = submit(lock) || deliver(lock) || read(lock) ||
                             (is_device_full() && download(lock)) || process(lock) ||
                             download(lock);
      if (!has_acted) has_changed_.wait_until(lock, next_poll, [&] { return changes_ != seen; });
    }
  }

 private:
  bool is_device_full() const { return submitted_ - downloaded_ == max_on_device_; }

  bool read(Lock& lock) {
    if (has_ended_ || slots_.size() == max_chunks) return false;
    if (std::ranges::count(slots_, Stage::preparing, &Slot::stage) == max_chunks_to_prepare) {
      return false;
    }
    bool is_ready = slots_.empty();
    std::unique_ptr<Work> work;
    unlocked(lock, [&] {
      is_ready = is_ready || source_.is_ready();
      if (is_ready) work = source_.read();
    });
    if (!is_ready) return false;
    has_ended_ = work == nullptr;
    if (has_ended_ || work->size() == 0) return true;

    waiting_items_ += work->size();
    const std::size_t worthwhile = std::min(waiting_items_, work->bytes() / bytes_per_thread);
    slots_.push_back({std::move(work)});
    has_items_.notify_all();
    unlocked(lock, [&] { start_workers(std::min(worthwhile, threads_)); });
    return true;
  }

  /// The calling thread is one of the `threads`.
  void start_workers(std::size_t threads) {
    try {
      while (workers_.size() + 1 < threads) workers_.emplace_back([this] { work(); });
    } catch (const std::system_error&) {
      // The system has no more to give, and those that there are do the work.
    }
  }

  bool submit(Lock& lock) {
    if (submitted_ == slots_.size() || is_device_full()) return false;
    Slot& slot = slots_[submitted_];
    if (slot.stage != Stage::packed) return false;
    unlocked(lock, [&] {
      if (submitted_ > downloaded_) slots_[submitted_ - 1].results.start_downloads();
      slot.results.expect(slot.work->submit());
    });
    slot.enter(Stage::on_device);
    ++submitted_;
    return true;
  }

  bool download(Lock& lock) {
    if (downloaded_ == submitted_) return false;
    Slot& slot = slots_[downloaded_];
    std::vector<float> memory;
    if (!spare_memory_.empty()) {
      memory = std::move(spare_memory_.back());
      spare_memory_.pop_back();
    }
    unlocked(lock, [&] { slot.results.wait(std::move(memory)); });
    slot.enter(Stage::finishing);
    ++downloaded_;
    has_items_.notify_all();
    return true;
  }

  bool deliver(Lock& lock) {
    if (slots_.empty() || slots_.front().stage != Stage::finished) return false;
    std::unique_ptr<Work> work = std::move(slots_.front().work);
    spare_memory_.push_back(slots_.front().results.release_memory());
    slots_.pop_front();
    --submitted_;
    --downloaded_;
    waiting_items_ -= work->size();
    unlocked(lock, [&] {
      work->deliver();
      work.reset();
    });
    return true;
  }

  /// Prepares or finishes some items of the oldest chunk that has any left.
  bool process(Lock& lock) {
    const auto found = std::ranges::find_if(slots_, &Slot::has_unclaimed);
    if (found == slots_.end()) return false;
    Slot& slot = *found;
    const std::size_t size = slot.work->size();
    const std::size_t share = size / (claims_per_thread * threads_);
    const std::size_t first = slot.claimed;
    const std::size_t end =
        std::min(size, first + std::clamp<std::size_t>(share, 1, max_items_per_claim));
    const bool is_preparing = slot.stage == Stage::preparing;
    slot.claimed = end;
    unlocked(lock, [&] {
      for (std::size_t at = first; at < end; ++at) {
        if (is_preparing) {
          slot.work->prepare(at);
        } else {
          slot.work->finish(at, slot.results.values());
        }
      }
    });
    slot.done += end - first;
    if (slot.done < size) return true;

    if (is_preparing) unlocked(lock, [&] { slot.work->pack(); });
    slot.enter(is_preparing ? Stage::packed : Stage::finished);
    announce_change();
    return true;
  }

  void announce_change() {
    ++changes_;
    has_changed_.notify_one();
  }

  void work() {
    Lock lock(mutex_);
    try {
      while (!is_stopping_) {
        if (!process(lock)) has_items_.wait(lock);
      }
    } catch (...) {
      if (!lock) lock.lock();
      if (!failure_) failure_ = std::current_exception();
      is_stopping_ = true;
      announce_change();
    }
  }

  const WorkSource& source_;
  std::size_t threads_;
  std::size_t max_on_device_;

  // Only the calling thread uses these.
  std::vector<std::thread> workers_;
  std::vector<std::vector<float>> spare_memory_;
  /// How many of the slots have reached that stage.
  std::size_t submitted_ = 0;
  std::size_t downloaded_ = 0;
  std::size_t waiting_items_ = 0;
  bool has_ended_ = false;

  std::mutex mutex_;
  std::condition_variable has_items_;
  std::condition_variable has_changed_;
  /// Oldest first. Only the calling thread adds or removes one.
  std::deque<Slot> slots_;
  std::uint64_t changes_ = 0;
  std::exception_ptr failure_;
  bool is_stopping_ = false;
};

template <class Class, class... Others>
std::exception_ptr first_that_fits(const Error& error, const std::string& message) {
  if constexpr (sizeof...(Others) > 0) {
    if (dynamic_cast<const Class*>(&error) == nullptr) {
      return first_that_fits<Others...>(error, message);
    }
  }
  return std::make_exception_ptr(Class(message));
}

}  // namespace

void run_pipeline(const WorkSource& source, Device device) { Pipeline(source, device).run(); }

void require_finite(std::span<const float> values, DType dtype) {
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
  throw Error(dtype == float16
                  ? "the model's values overflow float16: use the dtype bf16 or f32"
                  : "the model gave values that are not finite: its weights may be damaged");
}

std::exception_ptr error_at(std::string_view item, std::size_t index, const Error& error) {
  return first_that_fits<ArgumentError, FileError, UnsupportedError, OutOfMemoryError, Error>(
      error, fmt::format("{} at index {}: {}", item, index, error.what()));
}

}  // namespace tenslet::models
