// Activations beyond those of ops.hpp, with PyTorch's defaults, and its gradients where there is no
// derivative. They keep x's shape and a float dtype, and give float32 for the other dtypes unless
// they say otherwise. NaN gives NaN, and none overflows on the way to a finite answer.
#pragma once

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>

namespace tenslet {

// Smooth.

/// log(1 + exp(beta * x)) / beta, and x itself where beta * x is above `threshold`.
TENSLET_API Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20);
/// log(sigmoid(x)).
TENSLET_API Tensor logsigmoid(const Tensor& x);
/// x * tanh(softplus(x)).
TENSLET_API Tensor mish(const Tensor& x);
/// x / (1 + abs(x)).
TENSLET_API Tensor softsign(const Tensor& x);
/// x - tanh(x).
TENSLET_API Tensor tanhshrink(const Tensor& x);
/// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
TENSLET_API Tensor elu(const Tensor& x, double alpha = 1);
/// 1.0507 * elu(x, 1.6733).
TENSLET_API Tensor selu(const Tensor& x);
/// x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere. Throws if alpha is zero.
TENSLET_API Tensor celu(const Tensor& x, double alpha = 1);

// Piecewise.

/// x where it is positive, and negative_slope * x elsewhere.
TENSLET_API Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// leaky_relu with learned slopes. `weight` is a float, and has either one element or one for each
/// channel of x [batch, channels, ...]. Throws otherwise.
TENSLET_API Tensor prelu(const Tensor& x, const Tensor& weight);
/// x limited to [min_val, max_val], with no gradient at the limits. Integers keep their dtype.
/// Throws if min_val is above max_val.
TENSLET_API Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1);
/// hardtanh(x, 0, 6).
TENSLET_API Tensor relu6(const Tensor& x);
/// relu6(x + 3) / 6.
TENSLET_API Tensor hardsigmoid(const Tensor& x);
/// x * hardsigmoid(x).
TENSLET_API Tensor hardswish(const Tensor& x);
/// `value` where x is at most `threshold`, and x elsewhere. Integers keep their dtype.
TENSLET_API Tensor threshold(const Tensor& x, double threshold, double value);
/// Zero where abs(x) is at most `lambd`, and x elsewhere.
TENSLET_API Tensor hardshrink(const Tensor& x, double lambd = 0.5);
/// x moved towards zero by `lambd`, but not past it. Throws if `lambd` is negative.
TENSLET_API Tensor softshrink(const Tensor& x, double lambd = 0.5);

// Along an axis, of float tensors.

/// a * sigmoid(b), where a and b are the halves of x along `axis`. Throws if its size is odd.
TENSLET_API Tensor glu(const Tensor& x, int axis = -1);
/// softmax(-x).
TENSLET_API Tensor softmin(const Tensor& x, int axis = -1);

}  // namespace tenslet
