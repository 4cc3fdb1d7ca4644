// What planning knows of a device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ir/operand.hpp"

namespace tenslet::webgpu {

// Some of the standard's defaults. No kernel gains from a device that goes past them.
inline constexpr int max_threads = 256;
inline constexpr std::int64_t max_grid_side = 65'535;
inline constexpr std::int64_t binding_alignment = 256;

/// The defaults are the standard's, which every device meets.
struct Target {
  std::int64_t buffer_bytes = std::int64_t{256} << 20;
  /// The most of a buffer that one dispatch sees through one binding.
  std::int64_t binding_bytes = std::int64_t{128} << 20;
  int storage_buffers = 8;
  int workgroup_bytes = 16 << 10;
  bool has_subgroups = false;
  bool has_f16 = false;

  /// A guess from the kind of adapter, since WebGPU does not tell.
  int compute_units = 16;
  /// Such an adapter spends its time compiling, so it is given the shaders that unroll least.
  bool is_software = false;

  /// What one dispatch may ask of each compute unit, in the operations of `Step::work`. It gives an
  /// integrated GPU 26 billion, which is half a second at 50 GFLOP/s, and so well within the two
  /// seconds after which a watchdog resets it. A discrete GPU gets eight times as many.
  double work_per_unit = 1.6e9;

  /// The most that an operand may span. Its binding starts a little earlier, and ends a little
  /// later.
  std::int64_t operand_bytes() const {
    return binding_bytes - binding_alignment - ir::max_alignment;
  }

  double max_dispatch_work() const { return work_per_unit * compute_units; }

  /// How many threads it takes to hide the latency of memory.
  std::int64_t saturating_threads() const { return std::int64_t{compute_units} * 1024; }
};

/// Mesa's software driver silently ends a thread's loops after 65,535 rounds in all. A planner
/// keeps its main loops to this many, which leaves room for the lesser ones.
inline constexpr std::int64_t max_rounds = 50'000;

/// How many times a workgroup may repeat a loop, each round of which costs it `work`. A workgroup
/// has one real compute unit, which is about a quarter of the smallest device of its kind.
inline std::int64_t max_rounds_of(double work, const Target& target) {
  const double rounds = target.max_dispatch_work() / 4 / work;
  return static_cast<std::int64_t>(std::clamp(rounds, 1.0, static_cast<double>(max_rounds)));
}

/// The size of the uniform binding that holds a step's parameters.
inline constexpr std::int64_t max_parameter_bytes = 4096;

}  // namespace tenslet::webgpu
