// Compact masters. A remainder is the 16-bit difference between the bits of a float32 master and
// those of its bfloat16 parameter. An expression loads no 16-bit integer, so element i of the first
// half of a parameter's memory shares an int32 with element i of the second.
#pragma once

#include <array>

#include "optim/state.hpp"

namespace tenslet::optim {

/// Whether the member's master is, or is to be, int32 [size / 2].
bool wants_remainders(const Group& group, const Member& member);
inline bool has_remainders(const Member& member) {
  return member.master.defined() && member.master.dtype() == int32;
}

/// One half of the memory of each tensor. They have no gaps.
List halves_of(List tensors, int half);

/// The master of a weight in that half.
Term add_remainder(Term weight, Term remainders, int half);
/// Of the masters in both halves.
Term remainders_of(const std::array<Term, 2>& masters);

/// In float32 on the CPU. It takes no memory on a device, which a step may have filled.
Tensor whole_master(const Member& member);
/// Wherever the parameter is not the rounding of `master`, it wins.
void set_remainders(const Member& member, const Tensor& master);

}  // namespace tenslet::optim
