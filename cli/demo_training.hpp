// The second half of the demo: a small transformer learns to reverse a sequence.
#pragma once

#include <cstdint>

#include <tenslet/device.hpp>

namespace tenslet::cli {

struct TrainingReport {
  std::int64_t steps = 0;
  /// After the first step, which compiles.
  double seconds = 0;
  float first_loss = 0;
  float last_loss = 0;
  /// Of the last step.
  Stats counts;

  bool passed() const { return last_loss < first_loss / 10; }
};

TrainingReport train_to_reverse(Device device);

}  // namespace tenslet::cli
