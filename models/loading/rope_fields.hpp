// RoPE's settings in config.json, which transformers 4 spells `rope_theta` and `rope_scaling`, and
// transformers 5 `rope_parameters`.
#pragma once

#include <tenslet/models/llama.hpp>

#include "loading/config_fields.hpp"

namespace tenslet::models {

/// Lists `config.rope`, once the positions have been listed.
void list_rope(ConfigFields& fields, LlamaConfig& config);
/// The same for a family whose sliding layers have a RoPE of their own.
void list_rope_by_layer_type(ConfigFields& fields, LlamaConfig& config);

}  // namespace tenslet::models
