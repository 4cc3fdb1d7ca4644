#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>

namespace tenslet {

enum class DeviceKind : std::uint8_t { cpu, cuda, webgpu };

/// Names a device. Whether it is present is checked at its first use, which throws DeviceError
/// with the reason if it is not.
class TENSLET_API Device {
 public:
  constexpr explicit Device(DeviceKind kind, int index = 0) : kind_(kind), index_(index) {}
  /// "cpu", "cuda" or "cuda:1". Throws ArgumentError on anything else.
  Device(std::string_view name);
  Device(const char* name) : Device(std::string_view(name)) {}
  Device(const std::string& name) : Device(std::string_view(name)) {}

  constexpr DeviceKind kind() const { return kind_; }
  constexpr int index() const { return index_; }

  friend constexpr bool operator==(const Device&, const Device&) = default;

 private:
  DeviceKind kind_;
  int index_;
};

/// "cuda:0" or "cpu".
TENSLET_API std::string to_string(Device device);

struct DeviceInfo {
  /// As its maker calls it: "NVIDIA H100 80GB HBM3".
  std::string name;
  /// The instruction set that kernels are built for: "sm_90a", "AVX2".
  std::string architecture;
  /// This and the next two are zero where the device does not tell, as under WebGPU.
  std::int64_t memory_bytes = 0;
  /// The last level of cache.
  std::int64_t cache_bytes = 0;
  /// Multiprocessors, or threads on the CPU.
  int compute_units = 0;
  /// The most memory that one block of a kernel can share. Zero on the CPU.
  std::int64_t shared_bytes = 0;
  /// Whether it is a GPU imitated on the CPU, such as lavapipe. That is never the default device.
  bool is_software = false;
};

/// A kind of device that cannot be used here, and why.
struct Absence {
  DeviceKind kind;
  std::string reason;
};

/// The devices present: CUDA's, then WebGPU's, best first. The CPU is always the last.
TENSLET_API std::vector<Device> devices();

/// The kinds of device that `devices` lacks.
TENSLET_API std::vector<Absence> absent_devices();

/// Throws DeviceError if the device is absent.
TENSLET_API DeviceInfo describe(Device device);

/// Where tensors go when no device is named: the first that is not software, unless it has been
/// set.
TENSLET_API Device default_device();

/// Sets the default for every thread. Throws DeviceError if the device is absent.
TENSLET_API void set_default_device(Device device);

/// The counts are of what the calling thread has asked for, so other threads never disturb them.
/// The bytes are of the whole device.
struct Stats {
  std::int64_t uploads = 0;
  std::int64_t downloads = 0;
  /// Kernels run, whether launched alone or replayed by a compiled function.
  std::int64_t launches = 0;
  /// Kernels built from source, which excludes those found in the disk cache.
  std::int64_t compiles = 0;
  std::int64_t syncs = 0;
  std::int64_t bytes_in_use = 0;
  std::int64_t peak_bytes = 0;
};

/// A snapshot. Subtract two to measure the work between them.
TENSLET_API Stats stats(Device device = default_device());

/// Starts `peak_bytes` again from `bytes_in_use`.
TENSLET_API void reset_peak_bytes(Device device = default_device());

/// Gives the memory that the allocator keeps for reuse back to the system.
TENSLET_API void release_cached_memory(Device device = default_device());

}  // namespace tenslet
