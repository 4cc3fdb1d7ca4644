#pragma once

#include <string>

#include "ir/primitive.hpp"

namespace tenslet::ir {

/// What a problem asks of any kernel, for a reader and for working out rates.
struct Work {
  /// The primitive: "matmul".
  std::string kind;
  /// Of the main operands: "bfloat16 [128, 768] [768, 3072] -> [128, 3072]".
  std::string shapes;
  /// Of its matrix products. Attention counts the scores that are attended to, and five products
  /// for its gradients.
  double flops = 0;
  /// Of the elements that must be read and written, each once.
  double bytes = 0;
};

Work work_of(const Problem& problem);

}  // namespace tenslet::ir
