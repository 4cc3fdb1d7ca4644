// An asynchronous device for tests, which computes with the CPU back end.
//
// Its queues run nothing until the host waits for them, and then only what they must. So a missing
// dependency between streams, or memory that is reused too soon, gives a wrong value every time.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>

#include <tenslet/device.hpp>

#include "ir/primitive.hpp"

namespace tenslet::testing {

struct LazyDevice {
  /// Attaches a new device, which lasts as long as the process.
  static LazyDevice& make();

  Device device{DeviceKind::cpu};

  // What a test may set.
  std::int64_t capacity = std::numeric_limits<std::int64_t>::max();
  /// Every kernel asks for this much scratch memory, and scribbles on all of it.
  std::int64_t workspace_bytes = 0;
  /// Whether asking about a marker runs the work before it, as time would on a real device.
  bool progresses = false;
  std::function<bool(const ir::Problem&)> supports = [](const ir::Problem&) { return true; };
  std::function<void(const ir::Problem&)> on_prepare = [](const ir::Problem&) {};

  // What the runtime has asked of it.
  std::atomic<std::int64_t> allocated_bytes = 0;
  std::atomic<int> allocations = 0;
  std::atomic<int> prepares = 0;
  std::atomic<int> markers = 0;
  std::atomic<int> waits = 0;
  std::atomic<int> recordings = 0;
  std::atomic<int> rebinds = 0;
};

}  // namespace tenslet::testing
