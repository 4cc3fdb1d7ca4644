#include <utility>

#include <tenslet/models/interrupt.hpp>

namespace tenslet::models {
namespace {

thread_local const InterruptScope* innermost = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void InterruptScope::poll() {
  if (innermost != nullptr && innermost->check_) innermost->check_();
}

}  // namespace tenslet::models
