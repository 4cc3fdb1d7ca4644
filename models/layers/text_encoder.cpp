#include <tenslet/models/text_encoder.hpp>

#include <tenslet/sorting.hpp>

#include "fail.hpp"
#include "layers/padded_input.hpp"

namespace tenslet::models {

EncoderInput padded_input(const TextEncoder::Spec& spec, const Tensor& ids,
                          const std::optional<Tensor>& keep,
                          const std::optional<Tensor>& token_types) {
  const std::int64_t positions = spec.positions;
  if (ids.rank() != 2 || ids.size(1) > positions) {
    fail<ArgumentError>("TextEncoder: expected ids [batch, at most {}], but got {}", positions,
                        to_string(ids.shape()));
  }
  if (keep && (keep->shape() != ids.shape() || keep->dtype() != bool_)) {
    fail<ArgumentError>("TextEncoder: expected keep to be bool {}, but got {} {}",
                        to_string(ids.shape()), to_string(keep->dtype()), to_string(keep->shape()));
  }
  if (token_types && token_types->shape() != ids.shape()) {
    fail<ArgumentError>("TextEncoder: expected token_types {}, but got {}", to_string(ids.shape()),
                        to_string(token_types->shape()));
  }
  if (token_types && spec.token_types == 0) {
    fail<ArgumentError>("TextEncoder: this model has no token types, but some were given");
  }
  EncoderInput input{.ids = ids, .token_types = token_types};
  if (keep) input.mask = keep->unsqueeze(1).unsqueeze(1);
  if (spec.padding_id) {
    const Tensor counts = (ids != *spec.padding_id).to(int32);
    input.positions = cumsum(counts, 1, int32) * counts - 1;
  }
  return input;
}

Tensor TextEncoder::operator()(const Tensor& ids, const std::optional<Tensor>& keep,
                               const std::optional<Tensor>& token_types) const {
  return encode(padded_input(spec(), ids, keep, token_types));
}

}  // namespace tenslet::models
