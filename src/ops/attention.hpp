// What the kinds of attention share. Each throws an error that names `operation`.
#pragma once

#include <optional>
#include <string_view>

#include <tenslet/tensor.hpp>

namespace tenslet::ops {

/// Checks q, k and v as `attention` takes them.
void require_heads(std::string_view operation, const Tensor& q, const Tensor& k, const Tensor& v);

/// The scale that was given, or the default.
float attention_scale(std::string_view operation, std::optional<float> scale, const Tensor& q);

}  // namespace tenslet::ops
