// A test double of NCCL, on the driver's. A collective exchanges nothing, and shows among the
// driver's kernels under its own name.
#pragma once

#include <array>

namespace fake_nccl {

/// An all-reduce of this many elements waits until it is aborted, as one does whose peer has died.
inline constexpr int failing_count = 13;

struct UniqueId {
  std::array<char, 128> bytes;
};

}  // namespace fake_nccl
