// The processes that a launcher has started together, and the collectives between their hosts. It
// runs on Open MPI, which is loaded by `join` and not before.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "ir/primitive.hpp"

namespace tenslet::runtime {

using Seconds = std::chrono::duration<double>;

/// A Collective with what it needs to know of its buffer.
struct CollectiveCall {
  CollectiveCall(const ir::Collective& primitive, const ir::Operand& buffer);

  /// "all_reduce".
  const char* name() const;

  ir::Collective collective;
  DType dtype;
  /// The elements of one rank's row or, where there are no rows, of the buffer.
  std::int64_t count;
};

/// There is at most one. It is never destroyed, and leaves the job when the process exits with a
/// status of zero. After any other, the launcher ends the remaining ranks.
class World {
 public:
  /// How many processes the launcher says that it started. Without one it is 1.
  static int launched_size();

  /// Collective, and called until it first succeeds. Throws DeviceError.
  static World& join(Seconds timeout);
  /// The one that was joined.
  static World& current();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int local_rank() const { return local_rank_; }
  Seconds timeout() const { return timeout_; }

  /// Runs the call on host memory, and waits for it. If the ranks' calls differ, each throws
  /// ArgumentError. After the timeout it throws DeviceError, as it will from then on.
  void run(const CollectiveCall& call, void* buffer);

  /// For an error: that the others did not come to `what` in time.
  std::string lateness(const char* what) const;

 private:
  class Mpi;

  World(std::shared_ptr<Mpi> mpi, Seconds timeout);

  std::shared_ptr<Mpi> mpi_;
  Seconds timeout_;
  int rank_;
  int size_;
  int local_rank_;
};

/// For a library's call that has no timeout of its own: runs it on another thread, and says whether
/// it ended in time. If it did not, it runs on, so it must own all that it uses.
bool ends_within(Seconds timeout, std::function<void()> work);

/// A back end whose Collectives need more than the hosts' own.
class Connectable {
 public:
  /// Collective. It comes before any Collective is prepared. Throws DeviceError.
  virtual void connect(World& world) = 0;

 protected:
  ~Connectable() = default;
};

}  // namespace tenslet::runtime
