#pragma once

#include "ops/support.hpp"

namespace tenslet {

inline Tensor leaf(const Floats& values, const std::optional<Shape>& shape = {}) {
  return tensor(values, shape).set_requires_grad();
}

inline Floats gradient_of(const Tensor& x) { return floats(x.grad()); }

}  // namespace tenslet
