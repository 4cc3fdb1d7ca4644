#include "runtime/context.hpp"

#include <array>
#include <utility>

#include <tenslet/error.hpp>

#include "runtime/exchange.hpp"
#include "runtime/faults.hpp"

namespace tenslet::runtime {
namespace {

/// What a thread keeps for a device. It has no destructor, so static objects can use it at exit.
struct ThreadState {
  Stats counters;
  /// Owned, and null on the default stream, to which every scope returns in the end.
  std::shared_ptr<detail::StreamState>* stream = nullptr;
};

ThreadState& thread_state(Device device) {
  thread_local constinit std::array<std::array<ThreadState, max_devices>, device_kinds> states{};
  return states[static_cast<std::size_t>(device.kind())][static_cast<std::size_t>(device.index())];
}

}  // namespace

Context::Context(Device device, std::unique_ptr<Backend> backend)
    : device_(device),
      backend_(std::move(backend)),
      allocator_(*backend_, device),
      exchange_(std::make_shared<Exchange>(*this)) {
  backend_->count_compile = [this] { ++counters().compiles; };
}

std::shared_ptr<const Kernel> Context::kernel_for(const ProblemRef& problem) {
  std::shared_ptr<const Kernel> kernel = kernels_.find(problem);
  if (kernel) return kernel;
  try {
    kernel = backend_->prepare(problem.copy());
  } catch (const OutOfMemoryError&) {
    // Code takes the device's memory too, and the allocator may be keeping all that is left.
    allocator_.release_cached();
    kernel = backend_->prepare(problem.copy());
  }
  kernels_.insert(problem, kernel);
  return kernel;
}

Stats& Context::counters() const { return thread_state(device_).counters; }

const std::shared_ptr<detail::StreamState>& Context::current_stream() {
  const auto* stream = thread_state(device_).stream;
  return stream != nullptr ? *stream : default_stream();
}

void Context::set_current_stream(const std::shared_ptr<detail::StreamState>& stream) {
  // The end of a scope takes one of the first two paths, which allocate nothing.
  std::shared_ptr<detail::StreamState>*& current = thread_state(device_).stream;
  if (stream == default_stream()) {
    delete std::exchange(current, nullptr);
  } else if (current != nullptr) {
    *current = stream;
  } else {
    current = new std::shared_ptr(stream);
  }
}

StreamTimeline& Context::current_timeline() { return current_stream()->timeline; }

StreamTimeline& Context::borrow_timeline() {
  const std::lock_guard lock(timelines_mutex_);
  if (idle_timelines_.empty()) {
    idle_timelines_.reserve(timelines_.size() + 1);
    return timelines_.emplace_back(*backend_, timelines_.size());
  }
  StreamTimeline& timeline = *idle_timelines_.back();
  idle_timelines_.pop_back();
  return timeline;
}

void Context::return_timeline(StreamTimeline& timeline) noexcept {
  const std::lock_guard lock(timelines_mutex_);
  idle_timelines_.push_back(&timeline);
}

const std::shared_ptr<detail::StreamState>& Context::default_stream() {
  if (!has_default_stream_.load()) {
    const std::lock_guard lock(default_stream_mutex_);
    if (!default_stream_) default_stream_ = std::make_shared<detail::StreamState>(*this);
    has_default_stream_ = true;
  }
  return default_stream_;
}

}  // namespace tenslet::runtime

tenslet::detail::StreamState::~StreamState() {
  runtime::release_fault_slots(*this);
  context.return_timeline(timeline);
}
