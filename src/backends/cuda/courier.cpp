#include "backends/cuda/courier.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <optional>

#include "runtime/host.hpp"
#include "runtime/process.hpp"

namespace tenslet::cuda {
namespace {

/// Hurried ones. A stream that makes fewer would not repay a thread and a graph.
constexpr std::int64_t launches_before_hiring = 512;

/// A courier needs a processor beside its caller's, and inherits the mask of that thread.
bool has_spare_processor() {
  static const int processors = runtime::inspect_host().threads;
  return processors > 1 && !runtime::is_thread_pinned();
}

}  // namespace

Courier::Courier(const std::shared_ptr<const Context>& context, CUstream stream, bool overlap,
                 std::shared_ptr<Couriers> couriers)
    : context_(context),
      stream_(stream),
      couriers_(std::move(couriers)),
      batcher_(context, stream, overlap) {
  const std::lock_guard lock(couriers_->mutex_);
  couriers_->members_.push_back(this);
}

Courier::~Courier() {
  if (thread_.joinable()) {
    is_stopping_ = true;
    arrival_.notify();
    thread_.join();
  }
  try_deliver_until(posted_);
  const std::lock_guard lock(couriers_->mutex_);
  std::erase(couriers_->members_, this);
}

bool Courier::try_post(const Call& call, std::span<const std::byte> parameters) {
  // A forked child has the ring but not the thread.
  if (parameters.size() > Parcel::capacity || context_->is_inherited()) return false;
  std::unique_lock lock(posting_mutex_);
  if (!pace_.count()) return false;
  while (posted_ - delivered_ == ring_size) {
    const std::uint64_t room = posted_ - ring_size + 1;
    lock.unlock();
    deliver_until(room);
    lock.lock();
  }
  if (!couriers_->are_allowed_ || !(thread_.joinable() || consider_hiring())) return false;
  if (arrival_.has_sleepers()) {
    // Waking can take 100 us, for which a posted launch would leave the card idle.
    is_called_ = true;
    arrival_.notify();
    return false;
  }

  Parcel& parcel = ring_[posted_ % ring_size];
  parcel.call = call;
  std::ranges::copy(parameters, parcel.parameters.begin());
  ++posted_;
  arrival_.notify();
  return true;
}

void Courier::flush() {
  const std::uint64_t count = posted_;
  if (delivered_ >= count) return;
  deliver_until(count);
  // The thread may have given up on a launch that has now gone.
  arrival_.notify();
}

void Courier::note_wait() {
  const std::lock_guard lock(posting_mutex_);
  pace_.note_wait();
}

bool Courier::consider_hiring() noexcept {
  try {
    if (++hurried_launches_ % launches_before_hiring != 0 || !has_spare_processor()) return false;
    ring_.resize(ring_size);
    thread_ = std::thread(&Courier::serve, this);
    return true;
  } catch (const std::exception&) {
    // The host is out of memory or threads, and the callers can launch as they have so far.
    return false;
  }
}

void Courier::serve() {
  // A launch that is refused is left for the stream's next caller, who can be told of it.
  std::optional<std::uint64_t> refused;
  const auto is_due = [&](std::uint64_t number) { return number < posted_ && number != refused; };
  while (true) {
    arrival_.wait([&] { return is_stopping_ || is_called_ || is_due(delivered_); });
    if (is_stopping_) return;
    if (is_called_) is_called_ = false;
    const std::uint64_t next = delivered_;
    if (is_due(next) && !try_deliver_until(next + 1)) refused = next;
  }
}

void Courier::deliver_until(std::uint64_t count) {
  if (delivered_ >= count) return;
  // Exit holds threads here, so it comes before the turn that others would wait for.
  const Current driver(*context_);
  while (delivered_ < count) {
    if (!is_delivering_.exchange(true)) {
      take_turn(driver);
    } else {
      progress_.wait([&] { return delivered_ >= count || !is_delivering_; });
    }
  }
}

bool Courier::try_deliver_until(std::uint64_t count) noexcept {
  try {
    deliver_until(count);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void Courier::take_turn(const Current& driver) {
  const auto step_down = [](Courier* courier) {
    courier->is_delivering_ = false;
    courier->progress_.notify();
  };
  const std::unique_ptr<Courier, decltype(step_down)> turn(this);

  const std::uint64_t first = delivered_;
  const auto count = std::min<std::size_t>(posted_ - first, Batcher::batch_size);
  if (count == 0) return;
  std::array<const Parcel*, Batcher::batch_size> parcels{};
  for (std::size_t at = 0; at < count; ++at) parcels[at] = &ring_[(first + at) % ring_size];
  delivered_ += batcher_.send(driver, std::span(parcels).first(count));
}

void Courier::settle() {
  // Whoever was posting when that was forbidden has finished once this lock is had.
  { const std::lock_guard lock(posting_mutex_); }
  if (posted_ == 0) return;
  flush();
  Current(*context_)->synchronize_stream(stream_);
}

void Couriers::flush() {
  const runtime::DriverCall call;
  const std::lock_guard lock(mutex_);
  for (Courier* courier : members_) courier->flush();
}

void Couriers::dismiss() {
  if (are_dismissed_) return;
  are_allowed_ = false;
  const runtime::DriverCall call;
  const std::lock_guard lock(mutex_);
  for (Courier* courier : members_) courier->settle();
  are_dismissed_ = true;
}

}  // namespace tenslet::cuda
