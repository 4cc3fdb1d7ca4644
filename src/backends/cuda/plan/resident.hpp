// The resident kernel of kernels/resident.cuh.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "backends/cuda/plan/families.hpp"

namespace tenslet::cuda::resident {

using Phase = ir::Resident::Phase;
using Slot = ir::Resident::Slot;

/// Those that compute.
inline constexpr int warps = 16;

/// What a phase adds to a kernel.
struct Code {
  /// A struct of kernels/resident_*.cuh, and the members of its `Config`.
  std::string type;
  std::string config;
  /// The shared memory that it works in, and that one stage of its weights takes.
  int memory_bytes = 0;
  int stage_bytes = 0;
};

/// Whether the phase has code in the kernel.
bool can_run(const Phase& phase);

/// Whether a product can do this norm of its x by itself.
bool can_fuse_into_product(const Phase& norm);

/// Describes phases in order, and appends each one's struct to the parameters.
class PhaseWriter {
 public:
  /// The scratch memory starts the plan's workspace, and the problem has that many inputs.
  PhaseWriter(const Target& target, Plan& plan, int inputs, Parameters& parameters)
      : target_(target), plan_(plan), inputs_(inputs), parameters_(parameters) {}

  /// A product may be given the `norm` whose result is its x.
  Code write(const Phase& phase, const Phase* norm);

 private:
  Code write_map(const Phase& phase, const ir::Map& map);
  Code write_norm(const Phase& phase, const ir::Norm& norm);
  Code write_product(const Phase& phase, const ir::Expr& epilogue, const Phase* norm);
  Code write_attention(const Phase& phase);

  Place place_of(const Slot& slot, bool is_output) const;
  std::string add_operands(std::string_view name, std::span<const Slot> slots,
                           bool are_outputs = false);
  std::string add_elementwise(std::string_view name, const ir::Expr& expr, const Phase& phase,
                              std::size_t first_input);

  const Target& target_;
  Plan& plan_;
  int inputs_;
  Parameters& parameters_;
  /// Where the next Map and the next norm start.
  std::int64_t next_warp_ = 0;
  std::int64_t next_block_ = 0;
};

/// The veto on a Resident.
bool supports(const ir::Problem& problem, const Target& target);

}  // namespace tenslet::cuda::resident
