// Float32 masters in half the memory.
#pragma once

#include <tenslet/export.hpp>
#include <tenslet/optim.hpp>

namespace tenslet::optim {

/// A bfloat16 parameter is the upper half of its master, so the optimizer need keep only the
/// remainder: AdamW then has 10 bytes for each weight, and not 12. Call it before the first step.
///
/// - A master that lies just halfway between two bfloat16 values may lose one in its last place.
/// - The saved format stays, but the masters in a `state_dict` are copies on the CPU. Load the
///   model before the optimizer. The optimizer's `to` throws UnsupportedError.
/// - A parameter that is overwritten keeps its remainder, which is too small to change its value.
/// - Masters stay whole on WebGPU, under Lamb and plain SGD, and for a parameter that has gaps or
///   whose size is no multiple of 16.
TENSLET_API void compact_masters(const Optimizer& optimizer);

}  // namespace tenslet::optim
