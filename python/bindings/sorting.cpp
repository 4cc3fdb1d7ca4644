// Sorting, scans, and what is built on them.
#include <variant>

#include "default_dtype.hpp"
#include "operations.hpp"
#include "parts.hpp"

namespace tenslet::python {
namespace {

enum class Side : std::uint8_t { left, right };

}  // namespace

template <>
inline constexpr char words<Side>[] = "'left', 'right'";
template <>
inline constexpr char words<Interpolation>[] = "'linear', 'lower', 'higher', 'midpoint', 'nearest'";

namespace {

/// What an operation gives whose flags decide between one tensor and several.
using Results = std::variant<Tensor, Parts>;

Results find_nonzero(const Tensor& x, bool as_tuple) {
  if (!as_tuple) return nonzero(x);
  return Parts{unbind(nonzero(x.rank() == 0 ? x.unsqueeze(0) : x), 1)};
}

template <Unique (*find)(const Tensor&, const UniqueOptions&)>
Results find_distinct(const Tensor& x, bool return_inverse, bool return_counts,
                      std::optional<int> axis) {
  const Unique found =
      find(x, {.return_inverse = return_inverse, .return_counts = return_counts, .axis = axis});
  if (!return_inverse && !return_counts) return found.values;
  Parts all{{found.values}};
  if (found.inverse) all.tensors.push_back(*found.inverse);
  if (found.counts) all.tensors.push_back(*found.counts);
  return all;
}

Tensor search(const Tensor& sorted_sequence, const TensorOrNumber& values, bool out_int32,
              bool right, std::optional<Side> side, const std::optional<Tensor>& sorter) {
  if (right && side == Side::left) {
    throw ArgumentError("searchsorted: right=True and side='left' contradict each other");
  }
  return searchsorted(sorted_sequence, values,
                      {.right = right || side == Side::right, .sorter = sorter})
      .to(out_int32 ? int32 : int64);
}

void bind_order(const Operations& operations) {
  const auto last_axis = "axis"_a = -1;
  const auto descending = "descending"_a = false;
  const auto keepdims = "keepdims"_a = false;
  // PyTorch's flags permit an unstable or unsorted result, and never ask for one.
  const auto stable = "stable"_a = true;
  operations.both(
      "sort",
      [](const Tensor& x, int axis, bool reversed, bool) { return sort(x, axis, reversed); },
      "The values in order along an axis, and their int32 indices. It is always stable, and NaN "
      "is\n"
      "the greatest.",
      last_axis, descending, stable);
  operations.both(
      "argsort",
      [](const Tensor& x, int axis, bool reversed, bool) { return argsort(x, axis, reversed); },
      "The int32 indices of `sort`.", last_axis, descending, stable);
  operations.both(
      "topk",
      [](const Tensor& x, std::int64_t k, int axis, bool largest, bool) {
        return topk(x, k, axis, largest);
      },
      "The k largest or smallest values along an axis, and their int32 indices. They are always\n"
      "sorted, and of equal values the earlier comes first.",
      "k"_a, last_axis, "largest"_a = true, "sorted"_a = true);
  operations.both("kthvalue", &kthvalue,
                  "The k-th smallest value along an axis, counted from 1, and its int32 index.",
                  "k"_a, last_axis, keepdims);
  operations.both("median", nb::overload_cast<const Tensor&>(&median),
                  "The middle of all the values, or the lower of two. NaN wins.");
  operations.both("median", nb::overload_cast<const Tensor&, int, bool>(&median),
                  "The same along an axis, and its int32 index.", "axis"_a, keepdims);
  operations.both(
      "quantile",
      [](const Tensor& x, const TensorOrNumber& q, std::optional<int> axis, bool keeps,
         Interpolation interpolation) {
        return quantile(x, q, {.axis = axis, .keepdims = keeps, .interpolation = interpolation});
      },
      "The q-th quantiles along an axis, or of all the values. A vector q adds a first axis.",
      "q"_a, "axis"_a = nb::none(), keepdims, "interpolation"_a = "linear");
}

void bind_scans(const Operations& operations) {
  const auto dtype = "dtype"_a = nb::none();
  operations.both("cumsum", &cumsum, "The running sum along an axis. Integers and bool give int64.",
                  "axis"_a, dtype);
  operations.both("cumprod", &cumprod,
                  "The running product along an axis. Integers and bool give int64.", "axis"_a,
                  dtype);
  operations.both("cummax", &cummax, "The running maximum along an axis, and its int32 indices.",
                  "axis"_a);
  operations.both("cummin", &cummin, "The running minimum along an axis, and its int32 indices.",
                  "axis"_a);
  operations.both("logcumsumexp", &logcumsumexp, "log(cumsum(exp(x))), without overflow.",
                  "axis"_a);
}

void bind_searches(nb::module_& module) {
  const auto out_int32 = "out_int32"_a = true;
  const auto right = "right"_a = false;
  def(module, "searchsorted", &search,
      "The positions at which `values` would go into an ascending sequence: before any equal\n"
      "elements, or with `right` after them. `sorter` holds the indices that sort the sequence.",
      "sorted_sequence"_a, "values"_a, nb::kw_only(), out_int32, right, "side"_a = nb::none(),
      "sorter"_a = nb::none());
  def(
      module, "bucketize",
      [](const TensorOrNumber& x, const Tensor& boundaries, bool is_narrow, bool after) {
        return bucketize(x, boundaries, after).to(is_narrow ? int32 : int64);
      },
      "searchsorted(boundaries, x).", "x"_a, "boundaries"_a, nb::kw_only(), out_int32, right);
}

void bind_data_dependent(const Operations& operations) {
  const auto inverse = "return_inverse"_a = false;
  const auto counts = "return_counts"_a = false;
  const auto axis = "axis"_a = nb::none();
  operations.both(
      "nonzero", &find_nonzero,
      "The int32 positions of the elements that are not zero: [count, rank], or a vector for each\n"
      "axis. It waits for the device, and `compile` refuses it.",
      "as_tuple"_a = false);
  operations.both(
      "unique",
      [](const Tensor& x, bool, bool return_inverse, bool return_counts, std::optional<int> along) {
        return find_distinct<unique>(x, return_inverse, return_counts, along);
      },
      "The distinct values, or slices along an axis, always sorted. If asked, a tuple adds where "
      "each\n"
      "of x's is among them, and how often each occurs. It waits for the device, and `compile`\n"
      "refuses it.",
      "sorted"_a = true, inverse, counts, axis);
  operations.both("unique_consecutive", &find_distinct<unique_consecutive>,
                  "As `unique`, but it only joins neighbours that are equal.", inverse, counts,
                  axis);
}

}  // namespace

void bind_sorting(nb::module_& module, nb::class_<Tensor>& tensor) {
  const Operations operations{module, tensor};
  bind_order(operations);
  bind_scans(operations);
  bind_searches(module);
  bind_data_dependent(operations);
  operations.both("multinomial", &multinomial,
                  "Draws int32 positions along the last axis, in proportion to the weights.",
                  "num_samples"_a, "replacement"_a = false);
  def(
      module, "randperm",
      [](std::int64_t n, DTypeOr<int32> type, Device device) { return randperm(n, type, device); },
      "0 to n - 1 in a random order.", "n"_a, "dtype"_a = nb::none(), "device"_a = nb::none());
}

}  // namespace tenslet::python
