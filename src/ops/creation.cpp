#include <algorithm>
#include <cmath>
#include <limits>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "ops/map_builder.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Value;

bool is_signed_integer(DType dtype) {
  return dtype == int8 || dtype == int16 || dtype == int32 || dtype == int64;
}

bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || dtype == uint8 || dtype == uint16 || dtype == uint32 ||
         dtype == uint64;
}

bool integer_holds(DType dtype, double value) {
  const bool is_signed = is_signed_integer(dtype);
  const double limit = std::ldexp(1.0, static_cast<int>(8 * size_of(dtype)) - (is_signed ? 1 : 0));
  return value == std::trunc(value) && value >= (is_signed ? -limit : 0) && value < limit;
}

/// A kernel's scalars have 32 bits, so the value for a storage dtype is uploaded. It is the same
/// in every replay, so a trace only needs to hold on to it.
Tensor upload_value(double value, Device device) {
  const EagerScope eager;
  return tensor(std::vector{value}, Shape{}, device);
}

/// start, start + step, and so on, for `count` elements.
Tensor sequence(double start, double step, std::int64_t count, DType dtype, Device device) {
  require(is_float(dtype) || dtype == int32 || dtype == int64,
          "arange: the dtype must be a float, int32 or int64, but is {}; cast the result", dtype);
  ops::MapBuilder map("arange");
  Value first = 0;
  Value stride = 0;
  // Two floats can lie further apart than a float can say, so a vast range is counted in fours.
  constexpr double greatest = std::numeric_limits<float>::max();
  const bool is_vast = is_float(dtype) && std::abs(step) * static_cast<double>(count) > greatest;
  const float unit = is_vast ? 4 : 1;
  if (is_float(dtype)) {
    first = map.scalar(static_cast<float>(start / unit));
    // An infinite stride would make the first element NaN.
    stride = map.scalar(static_cast<float>(std::clamp(step / unit, -greatest, greatest)));
  } else {
    const double last = start + step * static_cast<double>(std::max<std::int64_t>(count - 1, 0));
    require(integer_holds(int32, start) && integer_holds(int64, step) && integer_holds(int32, last),
            "arange: {} needs whole numbers that fit in int32, but got {} to {} in steps of {}",
            dtype, start, last, step);
    first = map.scalar(static_cast<std::int32_t>(start));
    // The step may wrap, and the arithmetic wraps back.
    stride = map.scalar(static_cast<std::int32_t>(static_cast<std::int64_t>(step)));
  }
  const Tensor result = empty({count}, is_float(dtype) ? dtype : int32, device);
  const Value offset = map.apply(Op::multiply, map.index(ir::type_of(dtype)), stride);
  const Value value = map.apply(Op::add, first, offset);
  map.store(is_vast ? map.apply(Op::multiply, value, map.constant(unit)) : value, result);
  return result.to(dtype);
}

}  // namespace

Tensor zeros(const Shape& shape, DType dtype, Device device) {
  return full(shape, 0, dtype, device);
}

Tensor ones(const Shape& shape, DType dtype, Device device) {
  return full(shape, 1, dtype, device);
}

Tensor full(const Shape& shape, double value, DType dtype, Device device) {
  require(!is_integer(dtype) || integer_holds(dtype, value), "full: {} cannot hold {}", dtype,
          value);
  Tensor result = empty(shape, dtype, device);
  if (!is_arithmetic(dtype)) return result.copy_(upload_value(value, device));

  ops::MapBuilder map("full");
  if (is_float(dtype)) {
    map.store(map.scalar(static_cast<float>(value)), result);
  } else {
    map.store(map.scalar(static_cast<std::int32_t>(dtype == bool_ ? value != 0 : value)), result);
  }
  return result;
}

Tensor arange(std::int64_t stop, DType dtype, Device device) {
  require(stop >= 0, "arange: stop must not be negative, but is {}", stop);
  return sequence(0, 1, stop, dtype, device);
}

Tensor arange(double start, double stop, double step, DType dtype, Device device) {
  const double steps = (stop - start) / step;
  require(std::isfinite(step) && steps >= 0 && integer_holds(int64, std::ceil(steps)),
          "arange: steps of {} do not lead from {} to {}", step, start, stop);
  return sequence(start, step, static_cast<std::int64_t>(std::ceil(steps)), dtype, device);
}

}  // namespace tenslet
