// Making things on several threads, ahead of the one that takes them in order.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <future>
#include <span>
#include <thread>
#include <type_traits>

namespace tenslet::models {

/// Calls `take(at, make(at))` for each entry of `bytes`, in order and on this thread. `make` runs
/// on others, while what is made and not yet taken needs no more than `budget`, or is only one
/// thing. What either throws arrives here, once the other threads have ended.
template <class Make, class Take>
void read_ahead(std::span<const std::int64_t> bytes, std::int64_t budget, const Make& make,
                const Take& take) {
  // Less is not worth a thread.
  constexpr std::int64_t least_bytes = 1 << 20;
  const std::size_t threads = std::clamp(std::thread::hardware_concurrency(), 2U, 16U);
  std::deque<std::future<std::invoke_result_t<Make, std::size_t>>> started;
  std::int64_t held = 0;
  for (std::size_t at = 0, next = 0; at < bytes.size(); ++at) {
    for (; next < bytes.size() && next - at <= threads; ++next) {
      if (next > at && held + bytes[next] > budget) break;
      const auto policy = bytes[next] < least_bytes ? std::launch::deferred
                                                    : std::launch::async | std::launch::deferred;
      started.push_back(std::async(policy, [&make, next] { return make(next); }));
      held += bytes[next];
    }
    take(at, started.front().get());
    started.pop_front();
    held -= bytes[at];
  }
}

}  // namespace tenslet::models
