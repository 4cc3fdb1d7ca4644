// Dropout on the input of LoRA's adapters, which peft calls lora_dropout.
#pragma once

#include <tenslet/export.hpp>
#include <tenslet/module.hpp>

namespace tenslet::nn {

/// Sets it for all the module's adapters, where it acts in training mode while gradients are
/// enabled. Adapters that share a layer also share its mask. Throws ArgumentError if there is none,
/// or unless p is in [0, 1).
TENSLET_API void set_lora_dropout(Module& module, double p);

/// That of the first adapter, or zero. Waits.
TENSLET_API double lora_dropout(const Module& module);

}  // namespace tenslet::nn
