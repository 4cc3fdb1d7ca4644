#pragma once

#include <chrono>

#include <tenslet/hub.hpp>

#include "http.hpp"

namespace tenslet::hub {

/// Decides whether to try again after a failure, and waits until then: for as long as the server
/// asked, or else twice as long each time.
class Backoff {
 public:
  explicit Backoff(const Options& options) : options_(options) {}

  /// Returns false, at once, if it is time to give up.
  bool wait(const TransientError& error);
  /// Something has been gained, so the failures so far no longer count.
  void reset();

 private:
  const Options& options_;
  int failures_ = 0;
  std::chrono::milliseconds waited_{};
};

}  // namespace tenslet::hub
