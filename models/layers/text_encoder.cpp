#include <tenslet/models/text_encoder.hpp>

#include "fail.hpp"

namespace tenslet::models {

Tensor TextEncoder::operator()(const Tensor& ids, const std::optional<Tensor>& keep,
                               const std::optional<Tensor>& token_types) const {
  const std::int64_t positions = spec().positions;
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
  return encode(ids, keep ? keep->unsqueeze(1).unsqueeze(1) : keep, token_types);
}

}  // namespace tenslet::models
