// The cards that a bundle is planned for.
#pragma once

#include <span>
#include <string_view>

#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// A few of each architecture, from small to large.
std::span<const Target> reference_cards();

/// 90 for "sm_90a", "sm_90" or "90". Throws ArgumentError if no reference card has it.
int parse_architecture(std::string_view name);

/// The veto on fusion while a bundle is recorded or used. Cards that fused differently would ask
/// for problems that the job never met.
bool all_cards_support(const ir::Problem& problem);

}  // namespace tenslet::cuda
