// Tenslet's operations in plain float64. Each also bounds the error that a right implementation
// may have, from its operands' values, errors and dtypes. Arguments are assumed to be valid,
// and an int64 to be small enough for a double.
#pragma once

#include <optional>
#include <vector>

#include <tenslet/ops.hpp>

#include "cases/reference/array.hpp"

namespace tenslet::reference {

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array operator-(const Array& x);
Array floor_divide(const Array& a, const Array& b);
Array remainder(const Array& a, const Array& b);
Array fmod(const Array& a, const Array& b);
Array pow(const Array& a, const Array& b);
Array maximum(const Array& a, const Array& b);
Array minimum(const Array& a, const Array& b);
Array clamp(const Array& x, const Array& low, const Array& high);

inline const Array& operator+=(const Array& a, const Array& b) { return a.copy_(a + b); }
inline const Array& operator-=(const Array& a, const Array& b) { return a.copy_(a - b); }
inline const Array& operator*=(const Array& a, const Array& b) { return a.copy_(a * b); }
inline const Array& operator/=(const Array& a, const Array& b) { return a.copy_(a / b); }

Array operator==(const Array& a, const Array& b);
Array operator!=(const Array& a, const Array& b);
Array operator<(const Array& a, const Array& b);
Array operator<=(const Array& a, const Array& b);
inline Array operator>(const Array& a, const Array& b) { return b < a; }
inline Array operator>=(const Array& a, const Array& b) { return b <= a; }
Array logical_and(const Array& a, const Array& b);
Array logical_or(const Array& a, const Array& b);
Array logical_not(const Array& x);
Array isnan(const Array& x);
Array isfinite(const Array& x);
Array where(const Array& condition, const Array& a, const Array& b);

Array abs(const Array& x);
Array sign(const Array& x);
Array floor(const Array& x);
Array ceil(const Array& x);
Array trunc(const Array& x);
Array round(const Array& x);
Array relu(const Array& x);
Array exp(const Array& x);
Array expm1(const Array& x);
Array log(const Array& x);
Array log1p(const Array& x);
Array atan2(const Array& y, const Array& x);
Array sqrt(const Array& x);
Array rsqrt(const Array& x);
Array sin(const Array& x);
Array cos(const Array& x);
Array tanh(const Array& x);
Array erf(const Array& x);
Array sigmoid(const Array& x);
Array silu(const Array& x);
Array gelu(const Array& x, Approximate approximate = Approximate::none);

Array concat(const std::vector<Array>& arrays, int axis = 0);
Array gather(const Array& x, int axis, const Array& indices);
Array embedding(const Array& ids, const Array& table);
/// The gradient of `gather` from an array of that shape, in float32.
Array gather_gradient(const Shape& shape, int axis, const Array& indices, const Array& gradient);

Array sum(const Array& x, const Axes& axis = {}, bool keepdims = false);
Array prod(const Array& x, const Axes& axis = {}, bool keepdims = false);
Array any(const Array& x, const Axes& axis = {}, bool keepdims = false);
Array all(const Array& x, const Axes& axis = {}, bool keepdims = false);
Array mean(const Array& x, const Axes& axis = {}, bool keepdims = false);
Array max(const Array& x, const Axes& axis = {}, bool keepdims = false);
Array min(const Array& x, const Axes& axis = {}, bool keepdims = false);
/// Of exact values only.
Array argmax(const Array& x, const Axes& axis = {}, bool keepdims = false);
Array argmin(const Array& x, const Axes& axis = {}, bool keepdims = false);

struct ValuesAndIndices {
  Array values;
  Array indices;
};

// These take exact inputs.
ValuesAndIndices topk(const Array& x, std::int64_t k, int axis, bool largest);
ValuesAndIndices cummax(const Array& x, int axis);
ValuesAndIndices cummin(const Array& x, int axis);
Array cumsum(const Array& x, int axis, bool from_end = false);
Array cumprod(const Array& x, int axis);
Array logcumsumexp(const Array& x, int axis);

Array softmax(const Array& x, int axis = -1);
Array log_softmax(const Array& x, int axis = -1);
Array layer_norm(const Array& x, const std::optional<Array>& weight = {},
                 const std::optional<Array>& bias = {}, float eps = 1e-5F);
Array rms_norm(const Array& x, const std::optional<Array>& weight = {}, float eps = 1e-6F);

/// Equal rows of `a`, and equal columns of `b`, are multiplied once. So a big product whose
/// operands draw on a few of each is quick, and every element of it is still checked.
Array matmul(const Array& a, const Array& b, std::optional<Precision> precision = {});
Array linear(const Array& x, const Array& weight, const std::optional<Array>& bias = {},
             std::optional<Precision> precision = {});
void gemm(const Array& a, const Array& b, const Array& c, float alpha = 1, float beta = 0,
          std::optional<Precision> precision = {});

struct AttentionOptions {
  std::optional<Array> mask{};
  Causal causal = Causal::none;
  std::optional<float> scale{};
  double dropout = 0;
  /// Dropout takes the first draw after seeding with this.
  std::uint64_t seed = 0;
};

Array attention(const Array& q, const Array& k, const Array& v,
                const AttentionOptions& options = {});
/// The result, and then the gradients of q, k and v.
std::vector<Array> attention_gradients(const Array& q, const Array& k, const Array& v,
                                       const Array& gradient, const AttentionOptions& options);

}  // namespace tenslet::reference
