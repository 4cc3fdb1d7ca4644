// Operations that only rearrange elements, so they take any dtype. They have PyTorch's meaning and
// gradients. A bad axis or size throws ArgumentError.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

// Views. None of them copies or launches.

/// As `Tensor::reshape`, but it throws where that would copy.
TENSLET_API Tensor view(const Tensor& x, const Shape& shape);
/// Without those of the given axes, by default all, whose size is one.
TENSLET_API Tensor squeeze(const Tensor& x, const Axes& axis = {});
/// Splits one axis into several. One of `sizes` may be -1.
TENSLET_API Tensor unflatten(const Tensor& x, int axis, const Shape& sizes);
/// `length` elements along `axis`, from `start`, which may count from the end.
TENSLET_API Tensor narrow(const Tensor& x, int axis, std::int64_t start, std::int64_t length);
/// Puts each axis of `source` at its place in `destination`. The others keep their order.
TENSLET_API Tensor movedim(const Tensor& x, const Dims& source, const Dims& destination);
TENSLET_API Tensor movedim(const Tensor& x, int source, int destination);
/// Windows of `size` elements along `axis`, one every `step`. A new last axis runs through each.
TENSLET_API Tensor unfold(const Tensor& x, int axis, std::int64_t size, std::int64_t step);
/// The elements [i, i + offset] of two axes, which a new last axis replaces.
TENSLET_API Tensor diagonal(const Tensor& x, std::int64_t offset = 0, int axis1 = 0, int axis2 = 1);
/// Each tensor, expanded to the shape that all of them broadcast to.
TENSLET_API std::vector<Tensor> broadcast_tensors(const std::vector<Tensor>& tensors);

/// Whether `meshgrid` orders its first two axes as a matrix does, or as a picture's x and y.
enum class GridIndexing : std::uint8_t { ij, xy };
/// For n vectors of one dtype, n tensors of n axes, in which vector i runs along axis i.
TENSLET_API std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors,
                                         GridIndexing indexing = GridIndexing::ij);

// Splitting. The parts are views.

/// Parts of `size` along `axis`. The last may be shorter.
TENSLET_API std::vector<Tensor> split(const Tensor& x, std::int64_t size, int axis = 0);
/// Parts of the given sizes, which add up to that of the axis.
TENSLET_API std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& sizes,
                                      int axis = 0);
/// At most `chunks` parts of one size, but for the last.
TENSLET_API std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, int axis = 0);
/// Exactly `sections` parts, whose sizes differ by at most one.
TENSLET_API std::vector<Tensor> tensor_split(const Tensor& x, std::int64_t sections, int axis = 0);
/// The parts before, between and after the given positions.
TENSLET_API std::vector<Tensor> tensor_split(const Tensor& x,
                                             const std::vector<std::int64_t>& positions,
                                             int axis = 0);
/// Every slice along `axis`, without that axis.
TENSLET_API std::vector<Tensor> unbind(const Tensor& x, int axis = 0);

/// Merges the axes from `start_axis` to `end_axis`, both included. It is a view where it can be.
TENSLET_API Tensor flatten(const Tensor& x, int start_axis = 0, int end_axis = -1);

// Copies.

/// PyTorch's name for `concat`.
inline Tensor cat(const std::vector<Tensor>& tensors, int axis = 0) {
  return concat(tensors, axis);
}
/// Joins tensors of one shape along a new axis. Their dtypes promote.
TENSLET_API Tensor stack(const std::vector<Tensor>& tensors, int axis = 0);

/// Reverses the given axes.
TENSLET_API Tensor flip(const Tensor& x, const Dims& axes);
/// Moves the elements `shifts[i]` places along `axes[i]`, and those that leave one end enter at the
/// other. Without axes, one shift moves them in row-major order.
TENSLET_API Tensor roll(const Tensor& x, const Dims& shifts, const Dims& axes = {});

/// x, `repeats[i]` times over along axis i. Further entries at the front give new axes.
TENSLET_API Tensor repeat(const Tensor& x, const Dims& repeats);
/// As `repeat`, but with too few entries the first axes stay as they are.
TENSLET_API Tensor tile(const Tensor& x, const Dims& repeats);
/// Each slice along `axis`, `repeats` times in a row. Without an axis, x is flattened first.
TENSLET_API Tensor repeat_interleave(const Tensor& x, std::int64_t repeats,
                                     std::optional<int> axis = {});
/// The same with int32 or int64 `repeats`, one for each slice or one for all. `output_size` is
/// their sum. Without it the call waits for the device, and `compile` throws UnsupportedError. With
/// it, a wrong sum or a negative count is reported as an index out of range is.
TENSLET_API Tensor repeat_interleave(const Tensor& x, const Tensor& repeats,
                                     std::optional<int> axis = {},
                                     std::optional<std::int64_t> output_size = {});

/// What lies beyond the ends of `a b c`: a number, `c b | a b c | b a`, `a a | a b c | c c`, or
/// `b c | a b c | a b`.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  /// Any mode but `constant` throws unless it is zero.
  Number value = 0;
};

/// `amounts` has a pair, before and after, for the last axis, then for the one before it, and so
/// on. A negative amount removes elements. To reflect, an amount must be less than the size of its
/// axis, and to wrap around at most that size. The result keeps x's order of axes in memory.
TENSLET_API Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts,
                       const PadOptions& options = {});

/// Matrices [..., rows, columns], with zeros above or below the elements [i, i + diagonal]. These
/// two do not take storage dtypes.
TENSLET_API Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
TENSLET_API Tensor triu(const Tensor& x, std::int64_t diagonal = 0);
/// Square matrices along two axes of the result, zero but for x's last axis on a diagonal.
TENSLET_API Tensor diag_embed(const Tensor& x, std::int64_t offset = 0, int axis1 = -2,
                              int axis2 = -1);
/// The matrix that has a vector on its diagonal, or a copy of the diagonal of a matrix.
TENSLET_API Tensor diag(const Tensor& x, std::int64_t diagonal = 0);

}  // namespace tenslet
