#pragma once

#include <string_view>

#include <tenslet/tensor.hpp>

namespace tenslet::ops {

/// Advances the device's generator, and gives the three arguments of `ir::Op::random` for this
/// draw as an int32 [3]. They are a copy, so a gradient can repeat the draw at any time.
Tensor next_draw(Device device);

/// Throws ArgumentError, naming `operation`, unless `p` is in [0, 1].
void require_dropout(std::string_view operation, double p);

/// What dropout multiplies the elements that it keeps by.
inline float dropout_gain(double p) { return p < 1 ? static_cast<float>(1 / (1 - p)) : 0; }

}  // namespace tenslet::ops
