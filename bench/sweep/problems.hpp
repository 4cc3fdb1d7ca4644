#pragma once

#include <string>

#include "ir/primitive.hpp"

namespace tenslet::sweep {

/// Reads one of these, followed by any of ":f32", ":f16", ":mma" and ":simt", and of its own flags:
///
///     gemm:[BATCHx]MxNxK                 :tf32 :fp8 :scaled :bias :gelu :residual :tofp8, and :ta
///                                        or :tb for an operand that is not k-major
///                                        or a weight format, such as :q4_k, for a quantized b
///     dequantize:ROWSxCOLUMNS            a weight format
///     conv:BATCHxINxOUTxSIDExTAPSxSTRIDE :dx :dw :nchw, and xGROUPS after the stride
///     attention:BATCHxHEADSxLENGTHxDIM   :causal :mask :packed :gradient, and :single for one
///     query
ir::Problem parse_problem(const std::string& text);

/// Fills an operand's whole extent with true, or uniformly around zero over the range in scalar 0.
/// Bytes are filled as float16, so that the scales of quantized weights are finite.
ir::Problem filling(const ir::Operand& operand, int seed);

/// About how many times its float16 scale a quantized weight of random bytes can be.
float weight_over_scale(const ir::Problem& problem);

/// The largest difference between two results laid out as `operand`, as one float32.
ir::Problem largest_difference(const ir::Operand& operand);

}  // namespace tenslet::sweep
