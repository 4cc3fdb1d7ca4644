// The smaller numerical functions that PyTorch shares with NumPy, with PyTorch's gradients. The
// rules at the head of ops.hpp hold.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>

namespace tenslet {

// Element by element.

/// x - trunc(x), of a float x.
TENSLET_API Tensor frac(const Tensor& x);

/// These give bool. The sign bit is set in -0 too.
TENSLET_API Tensor signbit(const Tensor& x);
TENSLET_API Tensor isposinf(const Tensor& x);
TENSLET_API Tensor isneginf(const Tensor& x);

/// These keep a float dtype, and give float32 for the others.
TENSLET_API Tensor deg2rad(const Tensor& x);
TENSLET_API Tensor rad2deg(const Tensor& x);
/// The magnitude of a, with the sign bit of b.
TENSLET_API Tensor copysign(const TensorOrNumber& a, const TensorOrNumber& b);
/// sin(pi * x) / (pi * x), and 1 at zero.
TENSLET_API Tensor sinc(const Tensor& x);
/// log(x / (1 - x)), the inverse of `sigmoid`. With `eps`, which is in [0, 0.5], x is first limited
/// to [eps, 1 - eps].
TENSLET_API Tensor logit(const Tensor& x, std::optional<double> eps = {});

// Counting and comparing.

/// How many elements are not zero, as int64.
TENSLET_API Tensor count_nonzero(const Tensor& x, const Axes& axis = {});
/// `sum` and `mean` of the elements that are not NaN. The second takes floats.
TENSLET_API Tensor nansum(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
TENSLET_API Tensor nanmean(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
/// Where x equals some element of `candidates`, or with `invert` none, as bool in x's shape.
TENSLET_API Tensor isin(const Tensor& x, const TensorOrNumber& candidates, bool invert = false);
/// Whether the shapes and all elements are equal. It waits for the device, so inside `compile` it
/// throws.
TENSLET_API bool equal(const Tensor& a, const Tensor& b);

// Along an axis.

struct DiffOptions {
  /// How many times the difference is taken. With zero, the result is a copy of x alone.
  std::int64_t n = 1;
  int axis = -1;
  /// These are first joined to x along the axis.
  std::optional<Tensor> prepend{};
  std::optional<Tensor> append{};
};

/// x[i + 1] - x[i] along an axis. For bool, it is whether they differ.
TENSLET_API Tensor diff(const Tensor& x, const DiffOptions& options = {});

/// The cross products of vectors of three elements along `axis`, by default the first of that size.
/// The operands have one rank, and their other axes broadcast.
TENSLET_API Tensor cross(const Tensor& a, const Tensor& b, std::optional<int> axis = {});
/// The Kronecker product: a copy of b for each element of a, times that element. Each size is the
/// product of the operands' own. Throws beyond five axes.
TENSLET_API Tensor kron(const Tensor& a, const Tensor& b);

}  // namespace tenslet
