// A plan with its code loaded, and the last step before a launch: filling in its parameters.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "backends/cuda/call.hpp"
#include "backends/cuda/modules.hpp"
#include "backends/cuda/plan/plan.hpp"
#include "runtime/backend.hpp"

namespace tenslet::cuda {

inline CUdeviceptr pointer_to(runtime::Address address) {
  return address.allocation + address.offset;
}

/// One step of a plan, ready to launch.
struct Stage {
  std::string name;
  Call call;
  Parameters parameters;

  /// Whether its parameters name the launch's fault record.
  bool reports_faults() const;
};

struct CollectiveStep;

class Kernel final : public runtime::Kernel {
 public:
  /// Throws UnsupportedError if a step is beyond what a launch can express.
  Kernel(Plan plan, Modules& modules);

  std::vector<Stage> stages;
  /// A Collective has this, and no stages.
  std::shared_ptr<const CollectiveStep> collective;
  /// As the plan's.
  std::vector<std::int64_t> extents;
  std::size_t inputs;
  /// The sum of the extents.
  std::int64_t operand_bytes;
};

/// What a stage's place in a chain of launches means for it.
struct LaunchOptions {
  /// The operands that no kernel still running can write.
  std::span<const int> ready;
  bool is_backwards = false;
};

/// A stage's parameters with their holes filled. It lives on the stack: a launch allocates nothing.
class Arguments {
 public:
  Arguments(const Context& context, const Stage& stage, const runtime::Launch& launch,
            const LaunchOptions& options = {});
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  const std::byte* data() const { return image_.data(); }

 private:
  template <class T>
  void fill(std::size_t at, const T& value);

  /// Only the bytes that the stage has are ever touched.
  alignas(CUtensorMap) std::array<std::byte, Parameters::capacity> image_;
};

}  // namespace tenslet::cuda
