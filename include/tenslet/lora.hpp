// LoRA: a linear layer stays frozen, and scale * B A is trained and added to its weight.
//
// Layers go by the names that peft gives them. In a built-in model those are the checkpoint's, so
// q_proj, k_proj and v_proj each have an adapter, though they are one layer. In any other module a
// layer's name is its weight's, less the ".weight".
//
// A layer with n adapters gains the parameters lora_A [n * rank, in] and lora_B [out, rank], and
// the buffer lora_scale [out, n], which is zero where an output is not that adapter's.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/module.hpp>

namespace tenslet::nn {

struct LoraOptions {
  std::int64_t rank = 16;
  /// The scale is alpha / rank.
  double alpha = 32;
  /// Names of layers, or their ends after a dot, such as "q_proj". By default it is every linear
  /// layer but a built-in model's head, and those that are tied to another parameter.
  std::vector<std::string> targets{};
};

/// Freezes the module's parameters, and gives each target a float32 adapter that starts as peft's
/// does, with no effect. A layer may be quantized, which is QLoRA. Throws ArgumentError, and
/// changes nothing, if a target names no layer, or if the module has adapters already.
TENSLET_API void add_lora(Module& module, const LoraOptions& options = {});

/// Adds each adapter to its layer's weight, and removes it. The parameters stay frozen. Throws
/// ArgumentError, and changes nothing, if there is none, or if such a weight is quantized or tied.
TENSLET_API void merge_lora(Module& module);

struct LoraAdapter {
  /// [rank, in] and [out, rank].
  Tensor a;
  Tensor b;
  double scale = 1;
  /// Whether the layer's weight is [in, out]. `set_lora` does not read it.
  bool is_transposed = false;
};

/// By the names of their layers.
using LoraAdapters = std::map<std::string, LoraAdapter>;

/// As `add_lora`, with copies of these. Also throws if their shapes do not fit the layers.
TENSLET_API void set_lora(Module& module, const LoraAdapters& adapters);

/// Views of the module's adapters. A tensor of `state`, such as an optimizer's master, stands in
/// for the one of its name in the state_dict. Waits.
TENSLET_API LoraAdapters lora_adapters(const Module& module, const NamedTensors& state = {});

}  // namespace tenslet::nn
