#pragma once

#include <cstdint>
#include <span>

#include <tenslet/models/causal_lm.hpp>

namespace tenslet::models {

/// Applies the penalties and bans of a model's GenerationSettings to the logits of the token after
/// `text`, whose first `prompt_length` tokens are the prompt. They must be in the vocabulary.
void process_logits(const CausalLM::Spec& spec, std::span<const std::int32_t> text,
                    std::int64_t prompt_length, std::span<float> logits);

}  // namespace tenslet::models
