// The checks on a layer's options, and the values that its parameters start from.
#pragma once

#include <cmath>
#include <string_view>

#include <tenslet/nn.hpp>

#include "base/check.hpp"

namespace tenslet::nn {

/// Zero is refused too: it is what a size that was left out of the options reads as.
inline void require_positive(std::string_view module, std::string_view option, std::int64_t size) {
  require(size > 0, "{}: {} must be positive, but is {}", module, option, size);
}

inline void require_eps(std::string_view module, float eps) {
  require(std::isfinite(eps) && eps >= 0, "{}: eps must be finite and not negative, but is {}",
          module, eps);
}

/// For an option that shaped the parameters.
template <class Value>
void require_same(std::string_view module, std::string_view option, const Value& now,
                  const Value& given) {
  require(now == given, "{}: {} is fixed when the layer is made; make a new layer instead", module,
          option);
}

/// A tensor for `init` that asks for no filling.
inline Tensor unfilled(const Shape& shape, const Init& init) {
  if (init.allocate) return empty(shape, init.dtype, init.device);
  return empty({}, init.dtype, init.device).expand(shape).detach();
}

inline bool needs_filling(const Init& init) {
  require(is_float(init.dtype), "a module's dtype must be float32, float16 or bfloat16, but got {}",
          init.dtype);
  return init.fill && init.allocate;
}

inline Tensor initial_constant(const Shape& shape, double value, const Init& init) {
  if (!needs_filling(init)) return unfilled(shape, init);
  return full(shape, value, init.dtype, init.device);
}

/// In [-bound, bound].
inline Tensor initial_uniform(const Shape& shape, double bound, const Init& init) {
  if (!needs_filling(init)) return unfilled(shape, init);
  // Drawn in float32, or a half's few values would cluster on a coarse grid.
  const Tensor values = rand(shape, float32, init.device);
  values -= 0.5;
  values *= 2 * bound;
  return values.to(init.dtype);
}

inline Tensor initial_normal(const Shape& shape, const Init& init) {
  if (!needs_filling(init)) return unfilled(shape, init);
  return randn(shape, init.dtype, init.device);
}

}  // namespace tenslet::nn
