#include "backends/cuda/courier.hpp"

#include <algorithm>
#include <array>
#include <exception>

#include "base/check.hpp"
#include "runtime/host.hpp"

namespace tenslet::cuda {
namespace {

/// A thread and its graphs cost a stream about what it loses on this many launches without them.
constexpr std::int64_t launches_before_hiring = 512;

/// Each courier needs a processor beside its caller's. It inherits the mask of that thread.
int most_couriers() {
  static const int processors = runtime::inspect_host().threads;
  return runtime::is_thread_pinned() ? 0 : processors / 2;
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
    --couriers_->hired_;
  }
  const std::lock_guard lock(couriers_->mutex_);
  std::erase(couriers_->members_, this);
}

bool Courier::try_post(const Call& call, std::span<const std::byte> parameters) {
  // A forked child has the ring but not the thread.
  if (parameters.size() > Parcel::capacity || fork_depth_ != runtime::fork_depth()) return false;
  const std::lock_guard lock(posting_mutex_);
  if (!couriers_->are_allowed_ || !pace_.count() || is_refused_) return false;
  if (!thread_.joinable() && !(++hurried_launches_ % launches_before_hiring == 0 && hire())) {
    return false;
  }

  const std::uint64_t number = posted_.load(std::memory_order_relaxed);
  if (number >= ring_size) deliver_until(number - ring_size + 1);
  Parcel& parcel = ring_[number % ring_size];
  parcel.call = call;
  std::ranges::copy(parameters, parcel.parameters.begin());
  posted_ = number + 1;
  arrival_.notify();
  return true;
}

void Courier::flush() {
  deliver_until(posted_);
  if (is_refused_ && is_refused_.exchange(false)) arrival_.notify();
}

void Courier::note_wait() {
  const std::lock_guard lock(posting_mutex_);
  pace_.note_wait();
}

bool Courier::hire() noexcept {
  const int others = couriers_->hired_++;
  try {
    if (others < most_couriers()) {
      ring_.resize(ring_size);
      thread_ = std::thread(&Courier::serve, this);
      return true;
    }
  } catch (const std::exception&) {
    // The host is out of memory or threads, and the callers can launch as they have so far.
  }
  --couriers_->hired_;
  return false;
}

void Courier::serve() {
  for (bool is_last = false; !is_last;) {
    arrival_.wait([&] { return is_stopping_ || (delivered_ < posted_ && !is_refused_); });
    is_last = is_stopping_;
    try {
      deliver_until(posted_);
    } catch (const std::exception&) {
      is_refused_ = true;
    }
  }
}

void Courier::deliver_until(std::uint64_t count) {
  while (delivered_ < count) {
    require<DeviceError>(fork_depth_ == runtime::fork_depth(),
                         "CUDA: the child of a fork cannot use its parent's card");
    if (!is_delivering_.exchange(true)) {
      deliver_some();
    } else {
      progress_.wait([&] { return delivered_ >= count || !is_delivering_; });
    }
  }
}

void Courier::deliver_some() {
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
  delivered_ = first + batcher_.send(std::span(parcels).first(count));
}

void Courier::settle() {
  // Whoever is posting has finished by the time that this lock is had.
  const std::lock_guard lock(posting_mutex_);
  if (posted_ == 0) return;
  flush();
  Current(*context_)->synchronize_stream(stream_);
}

void Couriers::flush() {
  const std::lock_guard lock(mutex_);
  for (Courier* courier : members_) courier->flush();
}

void Couriers::dismiss() {
  if (are_dismissed_) return;
  are_allowed_ = false;
  const std::lock_guard lock(mutex_);
  for (Courier* courier : members_) courier->settle();
  are_dismissed_ = true;
}

}  // namespace tenslet::cuda
