#pragma once

#include <optional>

#include <tenslet/models/text_encoder.hpp>

namespace tenslet::models {

/// For a text in each row. Takes what TextEncoder does, and throws ArgumentError if it does not
/// fit.
EncoderInput padded_input(const TextEncoder::Spec& spec, const Tensor& ids,
                          const std::optional<Tensor>& keep,
                          const std::optional<Tensor>& token_types);

}  // namespace tenslet::models
