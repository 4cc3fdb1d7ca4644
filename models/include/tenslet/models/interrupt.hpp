#pragma once

#include <functional>

#include <tenslet/export.hpp>

namespace tenslet::models {

/// While it lives, the long calls that this thread makes (loading, saving and the tasks) call
/// `check` before each tensor, batch or token. To cancel the call, throw from it.
class TENSLET_API InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// Calls the `check` of this thread's innermost scope, if it has one.
  static void poll();

 private:
  std::function<void()> check_;
  const InterruptScope* outer_;
};

}  // namespace tenslet::models
