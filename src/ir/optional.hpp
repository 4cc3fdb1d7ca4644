#pragma once

#include <variant>

#include "ir/primitive.hpp"

namespace tenslet::ir {

/// Whether a back end may lack the primitive. It is given one only if it `supports` the problem.
inline bool is_optional(const Primitive& primitive) {
  return std::holds_alternative<QuantizedMatmul>(primitive) ||
         std::holds_alternative<Resident>(primitive);
}

}  // namespace tenslet::ir
