// A Matmul may have two more inputs after its epilogue's: a2 [m, k2] and b2 [k2, n], of the dtype
// of a and b, which then have no batch axes. The epilogue's input 0 is a b + a2 b2. No output
// overlaps them. This form is optional, and only the last of the graph's fusions makes it.
#pragma once

#include <algorithm>

#include "ir/primitive.hpp"

namespace tenslet::ir {

/// How many inputs of a Matmul are a, b and those of its epilogue.
inline std::size_t first_product_inputs(const Matmul& matmul) {
  Word last = 0;
  for (const Instruction& instruction : matmul.epilogue.code) {
    if (instruction.op == Op::input) last = std::max(last, instruction.immediate);
  }
  return 2 + last;
}

inline bool has_second_product(const Problem& problem) {
  const auto* matmul = std::get_if<Matmul>(&problem.primitive);
  return matmul != nullptr && problem.inputs.size() > first_product_inputs(*matmul);
}

}  // namespace tenslet::ir
