#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "ops/filling.hpp"
#include "ops/formula.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ops::MapBuilder;
using ops::Term;

bool is_real(const Number& number) { return std::holds_alternative<double>(number); }

std::string to_string(const Number& number) {
  return std::visit([](auto value) { return fmt::format("{}", value); }, number);
}

bool integer_holds(DType dtype, const Number& number) {
  if (dtype == int64 && !is_real(number)) return true;
  // Rounding to a double takes no int64 across another dtype's limit.
  const auto value = number.as<double>();
  const bool is_signed = dtype == int8 || dtype == int16 || dtype == int32 || dtype == int64;
  const double limit = std::ldexp(1.0, static_cast<int>(8 * size_of(dtype)) - (is_signed ? 1 : 0));
  return value == std::trunc(value) && value >= (is_signed ? -limit : 0) && value < limit;
}

/// An expression cannot store a storage dtype, so the value for one is uploaded. It is the same in
/// every replay, so a trace only needs to hold on to it.
Tensor upload_value(const Number& number, Device device) {
  const EagerScope eager;
  if (is_real(number)) return tensor(std::vector{number.as<double>()}, Shape{}, device);
  return tensor(std::vector{number.as<std::int64_t>()}, Shape{}, device);
}

/// start, start + step, and so on, for `count` elements.
Tensor counted_in_floats(double start, double step, std::int64_t count, DType dtype,
                         Device device) {
  // Two floats can lie further apart than a float can say, so a vast range is counted in fours.
  constexpr double greatest = std::numeric_limits<float>::max();
  const bool is_vast = std::abs(step) * static_cast<double>(count) > greatest;
  const float unit = is_vast ? 4 : 1;
  MapBuilder map("arange");
  const Term first = load(map, start / unit, ir::Type::f32);
  // An infinite stride would make the first element NaN.
  const Term stride = first.scalar(std::clamp(step / unit, -greatest, greatest));
  const Term value = first + position(map, ir::Type::f32) * stride;
  Tensor result = empty({count}, dtype, device);
  map.store((is_vast ? value * unit : value).value, result);
  return result;
}

Tensor counted_in_integers(std::int64_t start, std::int64_t step, std::int64_t count, DType dtype,
                           Device device) {
  // The last lies between two int64, so arithmetic that wraps finds it.
  const auto steps = static_cast<std::uint64_t>(std::max<std::int64_t>(count - 1, 0));
  const auto last = static_cast<std::int64_t>(start + step * steps);
  require(integer_holds(dtype, start) && integer_holds(dtype, last),
          "arange: {} cannot hold {} to {}; ask for int64", dtype, start, last);
  MapBuilder map("arange");
  const Term first = load(map, start, ir::type_of(dtype));
  // The step too may wrap, and the sum wraps back.
  const Term stride = first.scalar(dtype == int32 ? static_cast<std::int32_t>(step) : step);
  Tensor result = empty({count}, dtype, device);
  map.store((first + position(map, first.type()) * stride).value, result);
  return result;
}

/// How many steps stay short of `stop`. There is no answer if they lead away, or are too many.
std::optional<std::int64_t> count_steps(const Number& start, const Number& stop,
                                        const Number& step) {
  if (is_real(start) || is_real(stop) || is_real(step)) {
    const double steps = (stop.as<double>() - start.as<double>()) / step.as<double>();
    const bool leads = std::isfinite(step.as<double>()) && steps >= 0;
    if (!leads || !integer_holds(int64, std::ceil(steps))) return std::nullopt;
    return static_cast<std::int64_t>(std::ceil(steps));
  }
  const bool rises = step.as<std::int64_t>() > 0;
  const Number& low = rises ? start : stop;
  const Number& high = rises ? stop : start;
  if (!step.as<bool>() || low.as<std::int64_t>() > high.as<std::int64_t>()) return std::nullopt;
  const std::uint64_t distance = high.as<std::uint64_t>() - low.as<std::uint64_t>();
  const std::uint64_t stride = rises ? step.as<std::uint64_t>() : 0 - step.as<std::uint64_t>();
  const auto count = static_cast<std::int64_t>(distance == 0 ? 0 : (distance - 1) / stride + 1);
  return count >= 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

void ops::require_holds(std::string_view operation, DType dtype, const Number& number) {
  if (!is_integer(dtype) || integer_holds(dtype, number)) return;
  fail("{}: {} cannot hold {}", operation, dtype, to_string(number));
}

Tensor zeros(const Shape& shape, DType dtype, Device device) {
  return full(shape, 0, dtype, device);
}

Tensor ones(const Shape& shape, DType dtype, Device device) {
  return full(shape, 1, dtype, device);
}

Tensor full(const Shape& shape, const Number& value, DType dtype, Device device) {
  ops::require_holds("full", dtype, value);
  Tensor result = empty(shape, dtype, device);
  if (!is_arithmetic(dtype)) return result.copy_(upload_value(value, device));

  MapBuilder map("full");
  map.store(map.load(dtype == bool_ ? value.as<bool>() : value, ir::type_of(dtype)), result);
  return result;
}

Tensor arange(std::int64_t stop, DType dtype, Device device) {
  require(stop >= 0, "arange: stop must not be negative, but is {}", stop);
  return arange(0, stop, 1, dtype, device);
}

Tensor arange(const Number& start, const Number& stop, const Number& step, DType dtype,
              Device device) {
  const std::optional<std::int64_t> count = count_steps(start, stop, step);
  if (!count) {
    fail("arange: steps of {} do not lead from {} to {}", to_string(step), to_string(start),
         to_string(stop));
  }
  require(is_float(dtype) || dtype == int32 || dtype == int64,
          "arange: the dtype must be a float, int32 or int64, but is {}; cast the result", dtype);
  if (is_float(dtype))
    return counted_in_floats(start.as<double>(), step.as<double>(), *count, dtype, device);
  const bool stop_fits = !is_real(stop) || integer_holds(int64, std::trunc(stop.as<double>()));
  if (!integer_holds(int64, start) || !integer_holds(int64, step) || !stop_fits) {
    fail("arange: {} needs whole numbers that it can hold, but got {} to {} in steps of {}", dtype,
         to_string(start), to_string(stop), to_string(step));
  }
  // As in PyTorch, int64 alone drops the fraction of `stop`.
  const Number end = dtype == int64 ? Number(stop.as<std::int64_t>()) : stop;
  return counted_in_integers(start.as<std::int64_t>(), step.as<std::int64_t>(),
                             count_steps(start, end, step).value_or(0), dtype, device);
}

}  // namespace tenslet
