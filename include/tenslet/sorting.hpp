// Sorting, scans, and what is built on them. Operands have any arithmetic dtype unless a comment
// says otherwise, and a 0-d tensor counts as one element along axis 0. Positions are int32, so an
// axis with more elements than int32 can count throws UnsupportedError.
//
// NaN is greater than every number. All NaNs are equal, and so are the two zeros. Equal elements
// keep their order, on every device.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// Elements of a tensor, and the int32 positions that they come from. The two have one shape.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

// Sorting and selection. A value's gradient goes to the element that its index names.

/// x in ascending or descending order along `axis`.
TENSLET_API ValuesAndIndices sort(const Tensor& x, int axis = -1, bool descending = false);
/// The indices of `sort`.
TENSLET_API Tensor argsort(const Tensor& x, int axis = -1, bool descending = false);
/// The k largest elements along `axis`, the largest first, or else the k smallest, the smallest
/// first. Throws unless k is in [0, size].
TENSLET_API ValuesAndIndices topk(const Tensor& x, std::int64_t k, int axis = -1,
                                  bool largest = true);
/// The k-th smallest element along `axis`. Throws unless k is in [1, size].
TENSLET_API ValuesAndIndices kthvalue(const Tensor& x, std::int64_t k, int axis = -1,
                                      bool keepdims = false);
/// The middle element along `axis`, or the lower of two. Where there is a NaN, it is the first NaN.
/// An empty axis throws.
TENSLET_API ValuesAndIndices median(const Tensor& x, int axis, bool keepdims = false);
/// The same of all elements, as a 0-d tensor. Elements that equal it share its gradient.
TENSLET_API Tensor median(const Tensor& x);

/// What a quantile is that falls between two elements.
enum class Interpolation : std::uint8_t { linear, lower, higher, midpoint, nearest };

struct QuantileOptions {
  /// Without one, the quantile is of all elements.
  std::optional<int> axis{};
  bool keepdims = false;
  Interpolation interpolation = Interpolation::linear;
};

/// The q-th quantiles of a float x that is not empty. NaN wins. `q` is in [0, 1], and is a number
/// or a float tensor [] or [count], whose axis then leads the result's. A tensor's value out of
/// that range throws ArgumentError, from the call or from the stream's next synchronisation.
TENSLET_API Tensor quantile(const Tensor& x, const TensorOrNumber& q,
                            const QuantileOptions& options = {});

// Scans. Each element of the result covers x's elements up to its own, along `axis`. Floats are
// combined in float32, in an order that depends only on the device and on x's layout.

/// bool and integers give int64, unless x is first cast to `dtype`, which the result then has.
TENSLET_API Tensor cumsum(const Tensor& x, int axis, std::optional<DType> dtype = {});
TENSLET_API Tensor cumprod(const Tensor& x, int axis, std::optional<DType> dtype = {});
/// NaN wins. Of equal elements, the index is the last one's.
TENSLET_API ValuesAndIndices cummax(const Tensor& x, int axis);
TENSLET_API ValuesAndIndices cummin(const Tensor& x, int axis);
/// log(cumsum(exp(x))) without overflow, of a float x.
TENSLET_API Tensor logcumsumexp(const Tensor& x, int axis);

// Searching.

struct SearchOptions {
  /// Whether a value goes after the elements that equal it, and not before them.
  bool right = false;
  /// The indices that sort the sequence, if it is not in order itself.
  std::optional<Tensor> sorter{};
};

/// The positions, in the shape of `values`, at which they would go into an ascending sequence. The
/// sequence is [n], or else [rows..., n] for values [rows..., count]. The two dtypes promote.
TENSLET_API Tensor searchsorted(const Tensor& sorted_sequence, const TensorOrNumber& values,
                                const SearchOptions& options = {});
/// searchsorted(boundaries, x), for boundaries [n].
TENSLET_API Tensor bucketize(const TensorOrNumber& x, const Tensor& boundaries, bool right = false);

// The size of these results depends on the data. So they wait for the device, and inside `compile`
// they throw.

/// The positions of the elements that are not zero, as [count, rank], in row-major order.
TENSLET_API Tensor nonzero(const Tensor& x);

struct UniqueOptions {
  bool return_inverse = false;
  bool return_counts = false;
  /// With one, whole slices along it are compared. Without, x is flattened.
  std::optional<int> axis{};
};

struct Unique {
  Tensor values;
  /// Where in `values` each of x's elements is, in x's shape, or each of its slices. It is int32.
  std::optional<Tensor> inverse{};
  /// How often each of `values` occurs, as int32.
  std::optional<Tensor> counts{};
};

/// The distinct elements, in ascending order and without a gradient. No NaN equals another here.
TENSLET_API Unique unique(const Tensor& x, const UniqueOptions& options = {});
/// The first element of each run of equal ones.
TENSLET_API Unique unique_consecutive(const Tensor& x, const UniqueOptions& options = {});

// Random draws, from the device's generator.

/// Draws positions in proportion to float `weights` [n] or [rows, n], as [num_samples] or [rows,
/// num_samples]. Without replacement num_samples is at most n, and positions of weight zero come
/// last. A row with a negative or non-finite weight, or with none above zero, throws ArgumentError,
/// from the call or from the stream's next synchronisation.
TENSLET_API Tensor multinomial(const Tensor& weights, std::int64_t num_samples,
                               bool replacement = false);
/// 0 to n - 1 in a random order, which one seed makes the same on every device.
TENSLET_API Tensor randperm(std::int64_t n, DType dtype = int32, Device device = default_device());

}  // namespace tenslet
