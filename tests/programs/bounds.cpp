#include "programs/bounds.hpp"

#include <cmath>
#include <span>

namespace tenslet::programs {

Array transformed(const Array& x, const std::function<Real(Real)>& change) {
  Array result(x.shape(), x.dtype());
  reference::Reader reader(x);
  for (Real& element : std::span(result.data(), result.numel())) element = change(reader.next());
  return result;
}

Real peak_of(const Array& x) {
  Real peak;
  reference::Reader reader(x);
  for (std::int64_t left = x.numel(); left > 0; --left) {
    const auto [value, error] = reader.next();
    if (std::isnan(value) || std::isnan(error)) return {cases::not_a_number, cases::not_a_number};
    peak = {std::max(peak.value, std::abs(value)), std::max(peak.error, error)};
  }
  return peak;
}

Array unrounded(const Array& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Array result(x.shape(), dtype);
  reference::Reader reader(x);
  for (Real& element : std::span(result.data(), result.numel())) element = reader.next();
  return result;
}

Array widened(const Array& x, double relative, double absolute) {
  return transformed(x, [=](Real element) {
    const auto [value, error] = element;
    return Real{value, error + relative * (std::abs(value) + error) + absolute};
  });
}

Array rounded(const Array& x, DType dtype) {
  return widened(x, reference::roundoff(dtype), dtype == float16 ? 0x1p-25 : 0);
}

const Array& away_from_zero(const Array& x) {
  reference::Reader reader(x);
  for (std::int64_t left = x.numel(); left > 0; --left) {
    const auto [value, error] = reader.next();
    if (std::abs(value) <= 8 * error) throw Unbounded();
  }
  return x;
}

Array lowest(const Array& x) {
  return transformed(x.to(float32), [](Real at) { return Real{at.value - at.error}; });
}

Array highest(const Array& x) {
  return transformed(x.to(float32), [](Real at) { return Real{at.value + at.error}; });
}

Array contenders(const Array& x, const Axes& axes) {
  const Array contends = highest(x) >= max(lowest(x), axes, true);
  const Array is_inexact = max(contends * (lowest(x) < highest(x)), axes, true);
  const Array is_open = contends * is_inexact * (sum(contends, axes, true) > 1);
  Array result = contends.to(float32);
  reference::Reader reader(is_open);
  for (Real& element : std::span(result.data(), result.numel())) {
    element.error = reader.next().value;
  }
  return result;
}

}  // namespace tenslet::programs
