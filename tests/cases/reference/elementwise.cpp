#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "cases/reference/ops.hpp"

namespace tenslet::reference {
namespace {

using Arguments = std::array<double, 3>;
using Function = double (*)(const Arguments&);

/// What a float32 function may be off by, beyond the rounding of its result.
struct Accuracy {
  double relative = 0;
  double absolute = 0;
};

constexpr double ulp = 0x1p-23;
constexpr Accuracy quotient{2 * ulp, 0x1p-149};
/// A result below the normal range may be flushed.
constexpr Accuracy library{4 * ulp, 0x1p-126};
/// Near a root, the reduction of the argument decides the error.
constexpr Accuracy periodic{4 * ulp, ulp / 2};

int kind_of(DType dtype) {
  if (dtype == bool_) return 0;
  return is_integer(dtype) ? 1 : 2;
}

DType promote(const Array& a, const Array& b) {
  if (kind_of(a.dtype()) != kind_of(b.dtype())) {
    return kind_of(a.dtype()) > kind_of(b.dtype()) ? a.dtype() : b.dtype();
  }
  if (a.is_number() != b.is_number()) return a.is_number() ? b.dtype() : a.dtype();
  if (a.dtype() == b.dtype()) return a.dtype();
  return is_float(a.dtype()) ? float32 : int64;
}

DType floating(DType dtype) { return is_float(dtype) ? dtype : float32; }

/// How far `function` strays from `centre` at the corners of its arguments' ranges.
double spread(Function function, const Arguments& values, const Arguments& errors, double centre) {
  double most = 0;
  for (int corner = 0; corner < 8; ++corner) {
    Arguments moved = values;
    bool is_repeat = false;
    for (int i = 0; i < 3; ++i) {
      const bool is_high = ((corner >> i) & 1) != 0;
      is_repeat = is_repeat || (is_high && errors[i] == 0);
      moved[i] += is_high ? errors[i] : -errors[i];
    }
    if (!is_repeat) most = std::fmax(most, std::abs(function(moved) - centre));
  }
  return most;
}

Array map(const std::vector<Array>& operands, DType dtype, Function function,
          Accuracy accuracy = {}) {
  Shape shape;
  for (const Array& operand : operands) shape = broadcast(shape, operand.shape());
  std::vector<Reader> readers;
  readers.reserve(operands.size());
  for (const Array& operand : operands) {
    const bool converts = is_float(dtype) && !is_float(operand.dtype());
    readers.emplace_back((converts ? operand.to(float32) : operand).expand(shape));
  }
  Array result(shape, dtype);
  for (Real& out : std::span(result.data(), result.numel())) {
    Arguments values{};
    Arguments errors{};
    for (std::size_t i = 0; i < readers.size(); ++i) {
      const Real element = readers[i].next();
      values[i] = element.value;
      errors[i] = element.error;
    }
    const double value = function(values);
    const double error = errors == Arguments{} ? 0 : spread(function, values, errors, value);
    if (is_float(dtype)) {
      // An inexact argument moves the result to where it may round by a whole roundoff.
      const double relative = accuracy.relative + (error > 0 ? roundoff(float32) : 0);
      out = computed(value, error + relative * (std::abs(value) + error) + accuracy.absolute);
    } else {
      out = {dtype == bool_ ? stored(value, bool_) : wrapped(value, dtype), error};
    }
  }
  return result;
}

Array binary(const Array& a, const Array& b, Function function) {
  return map({a, b}, promote(a, b), function);
}

Array keeping(const Array& x, Function function) { return map({x}, x.dtype(), function); }

Array real(const Array& x, Function function, Accuracy accuracy = library) {
  // A cheaper form may serve a half, if it stays within a quarter of float16's own rounding.
  if (is_half(x.dtype())) accuracy.relative += roundoff(float16) / 4;
  return map({x}, floating(x.dtype()), function, accuracy);
}

double floored_rest(const Arguments& x) {
  const double rest = std::fmod(x[0], x[1]);
  return rest != 0 && (rest < 0) != (x[1] < 0) ? rest + x[1] : rest;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

Array operator+(const Array& a, const Array& b) {
  return binary(a, b, [](auto& x) { return x[0] + x[1]; });
}

Array operator-(const Array& a, const Array& b) {
  return binary(a, b, [](auto& x) { return x[0] - x[1]; });
}

Array operator*(const Array& a, const Array& b) {
  if (promote(a, b) != int32) return binary(a, b, [](auto& x) { return x[0] * x[1]; });
  // The low bits of such a product are past a double's reach.
  return binary(a, b, [](auto& x) {
    const auto product = static_cast<std::int64_t>(x[0]) * static_cast<std::int64_t>(x[1]);
    return static_cast<double>(product & 0xFFFFFFFF);
  });
}

Array operator/(const Array& a, const Array& b) {
  const Function divide = [](auto& x) { return x[0] / x[1]; };
  return map({a, b}, floating(promote(a, b)), divide, quotient);
}

Array operator-(const Array& x) {
  return keeping(x, [](auto& v) { return -v[0]; });
}

Array floor_divide(const Array& a, const Array& b) {
  const Function floored = [](auto& x) {
    if (x[1] == 0) return x[0] / x[1];
    const double rest = std::fmod(x[0], x[1]);
    return std::round((x[0] - rest) / x[1]) - (floored_rest(x) != rest ? 1 : 0);
  };
  if (is_float(promote(a, b))) return map({a, b}, promote(a, b), floored, library);
  return binary(a, b, [](auto& x) { return x[1] == 0 ? 0 : std::floor(x[0] / x[1]); });
}

Array remainder(const Array& a, const Array& b) {
  if (is_float(promote(a, b))) return binary(a, b, floored_rest);
  return binary(a, b, [](auto& x) { return x[1] == 0 ? 0 : floored_rest(x); });
}

Array fmod(const Array& a, const Array& b) {
  if (is_float(promote(a, b))) return binary(a, b, [](auto& x) { return std::fmod(x[0], x[1]); });
  return binary(a, b, [](auto& x) { return x[1] == 0 ? 0 : std::fmod(x[0], x[1]); });
}

Array pow(const Array& a, const Array& b) {
  // Of integers, only powers that a double holds are right.
  if (!is_float(promote(a, b))) {
    return binary(
        a, b, [](auto& x) { return x[1] < 0 && std::abs(x[0]) != 1 ? 0 : std::pow(x[0], x[1]); });
  }
  const Function power = [](auto& x) { return std::pow(x[0], x[1]); };
  return map({a, b}, promote(a, b), power, library);
}

Array maximum(const Array& a, const Array& b) {
  return binary(a, b, [](auto& x) { return std::isnan(x[0]) || x[0] > x[1] ? x[0] : x[1]; });
}

Array minimum(const Array& a, const Array& b) {
  return binary(a, b, [](auto& x) { return std::isnan(x[0]) || x[0] < x[1] ? x[0] : x[1]; });
}

Array clamp(const Array& x, const Array& low, const Array& high) {
  return minimum(maximum(x, low), high);
}

Array operator==(const Array& a, const Array& b) {
  return map({a, b}, bool_, [](auto& x) -> double { return x[0] == x[1]; });
}

Array operator!=(const Array& a, const Array& b) { return logical_not(a == b); }

Array operator<(const Array& a, const Array& b) {
  return map({a, b}, bool_, [](auto& x) -> double { return x[0] < x[1]; });
}

Array operator<=(const Array& a, const Array& b) {
  return map({a, b}, bool_, [](auto& x) -> double { return x[0] <= x[1]; });
}

Array logical_and(const Array& a, const Array& b) {
  return map({a, b}, bool_, [](auto& x) -> double { return x[0] != 0 && x[1] != 0; });
}

Array logical_or(const Array& a, const Array& b) {
  return map({a, b}, bool_, [](auto& x) -> double { return x[0] != 0 || x[1] != 0; });
}

Array logical_not(const Array& x) {
  return map({x}, bool_, [](auto& v) -> double { return v[0] == 0; });
}

Array isnan(const Array& x) {
  return map({x}, bool_, [](auto& v) -> double { return std::isnan(v[0]); });
}

Array isfinite(const Array& x) {
  return map({x}, bool_, [](auto& v) -> double { return std::isfinite(v[0]); });
}

Array where(const Array& condition, const Array& a, const Array& b) {
  return map({condition, a, b}, promote(a, b), [](auto& x) { return x[0] != 0 ? x[1] : x[2]; });
}

Array abs(const Array& x) {
  return keeping(x, [](auto& v) { return std::abs(v[0]); });
}

Array sign(const Array& x) {
  return keeping(x, [](auto& v) -> double { return (v[0] > 0) - (v[0] < 0); });
}

Array floor(const Array& x) {
  return keeping(x, [](auto& v) { return std::floor(v[0]); });
}

Array ceil(const Array& x) {
  return keeping(x, [](auto& v) { return std::ceil(v[0]); });
}

Array trunc(const Array& x) {
  return keeping(x, [](auto& v) { return std::trunc(v[0]); });
}

Array round(const Array& x) {
  return keeping(x, [](auto& v) { return std::nearbyint(v[0]); });
}

Array relu(const Array& x) { return maximum(x, false); }

Array exp(const Array& x) {
  return real(x, [](auto& v) { return std::exp(v[0]); });
}

Array log(const Array& x) {
  return real(x, [](auto& v) { return std::log(v[0]); });
}

Array expm1(const Array& x) {
  return real(x, [](auto& v) { return std::expm1(v[0]); });
}

Array log1p(const Array& x) {
  return real(x, [](auto& v) { return std::log1p(v[0]); });
}

Array atan2(const Array& y, const Array& x) {
  const Function angle = [](auto& v) { return std::atan2(v[0], v[1]); };
  return map({y, x}, floating(promote(y, x)), angle, library);
}

Array sqrt(const Array& x) {
  return real(x, [](auto& v) { return std::sqrt(v[0]); });
}

Array rsqrt(const Array& x) {
  return real(x, [](auto& v) { return 1 / std::sqrt(v[0]); });
}

Array sin(const Array& x) {
  const Function sine = [](auto& v) { return std::sin(v[0]); };
  return real(x, sine, periodic);
}

Array cos(const Array& x) {
  const Function cosine = [](auto& v) { return std::cos(v[0]); };
  return real(x, cosine, periodic);
}

Array tanh(const Array& x) {
  return real(x, [](auto& v) { return std::tanh(v[0]); });
}

Array erf(const Array& x) {
  return real(x, [](auto& v) { return std::erf(v[0]); });
}

Array sigmoid(const Array& x) {
  const Function function = [](auto& v) { return logistic(v[0]); };
  return real(x, function, {6 * ulp, 0x1p-126});
}

Array silu(const Array& x) {
  const Function function = [](auto& v) { return v[0] * logistic(v[0]); };
  // A flushed sigmoid is multiplied by about 100.
  return real(x, function, {7 * ulp, 0x1p-119});
}

Array gelu(const Array& x, Approximate approximate) {
  const Function exact = [](auto& v) { return v[0] / 2 * std::erfc(-v[0] / std::numbers::sqrt2); };
  const Function through_tanh = [](auto& v) {
    const double inner = v[0] + 0.044715 * v[0] * v[0] * v[0];
    return v[0] * logistic(2 * std::sqrt(2 / std::numbers::pi) * inner);
  };
  // One plus erf cancels in the negative tail.
  const Accuracy accuracy{4 * ulp, 4 * ulp};
  return real(x, approximate == Approximate::tanh ? through_tanh : exact, accuracy);
}

}  // namespace tenslet::reference
