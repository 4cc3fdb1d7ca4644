// Scans. Their gradients are scans in reverse.
#include <cstdint>
#include <string_view>

#include <tenslet/sorting.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/along_axis.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/gather_scatter.hpp"
#include "ops/promotion.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ops::MapBuilder;
using ops::scan_along;
using ops::Term;
using Kind = ir::Scan::Kind;

/// x as the input of a sum or a product in `dtype`. Scan itself widens within a category.
Tensor operand_for(std::string_view operation, const Tensor& x, DType dtype) {
  ops::require_arithmetic(operation, dtype);
  require(dtype != bool_, "{}: the dtype must be a float, int32 or int64, but is bool", operation);
  const bool widens = is_float(x.dtype())
                          ? dtype == float32
                          : dtype == int64 || (dtype == int32 && x.dtype() == bool_);
  return widens ? x : x.to(dtype);
}

/// Before a row's first zero, an element's gradient is the later results' share, divided by itself.
/// That zero's comes from the products that leave it out, and what follows it has none.
Tensor cumprod_gradient(const Tensor& x, const Tensor& gradient, int axis) {
  constexpr std::string_view name = "cumprod gradient";
  const Tensor zeros_so_far = scan_along(name, {Kind::sum}, x == 0, axis, int32);
  const Tensor is_first_zero = logical_and(x == 0, zeros_so_far == 1);
  const Tensor products = scan_along(name, {Kind::prod}, where(is_first_zero, 1, x), axis, float32);
  const Tensor terms = gradient * products;
  const Tensor is_before = zeros_so_far == 0;
  const Tensor later = scan_along(name, {.kind = Kind::sum, .reverse = true},
                                  where(is_before, terms, 0), axis, float32);
  const Tensor at_zero = sum(where(is_before, 0, terms), axis, true);
  return where(is_before, later / x, where(is_first_zero, at_zero, 0));
}

/// value * exp(low - high) in float32, where equal infinities are no distance apart.
Tensor decayed(const Tensor& value, const Tensor& low, const Tensor& high) {
  MapBuilder map("logcumsumexp gradient");
  const Term from = load(map, low);
  const Term to = load(map, high);
  const Term factor = select(equal(from, to), 1, (from - to)(Op::exp));
  return map.evaluate((load(map, value) * factor).value, float32);
}

/// Running sums in place, in which a term decays by as much as `peaks` rises between its position
/// and the sum's. Each pass doubles the distance that is covered.
void accumulate_decayed(const Tensor& terms, const Tensor& peaks, int axis, bool reverse) {
  const std::int64_t length = terms.size(axis);
  for (std::int64_t step = 1; step < length; step *= 2) {
    const auto earlier = [&](const Tensor& row) { return row.slice(axis, 0, length - step); };
    const auto later = [&](const Tensor& row) { return row.slice(axis, step, length); };
    const Tensor from = reverse ? later(terms) : earlier(terms);
    const Tensor to = reverse ? earlier(terms) : later(terms);
    to += decayed(from, earlier(peaks), later(peaks));
  }
}

/// The sum over later j of gradient[j] * exp(x - y[j]). exp would magnify the rounding of a large
/// y, so y is held as the running maximum, which is exact, and a sum in units of that.
Tensor logcumsumexp_gradient(const Tensor& x, const Tensor& gradient, int axis) {
  const Tensor peaks = scan_along("logcumsumexp gradient", {Kind::max}, x, axis, x.dtype());
  const Tensor totals = decayed(ones({}, float32, x.device()), x, peaks);
  accumulate_decayed(totals, peaks, axis, false);
  const Tensor shares = gradient / totals;
  accumulate_decayed(shares, peaks, axis, true);
  return decayed(shares, x, peaks).to(x.dtype());
}

/// Scans x into `dtype`, and records `rule` as what gives x's gradient from x and the result's.
Tensor scan_with_rule(std::string_view operation, Kind kind, const Tensor& x, int axis, DType dtype,
                      Tensor (*rule)(const Tensor&, const Tensor&, int)) {
  Tensor result = scan_along(operation, {kind}, x, axis, dtype);
  if (autograd::needs(x)) {
    autograd::record(operation, result, {x}, {x}, [=](autograd::Backward& backward) {
      const Tensor& input = backward.saved(0);
      const Tensor made =
          rule(ops::at_least_1d(input), ops::at_least_1d(backward.gradient()), axis);
      backward.add(0, made.reshape(input.shape()));
    });
  }
  return result;
}

/// The index is the last position so far at which x equals the running extreme: a second scan.
ValuesAndIndices running_extreme(std::string_view operation, Kind kind, const Tensor& x, int axis) {
  axis = ops::checked_length(operation, x, axis);
  const Tensor values = scan_along(operation, {kind}, x, axis, x.dtype());
  const Tensor positions =
      x.rank() == 0 ? zeros({}, int32, x.device())
                    : ops::along_axis(arange(x.size(axis), int32, x.device()), axis, x.rank());
  MapBuilder map(operation);
  const Term element = load(map, x);
  const Term leads = either(equal(element, load(map, values)), not_equal(element, element));
  const Tensor marks = map.evaluate(only_where(leads, load(map, positions)).value, int32);
  return ops::with_selection_gradient(
      operation, x, axis, {values, scan_along(operation, {Kind::max}, marks, axis, int32)}, true);
}

}  // namespace

Tensor cumsum(const Tensor& x, int axis, std::optional<DType> dtype) {
  axis = ops::checked_length("cumsum", x, axis);
  const DType result_dtype = dtype.value_or(ops::widened(x.dtype()));
  const Tensor terms = operand_for("cumsum", x, result_dtype);
  Tensor result = scan_along("cumsum", {Kind::sum}, terms, axis, result_dtype);
  if (autograd::needs(terms)) {
    autograd::record(
        "cumsum", result, {terms}, {}, [axis, given = terms.dtype()](autograd::Backward& backward) {
          backward.add(0, scan_along("cumsum gradient", {.kind = Kind::sum, .reverse = true},
                                     backward.gradient(), axis, given));
        });
  }
  return result;
}

Tensor cumprod(const Tensor& x, int axis, std::optional<DType> dtype) {
  axis = ops::checked_length("cumprod", x, axis);
  const DType result_dtype = dtype.value_or(ops::widened(x.dtype()));
  return scan_with_rule("cumprod", Kind::prod, operand_for("cumprod", x, result_dtype), axis,
                        result_dtype, cumprod_gradient);
}

ValuesAndIndices cummax(const Tensor& x, int axis) {
  return running_extreme("cummax", Kind::max, x, axis);
}

ValuesAndIndices cummin(const Tensor& x, int axis) {
  return running_extreme("cummin", Kind::min, x, axis);
}

Tensor logcumsumexp(const Tensor& x, int axis) {
  ops::require_float("logcumsumexp", "x", x.dtype());
  axis = ops::checked_length("logcumsumexp", x, axis);
  return scan_with_rule("logcumsumexp", Kind::logsumexp, x, axis, x.dtype(), logcumsumexp_gradient);
}

}  // namespace tenslet
