// Mathematical functions, statistics, norms and products. All have gradients, which are PyTorch's
// where there is no derivative. They compute in float32, round once, and do not overflow on the way
// to a finite answer. A bad argument throws ArgumentError.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>

namespace tenslet {

// Of one element. These keep a float dtype, and give float32 for the others.

/// log(1 + x) and exp(x) - 1, accurate near zero.
TENSLET_API Tensor log1p(const Tensor& x);
TENSLET_API Tensor expm1(const Tensor& x);
TENSLET_API Tensor log2(const Tensor& x);
TENSLET_API Tensor log10(const Tensor& x);
TENSLET_API Tensor exp2(const Tensor& x);
TENSLET_API Tensor reciprocal(const Tensor& x);
TENSLET_API Tensor tan(const Tensor& x);
TENSLET_API Tensor asin(const Tensor& x);
TENSLET_API Tensor acos(const Tensor& x);
TENSLET_API Tensor atan(const Tensor& x);
TENSLET_API Tensor sinh(const Tensor& x);
TENSLET_API Tensor cosh(const Tensor& x);
TENSLET_API Tensor asinh(const Tensor& x);
TENSLET_API Tensor acosh(const Tensor& x);
TENSLET_API Tensor atanh(const Tensor& x);

/// Rounds toward zero, and keeps the dtype.
TENSLET_API Tensor trunc(const Tensor& x);
/// x * x. It keeps the dtype, except that bool gives int32.
TENSLET_API Tensor square(const Tensor& x);
/// Where x is infinite, of either sign, as bool.
TENSLET_API Tensor isinf(const Tensor& x);

struct NanToNumOptions {
  double nan = 0;
  /// By default, the greatest and the least finite values of the dtype.
  std::optional<double> posinf{};
  std::optional<double> neginf{};
};

/// Replaces what is not finite, and keeps the dtype. What is replaced has no gradient.
TENSLET_API Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});

// Of several elements. Operands broadcast and promote as in ops.hpp, and integers give float32.

/// The angle of the point (x, y), in [-pi, pi].
TENSLET_API Tensor atan2(const TensorOrNumber& y, const TensorOrNumber& x);
/// log(exp(a) + exp(b)).
TENSLET_API Tensor logaddexp(const TensorOrNumber& a, const TensorOrNumber& b);
/// x * log(y), and zero where x is zero, unless y is NaN.
TENSLET_API Tensor xlogy(const TensorOrNumber& x, const TensorOrNumber& y);
/// start + weight * (end - start), which is exactly `start` at 0 and exactly `end` at 1.
TENSLET_API Tensor lerp(const Tensor& start, const Tensor& end, const TensorOrNumber& weight);

struct IsCloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// Where abs(a - b) <= atol + rtol * abs(b), as bool. An infinity is close only to itself. Throws
/// if a tolerance is negative.
TENSLET_API Tensor isclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options = {});
/// Whether that holds everywhere. It waits for the device, so inside `compile` it throws.
TENSLET_API bool allclose(const Tensor& a, const Tensor& b, const IsCloseOptions& options = {});

// Statistics and norms, over some axes or by default all. They take floats and keep the dtype.

struct VarianceOptions {
  /// The divisor is the count less this, but at least zero. It is 0 for a whole population.
  double correction = 1;
  bool keepdims = false;
};

struct VarMean {
  Tensor var;
  Tensor mean;
};

struct StdMean {
  Tensor stddev;
  Tensor mean;
};

/// The variance, which does not cancel however far the mean is from zero.
TENSLET_API Tensor var(const Tensor& x, const Axes& axis = {}, const VarianceOptions& options = {});
/// The standard deviation, whose gradient is zero where it is zero. Python calls it `std`, which
/// after `using namespace tenslet` would be ambiguous with the standard library's namespace.
TENSLET_API Tensor stddev(const Tensor& x, const Axes& axis = {},
                          const VarianceOptions& options = {});
TENSLET_API VarMean var_mean(const Tensor& x, const Axes& axis = {},
                             const VarianceOptions& options = {});
TENSLET_API StdMean std_mean(const Tensor& x, const Axes& axis = {},
                             const VarianceOptions& options = {});

/// log(sum(exp(x))). Integers give float32, and nothing gives minus infinity.
TENSLET_API Tensor logsumexp(const Tensor& x, const Axes& axis = {}, bool keepdims = false);

/// sum(abs(x)^ord)^(1 / ord). Order 0 counts what is not zero, and the infinite orders give the
/// greatest and the least magnitude. The gradient of a norm of zero is zero. Reducing nothing
/// throws if the order is negative or infinite.
TENSLET_API Tensor vector_norm(const Tensor& x, double ord = 2, const Axes& axis = {},
                               bool keepdims = false);
/// vector_norm. As in torch.norm, several axes count as one vector, and not as a matrix.
TENSLET_API Tensor norm(const Tensor& x, double p = 2, const Axes& axis = {},
                        bool keepdims = false);
/// x / max(vector_norm(x, p, axis), eps). The default axis is PyTorch's, the second. Here and in
/// cosine_similarity, the norm itself must fit float32.
TENSLET_API Tensor normalize(const Tensor& x, double p = 2, const Axes& axis = 1,
                             double eps = 1e-12);
/// The sum along `axis` of normalize(a) * normalize(b), for operands that broadcast.
TENSLET_API Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis = 1,
                                     double eps = 1e-8);

/// Whether `cdist` finds Euclidean distances by a matrix product. That is far faster, but for
/// points that nearly coincide it loses half of the digits. The first does so above 25 points.
enum class ComputeMode : std::uint8_t {
  use_mm_for_euclid_dist_if_necessary,
  use_mm_for_euclid_dist,
  donot_use_mm_for_euclid_dist
};

/// The p-norm of the difference of each pair of rows of a [..., m, width] and b [..., n, width],
/// whose leading axes broadcast. Gives [..., m, n]. Throws if p is negative.
TENSLET_API Tensor
cdist(const Tensor& a, const Tensor& b, double p = 2,
      ComputeMode compute_mode = ComputeMode::use_mm_for_euclid_dist_if_necessary);

// Products. Whatever sums over an axis is a matmul, and so takes operands of one float dtype.

/// a [m] by b [n] gives [m, n], in their promoted dtype.
TENSLET_API Tensor outer(const Tensor& a, const Tensor& b);
/// a [n] by b [n] gives [].
TENSLET_API Tensor dot(const Tensor& a, const Tensor& b);
/// a [batch, m, k] by b [batch, k, n]. Nothing broadcasts.
TENSLET_API Tensor bmm(const Tensor& a, const Tensor& b);

struct AddmmOptions {
  double beta = 1;
  double alpha = 1;
};

/// beta * x + alpha * matmul(a, b) in one kernel, for a [m, k], b [k, n] and a float x that
/// broadcasts to [m, n]. The result has a's dtype. With beta = 0, x is not read.
TENSLET_API Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b,
                         const AddmmOptions& options = {});
/// The same, for the operands of `bmm`.
TENSLET_API Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b,
                           const AddmmOptions& options = {});

/// Sums products over the last `axes` axes of a and the first of b, or over the pairs that are
/// listed. The result has the other axes of a, and then those of b.
TENSLET_API Tensor tensordot(const Tensor& a, const Tensor& b, int axes = 2);
TENSLET_API Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_axes,
                             const Dims& b_axes);

/// Sums products in Einstein's notation, as in einsum("bhqd,bhkd->bhqk", {q, k}). "..." stands for
/// any number of axes, a letter that an operand repeats takes its diagonal, and sizes of 1
/// broadcast. Without "->", the result has the letters that appear once, in alphabetical order.
/// Of three or more operands, the pair with the smallest product goes first. The result may be a
/// permuted view, and with one operand a view of that.
TENSLET_API Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace tenslet
