// What a device has to provide. Any method may be called from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tenslet/device.hpp>

#include "ir/primitive.hpp"

namespace tenslet::runtime {

/// A place in a device's memory: an allocation, by the back end's own handle, and bytes into it.
struct Address {
  std::uintptr_t allocation = 0;
  std::int64_t offset = 0;

  friend bool operator==(const Address&, const Address&) = default;
};

/// Allocations, and the blocks that the runtime cuts from them, start at multiples of this.
inline constexpr std::int64_t block_alignment = 256;

/// How a device's memory may be divided.
struct MemoryRules {
  /// Whether every tensor and temporary needs an allocation to itself, rather than a block of one.
  bool whole_allocations = false;
  std::int64_t largest_allocation = std::numeric_limits<std::int64_t>::max();
};

/// What a back end hands out and is later given back. Each derives its own kinds.
class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  virtual ~Handle() = default;
};

/// A stream. It may be destroyed with work in flight.
class Queue : public Handle {};

/// A point in a queue.
class Marker : public Handle {};

/// The code for one problem, ready to launch.
class Kernel : public Handle {
 public:
  /// For dumps: "gemm_sm90_128x256".
  std::string name;
  /// The scratch memory that each launch must be given. Its contents on entry are arbitrary.
  std::int64_t workspace_bytes = 0;
  /// How many of the device's kernels one launch runs.
  int launches = 1;
};

struct Launch {
  const Kernel* kernel = nullptr;
  /// The first element of each input, then of each output.
  std::vector<Address> operands;
  std::vector<ir::Word> scalars;
  Address workspace;
  /// A `FaultRecord`'s address, if the primitive is one that `ir::checks_indices`.
  Address fault{};
};

/// Memory where kernels note an index out of range, on a device that runs behind the host.
class FaultRecord : public Handle {
 public:
  /// What a launch is given.
  Address address;
  /// How many words of 4 bytes lie there. Copying them to another record copies the fault.
  std::int64_t words = 0;
  /// One of those words. It is zero unless the record holds a fault.
  Address flag;

  /// If it holds a fault, throws its ArgumentError. The work that may have written it has been
  /// waited for.
  virtual void report() const = 0;
  virtual void clear() = 0;
};

/// Launches that run in order, at the cost of one. Used by one thread at a time, and it may be
/// destroyed with a replay in flight.
class Recording : public Handle {
 public:
  /// Gives the launch at `position` new addresses, for the replays still to be queued.
  virtual void rebind(std::size_t position, const Launch& launch) = 0;
  /// If it throws, nothing was queued or the device is lost.
  virtual void replay(Queue& queue) = 0;
};

class Backend : public Handle {
 public:
  /// Credits the calling thread with one kernel built from source. The runtime sets it, and the
  /// back end calls it wherever it builds code: in `prepare`, or in a launch.
  std::function<void()> count_compile = [] {};

  virtual DeviceInfo describe() const = 0;

  /// The pitch, in bytes, that rows of a large matrix are best padded to a multiple of.
  virtual std::int64_t row_alignment() const { return 1; }

  virtual MemoryRules memory_rules() const { return {}; }

  /// Throws OutOfMemoryError.
  virtual std::uintptr_t allocate(std::int64_t bytes) = 0;
  /// Waits for any work that may still use the allocation.
  virtual void release(std::uintptr_t allocation) noexcept = 0;

  /// Ordered within the queue. The caller may reuse `bytes` on return. `to` is a multiple of four
  /// bytes into its allocation, and the rest of the last four bytes may be overwritten too.
  virtual void upload(Queue& queue, Address to, std::span<const std::byte> bytes) = 0;
  /// Ordered within the queue, and then as `synchronize`.
  virtual void download(Queue& queue, Address from, std::span<std::byte> bytes) = 0;

  /// The veto on fusion: whether a fused problem is one that the back end runs well. It must
  /// prepare whatever an operation dispatches, without being asked this.
  virtual bool supports(const ir::Problem& problem) const = 0;
  /// Where it does not, each item is dispatched as a Map or a Reduce.
  virtual bool runs_for_each() const { return false; }
  virtual std::shared_ptr<const Kernel> prepare(const ir::Problem& problem) = 0;
  /// If it throws, nothing was queued or the device is lost. So no part of it can be read alone.
  virtual void launch(Queue& queue, const Launch& launch) = 0;
  /// The same for several launches as a whole.
  virtual void launch_all(Queue& queue, std::span<const Launch> launches) {
    record(launches)->replay(queue);
  }
  /// Copies the launches. Their kernels must outlive the recording.
  virtual std::unique_ptr<Recording> record(std::span<const Launch> launches) = 0;

  virtual std::unique_ptr<Queue> make_queue() = 0;
  virtual void synchronize(Queue& queue) = 0;

  /// Whether an index out of range goes to a `FaultRecord`, and is not thrown by its launch.
  virtual bool defers_faults() const { return false; }
  virtual std::unique_ptr<FaultRecord> make_fault_record() { return nullptr; }

  /// Marks the end of the work queued so far. Only timed markers serve `seconds_between`.
  virtual std::unique_ptr<Marker> mark(Queue& queue, bool timed) = 0;
  /// Holds the queue's later work, but not the host, until the marker is reached.
  virtual void wait(Queue& queue, const Marker& marker) = 0;
  virtual bool reached(const Marker& marker) = 0;
  /// Waits for both.
  virtual double seconds_between(const Marker& start, const Marker& end) = 0;

  // For memory that is shared with other libraries. A device that works in step with the host has
  // nothing to order.

  /// Throws DeviceError if the device is lost, and so has no memory that is fit to lend.
  virtual void check_not_lost() const {}
  /// The queue as the device's own API names it.
  virtual std::uintptr_t native_handle(Queue&) { return 0; }
  /// Holds the later work of another library's stream until the queue has done its work so far.
  virtual void hold_outside_stream(std::uintptr_t /*stream*/, Queue&) {}
  /// Holds the queue's later work until all that any library has queued on the device is done.
  virtual void follow_outside_work(Queue&) noexcept {}
};

/// The devices of one kind, or the reason that there are none. Finding them is cheap: a back end
/// claims its device at the first call other than `describe`.
struct Discovery {
  std::vector<std::unique_ptr<Backend>> backends;
  std::string reason;
};

/// Defined in backends/discover.cpp, the one file that names the concrete back ends.
Discovery discover(DeviceKind kind);

}  // namespace tenslet::runtime
