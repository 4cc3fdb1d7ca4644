// Filling tensors, old and new.
#include "ops/filling.hpp"

#include <cmath>
#include <utility>

#include <tenslet/creation.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using ops::MapBuilder;
using ops::Term;

/// Counted from the nearer end, so that both ends are exact.
Term spaced_floats(MapBuilder& map, double start, double end, std::int64_t intervals) {
  const Term at = ops::position(map, ir::Type::f32);
  const Term step = at.scalar((end - start) / static_cast<double>(intervals));
  const Term left = at.scalar(intervals) - at;
  return select(less(at, left), at.scalar(start) + step * at, at.scalar(end) - step * left);
}

Term spaced_integers(MapBuilder& map, double start, double end, std::int64_t intervals) {
  require((std::abs(start) + std::abs(end)) * static_cast<double>(intervals) < 0x1p62,
          "linspace: {} steps from {} to {} overflow int64", intervals + 1, start, end);
  const auto first = static_cast<std::int64_t>(start);
  const Term at = ops::position(map, ir::Type::i64);
  const Term distance = at.scalar(static_cast<std::int64_t>(end) - first);
  return (at.scalar(first * intervals) + distance * at) / at.scalar(intervals);
}

}  // namespace

TensorOrNumber ops::as_element(std::string_view operation, const Tensor& x,
                               const TensorOrNumber& value) {
  const DType dtype = x.dtype();
  if (const Tensor* tensor = value.tensor()) {
    require(tensor->rank() == 0, "{}: the value must be a number or have no axes, but is {}",
            operation, tensor->shape());
    return tensor->to(x.device()).to(dtype);
  }
  const Number& number = *value.number();
  if (dtype == bool_) return number.as<bool>();
  if (!is_integer(dtype)) return value;
  require_holds(operation, dtype, number);
  return dtype == uint64 ? value : number.as<std::int64_t>();
}

Tensor ops::as_scalar(std::string_view operation, const Tensor& x, const TensorOrNumber& value) {
  const TensorOrNumber element = as_element(operation, x, value);
  return element.tensor() ? *element.tensor() : full({}, *element.number(), x.dtype(), x.device());
}

void ops::fill(std::string_view operation, const Tensor& x, const TensorOrNumber& value) {
  if (value.tensor() || !is_arithmetic(x.dtype())) {
    x.copy_(as_scalar(operation, x, value));
    return;
  }
  MapBuilder map(operation);
  const Term element = load(map, as_element(operation, x, value), ir::type_of(x.dtype()));
  autograd::record_write(operation, {}, x, [&] { map.store(element.to(x.dtype()).value, x); });
}

void ops::write_where(std::string_view operation, const Tensor& x, const Tensor& mask,
                      const TensorOrNumber& value) {
  if (autograd::tracks_writes(operation, x) ||
      (value.tensor() && autograd::needs(*value.tensor()))) {
    x.copy_(where(mask, value, x));
    return;
  }
  MapBuilder map(operation);
  const Term old = load(map, x);
  map.store(select(load(map, mask), load(map, value, old.type()).to(x.dtype()), old).value, x);
}

Tensor fill_(const Tensor& x, const TensorOrNumber& value) {
  ops::fill("fill_", x, value);
  return x;
}

Tensor zero_(const Tensor& x) {
  ops::fill("zero_", x, 0);
  return x;
}

Tensor eye(std::int64_t rows, std::optional<std::int64_t> columns, DType dtype, Device device) {
  const Shape shape{rows, columns.value_or(rows)};
  check_shape("eye", shape);
  Tensor result = zeros(shape, dtype, device);
  ops::fill("eye", diagonal(result), 1);
  return result;
}

Tensor linspace(double start, double end, std::int64_t steps, DType dtype, Device device) {
  require(steps >= 0, "linspace: steps must not be negative, but is {}", steps);
  require(is_float(dtype) || dtype == int32 || dtype == int64,
          "linspace: the dtype must be a float, int32 or int64, but is {}; cast the result", dtype);
  if (steps == 1) end = start;
  const std::int64_t intervals = std::max<std::int64_t>(steps - 1, 1);
  Tensor result = empty({steps}, dtype, device);
  MapBuilder map("linspace");
  if (is_float(dtype)) {
    map.store(spaced_floats(map, start, end, intervals).value, result);
  } else {
    for (const double bound : {start, end}) {
      ops::require_holds("linspace", dtype, std::trunc(bound));
      require(
          std::abs(bound) < 0x1p53,
          "linspace: {} may have been rounded, since a bound for int64 is exact only below 2^53 "
          "in magnitude; use arange, or add an offset to the result",
          bound);
    }
    map.store(spaced_integers(map, start, end, intervals).to(dtype).value, result);
  }
  return result;
}

Tensor empty_like(const Tensor& x, const LikeOptions& options) {
  return ops::empty_in_order(x.shape(), ops::memory_order({&x, 1}),
                             options.dtype.value_or(x.dtype()),
                             options.device.value_or(x.device()));
}

Tensor zeros_like(const Tensor& x, const LikeOptions& options) { return full_like(x, 0, options); }

Tensor ones_like(const Tensor& x, const LikeOptions& options) { return full_like(x, 1, options); }

Tensor full_like(const Tensor& x, const TensorOrNumber& value, const LikeOptions& options) {
  const NoGradScope no_grad;
  Tensor result = empty_like(x, options);
  ops::fill("full_like", result, value);
  return result;
}

Tensor rand_like(const Tensor& x, const LikeOptions& options) {
  return rand(x.shape(), options.dtype.value_or(x.dtype()), options.device.value_or(x.device()));
}

Tensor randn_like(const Tensor& x, const LikeOptions& options) {
  return randn(x.shape(), options.dtype.value_or(x.dtype()), options.device.value_or(x.device()));
}

Tensor randint_like(const Tensor& x, std::int64_t low, std::int64_t high,
                    const LikeOptions& options) {
  return randint(low, high, x.shape(), options.dtype.value_or(x.dtype()),
                 options.device.value_or(x.device()));
}

}  // namespace tenslet
