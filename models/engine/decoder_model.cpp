#include "engine/decoder_model.hpp"

#include "fail.hpp"

namespace tenslet::models {

DecoderModel DecoderModel::of(const CausalLM& model) {
  return {.spec = model.spec(),
          .dtype = model.dtype(),
          .device = model.device(),
          .hidden_states = std::bind_front(&CausalLM::hidden_states, &model),
          .logits = std::bind_front(&CausalLM::logits, &model)};
}

void require_in_vocabulary(std::string_view operation, std::span<const std::int32_t> tokens,
                           const CausalLM::Spec& spec) {
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= spec.vocabulary) {
      fail<ArgumentError>("{}: expected tokens in [0, {}), but got {}", operation, spec.vocabulary,
                          token);
    }
  }
}

}  // namespace tenslet::models
