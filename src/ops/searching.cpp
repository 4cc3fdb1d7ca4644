// searchsorted and bucketize. On a device without a Search, one Reduce compares each value with
// evenly spaced elements of its sequence, and a binary search, of two launches to a bit, does
// whatever is left.
#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <utility>

#include <tenslet/settings.hpp>
#include <tenslet/sorting.hpp>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/along_axis.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/promotion.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ops::MapBuilder;
using ops::Term;

/// The Reduce makes this many comparisons for each value, or else this many in all.
constexpr std::int64_t min_probes = 32;
constexpr std::int64_t cheap_comparisons = std::int64_t{1} << 20;

class Search {
 public:
  /// For a sequence [rows, n] and values [rows, count] of one dtype.
  Search(std::string_view operation, Tensor sequence, Tensor values, bool right)
      : operation_(operation),
        sequence_(std::move(sequence)),
        values_(std::move(values)),
        right_(right) {}

  Tensor run() const {
    const Tensor counts = empty(values_.shape(), int32, values_.device());
    const bool has_kernel =
        try_dispatch(operation_, ir::Search{right_}, std::array{sequence_, values_}, {&counts, 1});
    return has_kernel ? counts : composite();
  }

 private:
  Tensor composite() const {
    const std::int64_t length = sequence_.size(1);
    const std::int64_t probes = std::max(min_probes, cheap_comparisons / values_.numel());
    const auto spacing = static_cast<std::int64_t>(
        std::bit_ceil(static_cast<std::uint64_t>(ceil_div(length, probes))));
    Tensor low = count_passed(sequence_.slice(1, spacing - 1, length, spacing));
    if (spacing == 1) return low;

    // Each answer is in [low, low + 2 * step), and none of that range is past the sequence's end.
    low = minimum(low * spacing, length - (spacing - 1));
    for (std::int64_t step = spacing / 2; step > 0; step /= 2) {
      MapBuilder map(operation_);
      const Term passed = passes(map, values_, gather(sequence_.slice(1, step - 1), 1, low));
      low = map.evaluate((load(map, low) + passed * passed.scalar(step)).value, int32);
    }
    return low;
  }

  /// Whether a value goes after an element.
  Term passes(MapBuilder& map, const Tensor& values, const Tensor& elements) const {
    const Term value = load(map, values);
    const Term element = load(map, elements);
    const Term is_nan = not_equal(value, value);
    return right_ ? either(at_most(element, value), is_nan)
                  : either(less(element, value), both(is_nan, equal(element, element)));
  }

  Tensor count_passed(const Tensor& elements) const {
    MapBuilder map(operation_);
    const Term passed = passes(map, values_.unsqueeze(2), elements.unsqueeze(1));
    return map.reduce(ir::Reduce::Kind::sum, passed.value, 2, false, int32);
  }

  std::string_view operation_;
  Tensor sequence_;
  Tensor values_;
  bool right_;
};

Tensor search(std::string_view operation, const Tensor& sequence, const TensorOrNumber& given,
              const SearchOptions& options) {
  require(sequence.rank() > 0, "{}: the sequence must have an axis, but is 0-d", operation);
  const int last = ops::checked_length(operation, sequence, -1);
  const TensorOrNumber operand(sequence);
  const DType dtype = ops::common_dtype(operation, {&operand, &given});
  const Tensor values = given.tensor() != nullptr
                            ? *given.tensor()
                            : full({}, *given.number(), dtype, sequence.device());
  ops::require_same_device(operation, sequence, values);
  const Shape leading = sequence.shape().slice(0, last);
  require(
      last == 0 || (values.rank() == sequence.rank() && values.shape().slice(0, last) == leading),
      "{}: the values must have the leading axes of the sequence {}, but are {}", operation,
      sequence.shape(), values.shape());
  if (options.sorter) {
    ops::require_indices(operation, *options.sorter, sequence.size(last));
    ops::require_same_device(operation, sequence, *options.sorter);
    require(options.sorter->shape() == sequence.shape(),
            "{}: the sorter must have the sequence's shape {}, but is {}", operation,
            sequence.shape(), options.sorter->shape());
  }
  if (sequence.numel() == 0 || values.numel() == 0)
    return zeros(values.shape(), int32, values.device());

  const NoGradScope no_grad;
  const Tensor sorted = options.sorter ? gather(sequence, last, *options.sorter) : sequence;
  const Shape as_rows{element_count(leading), -1};
  return Search(operation, sorted.to(dtype).reshape(as_rows), values.to(dtype).reshape(as_rows),
                options.right)
      .run()
      .reshape(values.shape());
}

}  // namespace

Tensor searchsorted(const Tensor& sorted_sequence, const TensorOrNumber& values,
                    const SearchOptions& options) {
  return search("searchsorted", sorted_sequence, values, options);
}

Tensor bucketize(const TensorOrNumber& x, const Tensor& boundaries, bool right) {
  require(boundaries.rank() == 1, "bucketize: the boundaries must be [n], but are {}",
          boundaries.shape());
  return search("bucketize", boundaries, x, {.right = right});
}

}  // namespace tenslet
