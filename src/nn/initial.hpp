// The values that parameters start from. Each only allocates if `init` asks for no filling.
#pragma once

#include <string_view>

#include <tenslet/nn.hpp>

#include "base/check.hpp"

namespace tenslet::nn {

/// Zero is refused too: it is what a size that was left out of the options reads as.
inline void require_positive(std::string_view module, std::string_view option, std::int64_t size) {
  require(size > 0, "{}: {} must be positive, but is {}", module, option, size);
}

inline bool needs_filling(const Init& init) {
  require(is_float(init.dtype), "a module's dtype must be float32, float16 or bfloat16, but got {}",
          init.dtype);
  return init.fill;
}

inline Tensor initial_constant(const Shape& shape, double value, const Init& init) {
  if (!needs_filling(init)) return empty(shape, init.dtype, init.device);
  return full(shape, value, init.dtype, init.device);
}

/// In [-bound, bound].
inline Tensor initial_uniform(const Shape& shape, double bound, const Init& init) {
  if (!needs_filling(init)) return empty(shape, init.dtype, init.device);
  // Drawn in float32, or a half's few values would cluster on a coarse grid.
  const Tensor values = rand(shape, float32, init.device);
  values -= 0.5;
  values *= 2 * bound;
  return values.to(init.dtype);
}

inline Tensor initial_normal(const Shape& shape, const Init& init) {
  if (!needs_filling(init)) return empty(shape, init.dtype, init.device);
  return randn(shape, init.dtype, init.device);
}

}  // namespace tenslet::nn
