// Operations follow PyTorch's meaning, with NumPy's `axis` and `keepdims`. Each checks its
// arguments, throws ArgumentError if they are wrong, and otherwise queues its work and returns.
// Operands share one device. Half-precision values are computed and summed in float32.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/settings.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

namespace detail {

/// An integer or an unscoped enumerator, but not a bool.
template <class T>
concept WholeNumber =
    std::is_scalar_v<T> && std::convertible_to<T, std::int64_t> && !std::floating_point<T> &&
    !std::same_as<T, bool>;

}  // namespace detail

/// A number from the host. It reaches a kernel as an argument, so a new value compiles nothing.
struct Number : std::variant<bool, std::int64_t, double> {
  template <std::same_as<bool> T>
  Number(T number) : variant(number) {}
  template <detail::WholeNumber T>
  Number(T number) : variant(static_cast<std::int64_t>(number)) {
    // Past the largest int64, it would turn negative.
    if (number > 0 && static_cast<std::int64_t>(number) < 0) {
      emplace<double>(static_cast<double>(number));
    }
  }
  template <std::floating_point T>
  Number(T number) : variant(static_cast<double>(number)) {}

  /// The number, as static_cast converts it.
  template <class T>
  T as() const {
    return std::visit([](auto value) { return static_cast<T>(value); }, *this);
  }
};

/// A tensor or a number.
class TensorOrNumber {
 public:
  TensorOrNumber(Tensor tensor) : value_(std::move(tensor)) {}
  template <std::convertible_to<Number> T>
  TensorOrNumber(T number) : value_(Number(number)) {}

  const Tensor* tensor() const { return std::get_if<Tensor>(&value_); }
  const Number* number() const { return std::get_if<Number>(&value_); }

 private:
  std::variant<Tensor, Number> value_;
};

// Creation.

TENSLET_API Tensor zeros(const Shape& shape, DType dtype = float32,
                         Device device = default_device());
TENSLET_API Tensor ones(const Shape& shape, DType dtype = float32,
                        Device device = default_device());
/// Throws if an integer dtype cannot hold `value` exactly.
TENSLET_API Tensor full(const Shape& shape, const Number& value, DType dtype = float32,
                        Device device = default_device());
/// 0, 1, ... up to `stop`, which is left out. The dtype is a float, or int32 or int64, which must
/// hold every value exactly.
TENSLET_API Tensor arange(std::int64_t stop, DType dtype = int32, Device device = default_device());
TENSLET_API Tensor arange(const Number& start, const Number& stop, const Number& step = 1,
                          DType dtype = float32, Device device = default_device());

/// Restarts every device's generator. One seed gives the same uniform numbers on all of them.
/// The seed is 0 at first, and draws repeat after 2^32 calls. Inside `compile` this throws.
TENSLET_API void manual_seed(std::uint64_t seed);
/// A copy of a device's generator, as int32 [3], and the way to put one back on any device.
TENSLET_API Tensor rng_state(Device device = default_device());
TENSLET_API void set_rng_state(const Tensor& state, Device device = default_device());
/// Uniform in [0, 1), of a float dtype.
TENSLET_API Tensor rand(const Shape& shape, DType dtype = float32,
                        Device device = default_device());
/// Standard normal, of a float dtype.
TENSLET_API Tensor randn(const Shape& shape, DType dtype = float32,
                         Device device = default_device());

/// Zeroes each element of a float tensor with probability `p`, and divides the rest by 1 - p. With
/// `training` false, or p = 0, it returns x and draws nothing. No mask is stored.
TENSLET_API Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

// Element by element. Operands broadcast, and at least one is a tensor. Dtypes promote along
// bool < int32 < int64 < float16, bfloat16 < float32, and the two halves together give float32. A
// number raises the kind (to int32 or float32) but never the width. Integer arithmetic wraps, but a
// number that is to be an int32 must fit. Results inherit their operands' order of axes in memory.

TENSLET_API Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b);
/// True division: integers give float32.
TENSLET_API Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator-(const Tensor& x);

/// Whether a quotient is kept as it is, or rounded toward zero or down to a whole number.
enum class RoundingMode : std::uint8_t { none, trunc, floor };
/// With a rounding mode integers stay integers, and an integer divided by zero gives zero.
TENSLET_API Tensor div(const TensorOrNumber& a, const TensorOrNumber& b,
                       RoundingMode rounding_mode = RoundingMode::none);
/// Python's a // b, which is `div` rounding down.
TENSLET_API Tensor floor_divide(const TensorOrNumber& a, const TensorOrNumber& b);
/// What `floor_divide` leaves, with the sign of b. An integer divisor of zero gives zero.
TENSLET_API Tensor remainder(const TensorOrNumber& a, const TensorOrNumber& b);
/// `remainder`, as in Python and PyTorch, and unlike C++'s % of integers.
TENSLET_API Tensor operator%(const TensorOrNumber& a, const TensorOrNumber& b);
/// As `remainder`, but with the sign of a.
TENSLET_API Tensor fmod(const TensorOrNumber& a, const TensorOrNumber& b);

/// Two integers give an integer. Then a negative exponent throws if it is a number, and in a tensor
/// it gives zero, unless the base is 1 or -1.
TENSLET_API Tensor pow(const TensorOrNumber& a, const TensorOrNumber& b);
/// NaN in either operand gives NaN.
TENSLET_API Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b);
/// Either bound may be left out, but not both. Where they cross, `high` wins.
TENSLET_API Tensor clamp(const Tensor& x, const std::optional<TensorOrNumber>& low,
                         const std::optional<TensorOrNumber>& high = {});
TENSLET_API Tensor clamp_min(const Tensor& x, const TensorOrNumber& low);
TENSLET_API Tensor clamp_max(const Tensor& x, const TensorOrNumber& high);

/// Of integers or bools. Each operator is the function above it.
TENSLET_API Tensor bitwise_and(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator&(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor bitwise_or(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator|(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor bitwise_xor(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator^(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor bitwise_not(const Tensor& x);
TENSLET_API Tensor operator~(const Tensor& x);
/// Of integers. A count that is negative, or the dtype's width or more, shifts every bit out. A
/// shift to the right copies the sign bit.
TENSLET_API Tensor bitwise_left_shift(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator<<(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor bitwise_right_shift(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator>>(const TensorOrNumber& a, const TensorOrNumber& b);

/// In place. `b` broadcasts to `a` and may overlap it. The result must be of `a`'s kind or lower.
TENSLET_API const Tensor& operator+=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator-=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator*=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator/=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator%=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator&=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator|=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator^=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator<<=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& operator>>=(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& floor_divide_(const Tensor& a, const TensorOrNumber& b);
TENSLET_API const Tensor& pow_(const Tensor& a, const TensorOrNumber& b);

/// These give bool. A number is first rounded to the float dtype that it is compared in. Integers
/// are compared exactly, so here a number need not fit in int32.
TENSLET_API Tensor operator==(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator!=(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator<(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator<=(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator>(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor operator>=(const TensorOrNumber& a, const TensorOrNumber& b);
TENSLET_API Tensor logical_and(const Tensor& a, const Tensor& b);
TENSLET_API Tensor logical_or(const Tensor& a, const Tensor& b);
TENSLET_API Tensor logical_xor(const Tensor& a, const Tensor& b);
TENSLET_API Tensor logical_not(const Tensor& x);
TENSLET_API Tensor isnan(const Tensor& x);
TENSLET_API Tensor isfinite(const Tensor& x);

/// `a` where the bool `condition` holds, and `b` elsewhere.
TENSLET_API Tensor where(const Tensor& condition, const TensorOrNumber& a, const TensorOrNumber& b);

/// These keep the dtype. `round` goes to nearest even.
TENSLET_API Tensor abs(const Tensor& x);
TENSLET_API Tensor sign(const Tensor& x);
TENSLET_API Tensor floor(const Tensor& x);
TENSLET_API Tensor ceil(const Tensor& x);
TENSLET_API Tensor round(const Tensor& x);
TENSLET_API Tensor relu(const Tensor& x);

/// These keep a float dtype, and give float32 for the others.
TENSLET_API Tensor exp(const Tensor& x);
TENSLET_API Tensor log(const Tensor& x);
TENSLET_API Tensor sqrt(const Tensor& x);
TENSLET_API Tensor rsqrt(const Tensor& x);
TENSLET_API Tensor sin(const Tensor& x);
TENSLET_API Tensor cos(const Tensor& x);
TENSLET_API Tensor tanh(const Tensor& x);
TENSLET_API Tensor erf(const Tensor& x);
TENSLET_API Tensor sigmoid(const Tensor& x);
TENSLET_API Tensor silu(const Tensor& x);

/// Which GELU: the exact one, through erf, or the approximation through tanh.
enum class Approximate : std::uint8_t { none, tanh };
TENSLET_API Tensor gelu(const Tensor& x, Approximate approximate = Approximate::none);

// Joining and indexing. Indices are int32 or int64, in [0, size). One outside that throws
// ArgumentError, from the call or from the stream's next synchronisation.

/// Joins tensors whose shapes differ only along `axis`, or are [0]. Their dtypes promote.
TENSLET_API Tensor concat(const std::vector<Tensor>& tensors, int axis = 0);
/// out[i, j] = x[indices[i, j], j] for axis 0, and likewise for others. The ranks are equal.
TENSLET_API Tensor gather(const Tensor& x, int axis, const Tensor& indices);
/// Rows of `table` [count, width] for `ids` of any shape. Gives [..., width]. The row
/// `padding_idx`, which may count from the end, is read as any other but gets no gradient.
TENSLET_API Tensor embedding(const Tensor& ids, const Tensor& table,
                             std::optional<std::int64_t> padding_idx = {});

// Reductions.

/// The axes to reduce: one, several, or by default all.
class Axes {
 public:
  Axes() = default;
  Axes(int axis) : list_(Dims{axis}) {}
  Axes(std::initializer_list<std::int64_t> axes) : list_(Dims(axes)) {}
  Axes(const Dims& axes) : list_(axes) {}

  const std::optional<Dims>& list() const { return list_; }

 private:
  std::optional<Dims> list_;
};

/// Keeps a float dtype, and gives int64 for integers and bool. With `dtype`, x is cast to that
/// first, and the result has it. The sum of nothing is zero, and the product of nothing is one.
TENSLET_API Tensor sum(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                       std::optional<DType> dtype = {});
TENSLET_API Tensor prod(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                        std::optional<DType> dtype = {});
/// Integers and bool give float32. `dtype` is a float. The mean of nothing is NaN.
TENSLET_API Tensor mean(const Tensor& x, const Axes& axis = {}, bool keepdims = false,
                        std::optional<DType> dtype = {});
/// Whether any element, or every one, is other than zero, as bool. Of nothing, false and true.
TENSLET_API Tensor any(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
TENSLET_API Tensor all(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
/// NaN wins. Reducing nothing throws.
TENSLET_API Tensor max(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
TENSLET_API Tensor min(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
/// The int32 position of the first maximum or NaN, row-major over the reduced axes. Reducing
/// nothing, or more elements than int32 can count, throws.
TENSLET_API Tensor argmax(const Tensor& x, const Axes& axis = {}, bool keepdims = false);
/// Likewise, of the first minimum or NaN.
TENSLET_API Tensor argmin(const Tensor& x, const Axes& axis = {}, bool keepdims = false);

// Matrix products, of one float dtype. `precision` defaults to the thread's setting.

/// [..., m, k] by [..., k, n], whose leading axes broadcast. A vector counts as a row on the left
/// and as a column on the right. The result's rows may be padded in memory.
TENSLET_API Tensor matmul(const Tensor& a, const Tensor& b,
                          std::optional<Precision> precision = {});
/// x [..., in] by weight [out, in] transposed, plus bias [out] of any float dtype.
TENSLET_API Tensor linear(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          std::optional<Precision> precision = {});
/// c = alpha * matmul(a, b) + beta * c, where c has any float dtype. Transposes and leading
/// dimensions are those of the views. With beta = 0, c is not read. c may overlap a or b.
TENSLET_API void gemm(const Tensor& a, const Tensor& b, const Tensor& c, float alpha = 1,
                      float beta = 0, std::optional<Precision> precision = {});

// Normalisation, of float tensors. The result has x's dtype.

TENSLET_API Tensor softmax(const Tensor& x, int axis = -1);
TENSLET_API Tensor log_softmax(const Tensor& x, int axis = -1);
/// Over the last axis. `weight` and `bias` are vectors of its size, of any float dtype.
TENSLET_API Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {}, float eps = 1e-5F);
TENSLET_API Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                            float eps = 1e-6F);

// Losses, of float tensors. They are float32, whatever the operands' dtype.

/// `batchmean` divides the sum by the size of the first axis. Only kl_div takes it.
enum class Reduction : std::uint8_t { mean, sum, none, batchmean };

struct CrossEntropyOptions {
  /// A target of this value has no loss and no gradient, and the mean does not count it.
  std::int32_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// A float for each class, which multiplies its loss. The mean over indices then divides by the
  /// sum of their weights.
  std::optional<Tensor> weight{};
  /// The share of each target, in [0, 1], that is spread evenly over all the classes.
  double label_smoothing = 0;
  /// Where the classes are. By default that is the last axis, and not PyTorch's second.
  std::optional<int> axis{};
};

/// -log_softmax(logits)[target], for logits [..., classes] and indices `targets` [...]. The mean of
/// no targets is NaN, with zero gradients. Float targets are probabilities, in the logits' shape.
/// That shape does not tell where the classes are, so beyond two axes they need an `axis`.
TENSLET_API Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                                 const CrossEntropyOptions& options = {});
/// (x - target)^2, for operands of one shape.
TENSLET_API Tensor mse_loss(const Tensor& x, const Tensor& target,
                            Reduction reduction = Reduction::mean);

// Attention.

/// Which corner of the [queries, keys] scores the causal diagonal runs through.
enum class Causal : std::uint8_t { none, top_left, bottom_right };

struct AttentionOptions {
  /// Broadcasts to [batch, heads, queries, keys]. Either bool, where true attends, or a float
  /// that is added to the scaled scores.
  std::optional<Tensor> mask{};
  Causal causal = Causal::none;
  /// 1 / sqrt(dim) by default.
  std::optional<float> scale{};
  /// The probability with which each weight is dropped, after the softmax.
  double dropout = 0;
};

/// softmax(q k^T * scale + mask) v, in memory linear in the lengths, for one float dtype:
/// q [batch, heads, queries, dim], k [batch, key_heads, keys, dim], and v [batch, key_heads, keys,
/// value_dim], where key_heads divides heads. A row with nothing to attend to gives zeros.
/// A head size above 256 throws UnsupportedError. The result [batch, heads, queries, value_dim] has
/// queries outside heads in memory, so that merging its heads is a view.
TENSLET_API Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                             const AttentionOptions& options = {});

}  // namespace tenslet
