#pragma once

#include <memory>

#include <tenslet/device.hpp>
#include <tenslet/export.hpp>

namespace tenslet {

namespace detail {
struct StreamState;
struct EventState;
}  // namespace detail

/// A queue of work on one device. Copies name the same queue. A tensor may be used on any stream:
/// Tenslet orders the uses, and keeps its memory until every stream is done with it.
class TENSLET_API Stream {
 public:
  /// Makes a new stream.
  explicit Stream(Device device = default_device());
  explicit Stream(std::shared_ptr<detail::StreamState> state) : state_(std::move(state)) {}

  Device device() const;

  /// Waits for the work queued so far. Throws ArgumentError if an index was out of range in the
  /// work of this thread, or of one that has ended.
  void synchronize() const;

  const std::shared_ptr<detail::StreamState>& state() const { return state_; }

 private:
  std::shared_ptr<detail::StreamState> state_;
};

/// The stream that this thread's operations on `device` go to.
TENSLET_API Stream current_stream(Device device = default_device());

/// Waits for this thread's current stream.
TENSLET_API void synchronize(Device device = default_device());

/// Makes a stream this thread's current one on its device, while the scope lives.
class TENSLET_API StreamScope {
 public:
  explicit StreamScope(const Stream& stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  Stream previous_;
};

/// A point in a stream's work, stamped by the device's own clock.
class TENSLET_API Event {
 public:
  /// Marks the end of what has been queued on `stream` so far.
  explicit Event(const Stream& stream = current_stream());

  /// Waits for both events. Throws ArgumentError if they are of different devices.
  double seconds_since(const Event& start) const;

 private:
  std::shared_ptr<detail::EventState> state_;
};

}  // namespace tenslet
