// All that the runtime keeps for one device, and the registry of devices.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <tenslet/device.hpp>
#include <tenslet/stream.hpp>

#include "runtime/allocator.hpp"
#include "runtime/backend.hpp"
#include "runtime/kernel_cache.hpp"
#include "runtime/stream_timeline.hpp"

namespace tenslet::runtime {

class Exchange;

inline constexpr std::size_t device_kinds = 3;
/// The most devices of one kind.
inline constexpr int max_devices = 64;

/// Contexts are never destroyed. A static Tensor or a detached thread may outlive any destructor,
/// and a driver may have shut down before it runs.
class Context {
 public:
  Context(Device device, std::unique_ptr<Backend> backend);

  /// Looks for devices of a kind at its first use. Throws DeviceError, with the reason, if absent.
  static Context& of(Device device);

  /// Makes `backend` a further device of its kind, which only the returned name reaches.
  static Device attach(DeviceKind kind, std::unique_ptr<Backend> backend);

  Device device() const { return device_; }
  Backend& backend() const { return *backend_; }
  Allocator& allocator() { return allocator_; }
  Exchange& exchange() { return *exchange_; }

  /// From the cache if possible. Otherwise the calling thread is credited with any compiles.
  std::shared_ptr<const Kernel> kernel_for(const ProblemRef& problem);
  KernelCache& kernels() { return kernels_; }

  /// The calling thread's counts. Their bytes are not kept.
  Stats& counters() const;

  /// The calling thread's stream. All threads start on the same one.
  const std::shared_ptr<detail::StreamState>& current_stream();
  void set_current_stream(const std::shared_ptr<detail::StreamState>& stream);
  StreamTimeline& current_timeline();

  std::mutex& shared_state_mutex() { return shared_state_mutex_; }

  StreamTimeline& borrow_timeline();
  void return_timeline(StreamTimeline& timeline) noexcept;

 private:
  const std::shared_ptr<detail::StreamState>& default_stream();

  Device device_;
  std::unique_ptr<Backend> backend_;
  Allocator allocator_;
  std::shared_ptr<Exchange> exchange_;
  KernelCache kernels_;
  std::mutex shared_state_mutex_;

  std::mutex timelines_mutex_;
  std::deque<StreamTimeline> timelines_;
  std::vector<StreamTimeline*> idle_timelines_;

  /// Made at its first use, since a queue claims the device.
  std::mutex default_stream_mutex_;
  std::atomic<bool> has_default_stream_ = false;
  std::shared_ptr<detail::StreamState> default_stream_;
};

/// What `set_default_device` was last given. Unlike `default_device`, it looks for no device.
std::optional<Device> chosen_default_device();

}  // namespace tenslet::runtime

struct tenslet::detail::StreamState {
  explicit StreamState(runtime::Context& owner)
      : context(owner), timeline(owner.borrow_timeline()) {}
  StreamState(const StreamState&) = delete;
  StreamState& operator=(const StreamState&) = delete;
  ~StreamState();

  runtime::Context& context;
  runtime::StreamTimeline& timeline;
};
