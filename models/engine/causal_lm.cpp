#include <tenslet/models/causal_lm.hpp>

#include "engine/cached_decoder.hpp"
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

CausalLM::IdleSchedulers::IdleSchedulers() = default;

CausalLM::IdleSchedulers& CausalLM::IdleSchedulers::operator=(const IdleSchedulers&) = default;

struct CausalLM::Decoder::State : CachedDecoder {
  using CachedDecoder::CachedDecoder;
};

CausalLM::Decoder::Decoder(const CausalLM& model) {
  const auto next = [shared = model.share()](const Tensor& ids, const KvCache& cache) {
    return shared->logits(shared->hidden_states(ids, cache).slice(0, -1));
  };
  state_ = std::make_shared<State>(model.spec(), model.dtype(), model.device(), next);
}

Tensor CausalLM::Decoder::feed(std::span<const std::int32_t> tokens) {
  return state_->feed(tokens);
}

std::int64_t CausalLM::Decoder::length() const { return state_->length(); }

void CausalLM::Decoder::rewind(std::int64_t length) { state_->rewind(length); }

}  // namespace tenslet::models
