// PyTorch's names for operators, and for special cases of other operations, so that a model can be
// ported line by line. Each has the dtypes, gradients and errors of what it stands for.
#pragma once

#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>

namespace tenslet {

// Arithmetic and comparisons.

/// a + alpha * b and a - alpha * b, in one kernel. For integer operands, a float `alpha` throws.
TENSLET_API Tensor add(const TensorOrNumber& a, const TensorOrNumber& b, const Number& alpha = 1);
TENSLET_API Tensor sub(const TensorOrNumber& a, const TensorOrNumber& b, const Number& alpha = 1);
/// x + value * a * b and x + value * a / b, likewise. The second throws for two integers a and b.
TENSLET_API Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b,
                           const Number& value = 1);
TENSLET_API Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b,
                           const Number& value = 1);

inline Tensor mul(const TensorOrNumber& a, const TensorOrNumber& b) { return a * b; }
inline Tensor true_divide(const TensorOrNumber& a, const TensorOrNumber& b) { return a / b; }
inline Tensor neg(const Tensor& x) { return -x; }

inline Tensor eq(const TensorOrNumber& a, const TensorOrNumber& b) { return a == b; }
inline Tensor ne(const TensorOrNumber& a, const TensorOrNumber& b) { return a != b; }
inline Tensor lt(const TensorOrNumber& a, const TensorOrNumber& b) { return a < b; }
inline Tensor le(const TensorOrNumber& a, const TensorOrNumber& b) { return a <= b; }
inline Tensor gt(const TensorOrNumber& a, const TensorOrNumber& b) { return a > b; }
inline Tensor ge(const TensorOrNumber& a, const TensorOrNumber& b) { return a >= b; }

// Reductions.

inline Tensor amax(const Tensor& x, const Axes& axis = {}, bool keepdims = false) {
  return max(x, axis, keepdims);
}
inline Tensor amin(const Tensor& x, const Axes& axis = {}, bool keepdims = false) {
  return min(x, axis, keepdims);
}

struct MinMax {
  Tensor min;
  Tensor max;
};

inline MinMax aminmax(const Tensor& x, const Axes& axis = {}, bool keepdims = false) {
  return {min(x, axis, keepdims), max(x, axis, keepdims)};
}

// Matrices. Each throws for other ranks.

/// The transpose of a matrix, as a view. A vector or a number stays as it is.
TENSLET_API Tensor t(const Tensor& x);
/// `matmul` of a [m, k] by b [k, n], and by b [k].
TENSLET_API Tensor mm(const Tensor& a, const Tensor& b);
TENSLET_API Tensor mv(const Tensor& a, const Tensor& b);
/// The sum of the diagonal of x [m, n].
TENSLET_API Tensor trace(const Tensor& x);

// Shapes.

/// Views with at least so many axes: [n] becomes [1, n] or [1, n, 1], and [m, n] becomes [m, n, 1].
TENSLET_API Tensor atleast_1d(const Tensor& x);
TENSLET_API Tensor atleast_2d(const Tensor& x);
TENSLET_API Tensor atleast_3d(const Tensor& x);
/// `concat` of `atleast_1d` of each tensor along the second axis, or the first if there is no
/// other; of `atleast_2d` along the first; and of `atleast_3d` along the third.
TENSLET_API Tensor hstack(const std::vector<Tensor>& tensors);
TENSLET_API Tensor vstack(const std::vector<Tensor>& tensors);
TENSLET_API Tensor dstack(const std::vector<Tensor>& tensors);

// Attention.

struct SdpaOptions {
  /// Broadcasts to [..., queries, keys]. Either bool, where true attends, or added to the scores.
  std::optional<Tensor> attn_mask{};
  double dropout_p = 0;
  /// Causal::top_left.
  bool is_causal = false;
  std::optional<float> scale{};
  /// Whether the keys may have fewer heads than the queries, and yet more than one.
  bool enable_gqa = false;
};

/// `attention`, for query [..., queries, dim], key [..., keys, dim] and value [..., keys,
/// value_dim] with any leading axes, which broadcast. The last of those counts the heads.
TENSLET_API Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key,
                                                const Tensor& value,
                                                const SdpaOptions& options = {});

}  // namespace tenslet
