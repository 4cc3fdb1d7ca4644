#include <tenslet/models/causal_lm.hpp>

#include "engine/sequence_decoder.hpp"
#include "fail.hpp"

namespace tenslet::models {

Tensor CausalLM::operator()(const Tensor& ids) const {
  const std::int64_t positions = spec().positions;
  if (ids.rank() != 2 || ids.size(1) > positions) {
    fail<ArgumentError>("CausalLM: expected ids [batch, at most {}], but got {}", positions,
                        to_string(ids.shape()));
  }
  return logits(hidden_states(ids, {}));
}

Tensor CausalLM::training_states(const TrainingRows& rows) const {
  if (rows.positions || rows.checkpoint_activations) {
    fail<UnsupportedError>(
        "CausalLM: packed examples and activation checkpointing need a model that overrides "
        "training_states");
  }
  return hidden_states(rows.ids, {});
}

struct CausalLM::Decoder::State {
  explicit State(const CausalLM& source) : model(source.share()), text(DecoderModel::of(*model)) {}

  std::shared_ptr<CausalLM> model;
  SequenceDecoder text;
};

CausalLM::Decoder::Decoder(const CausalLM& model) : state_(std::make_shared<State>(model)) {}

Tensor CausalLM::Decoder::feed(std::span<const std::int32_t> tokens) {
  return state_->text.feed(tokens);
}

std::int64_t CausalLM::Decoder::length() const { return state_->text.length(); }

void CausalLM::Decoder::rewind(std::int64_t length) { state_->text.rewind(length); }

}  // namespace tenslet::models
