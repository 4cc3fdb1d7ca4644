// Makes the host's memory run out. A program with host_supply.cpp has its allocators replaced.
#pragma once

#include <atomic>
#include <climits>

namespace tenslet::testing {

/// Lets so many calls through, and then refuses some: by default all, as a full machine would.
class Supply {
 public:
  void arm(int skipped, int refused = INT_MAX) {
    left_ = skipped;
    refused_ = refused;
    is_armed_ = true;
  }
  /// Tells whether any was refused.
  bool disarm() { return is_armed_.exchange(false) && left_ < 0; }
  int left() const { return left_; }
  bool refuses() {
    if (!is_armed_) return false;
    const int left = --left_;
    return left < 0 && -left <= refused_;
  }

 private:
  std::atomic<bool> is_armed_ = false;
  std::atomic<int> left_ = 0;
  std::atomic<int> refused_ = 0;
};

/// For the CPU's tensors.
inline constinit Supply segments;
/// For all else. Only the test's own thread goes short, since a software driver's could not bear
/// it.
inline thread_local constinit Supply objects;

/// How many objects the call allocates on this thread.
template <class Call>
int allocations_of(const Call& call) {
  objects.arm(INT_MAX);
  call();
  objects.disarm();
  return INT_MAX - objects.left();
}

}  // namespace tenslet::testing
