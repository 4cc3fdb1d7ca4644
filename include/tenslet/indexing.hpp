// Reading and writing the places that indices and masks name, with PyTorch's meaning and gradients.
//
// Indices are int32 or int64, in [0, size). One outside that reads zero or writes nothing, and is
// an IndexingError, from the call or from the stream's next synchronisation. Where indices repeat,
// the last write wins and sums have a fixed order, so each run gives the same bits. A source has
// x's dtype. A function whose name ends in an underscore works in place, and gives x.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

// Whole slices along one axis. `index` is [count], and `source` has x's shape but for `count` along
// that axis.

/// Slice i of the result is slice `index[i]` of x.
TENSLET_API Tensor index_select(const Tensor& x, int axis, const Tensor& index);

/// x, with its slice `index[i]` replaced by slice i of `source`.
TENSLET_API Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& source);
TENSLET_API Tensor index_copy_(const Tensor& x, int axis, const Tensor& index,
                               const Tensor& source);

/// x, with `alpha` times slice i of `source` added to its slice `index[i]`. Integers add exactly.
TENSLET_API Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                             const Number& alpha = 1);
TENSLET_API Tensor index_add_(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                              const Number& alpha = 1);

/// x, with a number or a tensor of no axes in the slices that `index` names. Here an index may
/// count from the end.
TENSLET_API Tensor index_fill(const Tensor& x, int axis, const Tensor& index,
                              const TensorOrNumber& value);
TENSLET_API Tensor index_fill_(const Tensor& x, int axis, const Tensor& index,
                               const TensorOrNumber& value);

// Single elements along one axis. `index` has x's rank. It is no larger than `source`, nor than x
// off that axis.

/// As `gather`, but x and `indices` broadcast off `axis`, and an index may count from the end.
/// Without an axis both are flattened.
TENSLET_API Tensor take_along_dim(const Tensor& x, const Tensor& indices,
                                  std::optional<int> axis = {});

/// x, but out[index[i, j], j] = source[i, j] for axis 0, and likewise for others.
TENSLET_API Tensor scatter(const Tensor& x, int axis, const Tensor& index,
                           const TensorOrNumber& source);
TENSLET_API Tensor scatter_(const Tensor& x, int axis, const Tensor& index,
                            const TensorOrNumber& source);

/// As `scatter`, with += in place of =. Integers add exactly.
TENSLET_API Tensor scatter_add(const Tensor& x, int axis, const Tensor& index,
                               const Tensor& source);
TENSLET_API Tensor scatter_add_(const Tensor& x, int axis, const Tensor& index,
                                const Tensor& source);

enum class ScatterReduction : std::uint8_t { sum, mean, amax, amin };

/// As `scatter`, but all that reaches one element is reduced, along with x's own value if
/// `include_self`. An element that nothing reaches stays. The mean of integers rounds down.
TENSLET_API Tensor scatter_reduce(const Tensor& x, int axis, const Tensor& index,
                                  const Tensor& source, ScatterReduction reduce,
                                  bool include_self = true);

// Masks, which are bool and broadcast with x.

/// x, with a number or a tensor of no axes where `mask` holds.
TENSLET_API Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrNumber& value);
TENSLET_API Tensor masked_fill_(const Tensor& x, const Tensor& mask, const TensorOrNumber& value);

/// x, with the first elements of `source` where `mask` holds, both in row-major order. It works
/// inside `compile`. A source that is too short is reported as an index out of range is.
TENSLET_API Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source);
TENSLET_API Tensor masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& source);

/// The elements where `mask` holds, as a vector. It waits for the device, and inside `compile` it
/// throws UnsupportedError.
TENSLET_API Tensor masked_select(const Tensor& x, const Tensor& mask);

// Counting. Where the size comes from the largest index, these wait for the device, and inside
// `compile` they throw UnsupportedError.

/// int32 [..., num_classes]: one at each index, and zero elsewhere. With -1, the number of classes
/// is one more than the largest index.
TENSLET_API Tensor one_hot(const Tensor& indices, std::int64_t num_classes = -1);

/// How often each of 0, 1, ... occurs in `indices` [count], as int64, in at least `minlength` bins.
/// With `weights` [count], it gives the sums of those instead, in float32.
TENSLET_API Tensor bincount(const Tensor& indices, const std::optional<Tensor>& weights = {},
                            std::int64_t minlength = 0);

// Subscripts. Python's `x[1, ::-1, None, ..., rows]` is
// `index(x, {1, Slice{.step = -1}, new_axis, ellipsis, rows})`.

/// Python's `start:stop:step`. The step is not zero.
struct Slice {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};

/// Python's `None`, which adds an axis of size one.
struct NewAxis {};
inline constexpr NewAxis new_axis;

/// Python's `...`, which stands for all the axes that the rest of the key does not name.
struct Ellipsis {};
inline constexpr Ellipsis ellipsis;

/// One entry of a key. A tensor holds indices, or is a bool mask of the axes that it stands for.
/// Here integers and indices may count from the end.
using Subscript = std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Tensor>;

/// `x[key]`. It is a view unless the key has a tensor or a negative step. The key's tensors
/// broadcast together. Their axes replace those that they index if these are neighbours, and come
/// first otherwise. A mask makes the call wait for the device, and inside `compile` it throws
/// UnsupportedError. A key that does not fit x throws IndexingError.
TENSLET_API Tensor index(const Tensor& x, const std::vector<Subscript>& key);

/// `x[key] = value`, where `value` is cast, and broadcast to the shape of `x[key]`. With
/// `accumulate` it is added instead, once for each time that an element is named. A key whose only
/// tensor is a mask works inside `compile`, if `value` is the same for all that the mask selects.
TENSLET_API Tensor index_put(const Tensor& x, const std::vector<Subscript>& key,
                             const TensorOrNumber& value, bool accumulate = false);
TENSLET_API Tensor index_put_(const Tensor& x, const std::vector<Subscript>& key,
                              const TensorOrNumber& value, bool accumulate = false);

}  // namespace tenslet
