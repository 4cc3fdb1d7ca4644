#include "retry.hpp"

#include <algorithm>
#include <thread>

namespace tenslet::hub {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

/// The first wait, and the time between two calls of `on_wait`.
constexpr milliseconds tick(250);
/// A busy server gets 32 seconds in all. A failed connection more often means that there is no
/// network, which the user should hear of at once.
constexpr int max_busy_retries = 7;
constexpr int max_connection_retries = 2;

}  // namespace

bool Backoff::wait(const TransientError& error) {
  if (failures_ >= (error.server_is_busy ? max_busy_retries : max_connection_retries)) return false;
  const milliseconds delay = std::max<milliseconds>(tick * (1 << failures_), error.retry_after);
  if (std::chrono::ceil<seconds>(waited_ + delay).count() > options_.retry_timeout) return false;
  ++failures_;
  waited_ += delay;
  for (milliseconds left = delay; left > milliseconds(0); left -= tick) {
    if (options_.on_wait) options_.on_wait(error.what());
    std::this_thread::sleep_for(tick);
  }
  return true;
}

void Backoff::reset() {
  failures_ = 0;
  waited_ = {};
}

}  // namespace tenslet::hub
