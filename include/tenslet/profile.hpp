// Where a function's time goes on the device, kernel by kernel.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <tenslet/device.hpp>
#include <tenslet/export.hpp>

namespace tenslet {

/// One of the launches that a kernel takes.
struct KernelPart {
  std::string name;
  double seconds = 0;
};

/// One kernel of a profiled call.
struct KernelProfile {
  /// As a plan's dump has it: "gemm_sm90_128x256".
  std::string name;
  /// The operations fused in it: "linear + gelu". An eager operation gives its kind.
  std::string operations;
  /// "matmul", "attention", "norm" and so on.
  std::string kind;
  /// Of its main operands: "bfloat16 [128, 768] [768, 3072] -> [128, 3072]".
  std::string shapes;
  Device device = Device(DeviceKind::cpu);
  /// From the end of the kernel before it to its own end.
  double seconds = 0;
  /// What the problem asks for, whatever the kernel does: the operations of its matrix products,
  /// and the bytes of its operands, each once.
  double flops = 0;
  double bytes = 0;
  /// Empty unless it takes several launches.
  std::vector<KernelPart> parts{};
};

struct TENSLET_API Profile {
  /// Those of one call, in order.
  std::vector<KernelProfile> kernels;
  /// Of one call's replays and eager launches, when no clock is read between a replay's kernels.
  /// Transfers, and time spent waiting for the host, are not in it.
  double seconds = 0;
  /// How often the function was called.
  int calls = 0;

  /// Two tables of time, share and rate: by kernel, with equal ones on one line, and by kind.
  std::string report() const;
  /// Writes the kernels end to end in Chrome's trace format, for Perfetto. Throws FileError.
  void save_trace(const std::filesystem::path& path) const;
};

struct ProfileOptions {
  /// A time is the mean of the middle half of this many measurements.
  int repeats = 10;
};

/// Calls `function` 1 + 2 * repeats times, and times what it launches from this thread, compiled or
/// eager. Each is an ordinary call with its ordinary effects, so a training step takes that many
/// steps. The first is not timed. The profile is of the kernels that the last one launched.
///
/// Throws UnsupportedError inside a compiled function or another profile and, after all the calls,
/// if the last two did not launch the same kernels.
TENSLET_API Profile profile(const std::function<void()>& function,
                            const ProfileOptions& options = {});

}  // namespace tenslet
