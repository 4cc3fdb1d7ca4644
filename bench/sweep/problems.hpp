#pragma once

#include <string>

#include "ir/primitive.hpp"

namespace tenslet::sweep {

/// Reads "gemm:[BATCHx]MxNxK" or "attention:BATCHxHEADSxLENGTHxDIM", followed by any of ":f32",
/// ":f16", ":tf32", ":mma" and ":simt". A GEMM also takes ":bias", ":gelu", ":residual", and ":ta"
/// or ":tb" for an operand that is not k-major. Attention takes ":causal", ":mask", ":packed" and
/// ":gradient".
ir::Problem parse_problem(const std::string& text);

/// The same problem on the `simt` path, which the other paths' results are compared with.
ir::Problem on_simt(ir::Problem problem);

/// Fills an operand's whole extent with true, or uniformly around zero over the range in scalar 0.
ir::Problem filling(const ir::Operand& operand, int seed);

/// The largest difference between two results laid out as `operand`, as one float32.
ir::Problem largest_difference(const ir::Operand& operand);

}  // namespace tenslet::sweep
