// The primitives: all that a back end has to run.
//
// Operands may have any strides, and are already broadcast to the shapes given here. No output is
// empty, or overlaps itself or another. An output overlaps an input only where a primitive says so,
// and then as the very same view.
#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>
#include <vector>

#include <tenslet/settings.hpp>

#include "ir/expr.hpp"
#include "ir/operand.hpp"

namespace tenslet::ir {

/// Runs `body` on each element. All operands have one shape and arithmetic dtypes. There may be no
/// inputs, and several outputs. An output may be an input.
struct Map {
  Expr body;

  friend bool operator==(const Map&, const Map&) = default;
};

/// Copies one input to one output of its shape, casting as `Tensor::to` describes. It serves the
/// storage dtypes, which do not fit an expression's 32 bits. Between equal dtypes it keeps every
/// bit, and FP8 comes only in that way.
struct Copy {
  friend bool operator==(const Copy&, const Copy&) = default;
};

/// Reduces the one result of `prologue` over the last `axes` axes of the inputs, which number one
/// or more and share a shape. The one output has the leading axes alone. `axes` may be zero, and
/// under `sum` and `mean` the reduced axes may be empty. `mean` is of f32 only.
struct Reduce {
  enum class Kind : std::uint8_t { sum, mean, max, min, argmax };

  Kind kind;
  int axes;
  Expr prologue;

  friend bool operator==(const Reduce&, const Reduce&) = default;
};

/// out[i...] = source[i..., indices[i...]], for inputs (source, indices). The source has the
/// output's dtype, which is any, and its shape with one more axis, which is not empty. Indices are
/// int32 or int64. One out of range gives zero, and a fault that the stream reports.
struct Gather {
  friend bool operator==(const Gather&, const Gather&) = default;
};

/// Multiplies inputs a [batch..., m, k] and b [batch..., k, n] of one float dtype, with k > 0, and
/// runs `epilogue` on each element. Its input 0 is the f32 product, and its input 1 + i is the
/// primitive's input 2 + i. Those inputs and the outputs are [batch..., m, n], of arithmetic
/// dtypes. An output may be one of the epilogue's inputs. The epilogue does not use positions.
struct Matmul {
  Expr epilogue = Expr::identity(Type::f32);
  Settings settings{};

  friend bool operator==(const Matmul&, const Matmul&) = default;
};

/// Along the last axis of one float input, into an output of its shape and dtype.
struct Softmax {
  bool log = false;

  friend bool operator==(const Softmax&, const Softmax&) = default;
};

/// Layer or RMS norm along the last axis. The inputs are x, then those present of: a residual of
/// x's shape, a weight [n] and a bias [n]. All are of float dtypes. Scalar 0 is epsilon. With a
/// residual, x + residual is normalised, and a second output, if there is one, receives that sum.
struct Norm {
  /// False for RMS norm.
  bool centred = true;
  bool has_residual = false;
  bool has_weight = false;
  bool has_bias = false;

  friend bool operator==(const Norm&, const Norm&) = default;
};

/// Inputs are q [batch, heads, queries, dim], k [batch, key_heads, keys, dim], v [batch, key_heads,
/// keys, value_dim] and perhaps a bool or float mask [batch, heads, queries, keys]. The output is
/// [batch, heads, queries, value_dim]. There is at least one key, and both dims are in [1, 256].
/// Scalar 0 is the scale, which is finite and may have either sign or be zero.
struct Attention {
  static constexpr int max_dim = 256;

  /// Whether query i attends only to keys up to i + diagonal.
  bool causal = false;
  std::int64_t diagonal = 0;
  KernelPath path = KernelPath::sm90;

  friend bool operator==(const Attention&, const Attention&) = default;
};

using Primitive = std::variant<Map, Copy, Reduce, Gather, Matmul, Softmax, Norm, Attention>;

/// Whether an output may be the very same view as input number `input`.
inline bool may_overwrite(const Primitive& primitive, std::size_t input) {
  return std::holds_alternative<Map>(primitive) ||
         (std::holds_alternative<Matmul>(primitive) && input >= 2);
}

/// A primitive with the descriptions of its operands: what one kernel is prepared for.
struct Problem {
  Primitive primitive;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;

  friend bool operator==(const Problem&, const Problem&) = default;
};

}  // namespace tenslet::ir
