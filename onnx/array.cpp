#include "array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <string_view>

namespace tenslet::onnx {
namespace {

template <class Stored, class Result>
std::vector<Result> decode(const std::string& bytes) {
  std::vector<Stored> stored(bytes.size() / sizeof(Stored));
  if (!stored.empty()) std::memcpy(stored.data(), bytes.data(), bytes.size());
  return {stored.begin(), stored.end()};
}

double from_float16(std::uint32_t bits) {
  const int exponent = static_cast<int>((bits >> 10) & 31);
  const double fraction = bits & 1023;
  double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

}  // namespace

std::int64_t element_count(const Shape& shape) {
  // An empty axis counts as one, so that no part of the product can overflow.
  std::int64_t bound = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > (std::int64_t{1} << 56) / bound) {
      fail<ArgumentError>("no tensor can have the shape {}", to_string(shape));
    }
    bound *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bound;
}

Array Array::of(const Tensor& tensor) {
  Array array{.dtype = tensor.dtype(), .shape = tensor.shape()};
  array.bytes.resize(tensor.numel() * size_of(array.dtype));
  tensor.read(std::as_writable_bytes(std::span(array.bytes)));
  return array;
}

Tensor Array::upload(Device device) const {
  return from_bytes(std::as_bytes(std::span(bytes)), shape, dtype, device);
}

Tensor Array::upload_compact(Device device) const {
  const std::string_view all = bytes;
  const std::size_t width = size_of(dtype);
  if (all.size() <= width || !all.starts_with(all.substr(width))) return upload(device);
  return from_bytes(std::as_bytes(std::span(all).first(width)), {}, dtype, device).expand(shape);
}

Ints Array::ints() const {
  switch (dtype) {
    case int64:
    case uint64:
      return decode<std::int64_t, std::int64_t>(bytes);
    case int32:
      return decode<std::int32_t, std::int64_t>(bytes);
    case uint32:
      return decode<std::uint32_t, std::int64_t>(bytes);
    case int16:
      return decode<std::int16_t, std::int64_t>(bytes);
    case uint16:
      return decode<std::uint16_t, std::int64_t>(bytes);
    case int8:
      return decode<std::int8_t, std::int64_t>(bytes);
    case uint8:
    case bool_:
      return decode<std::uint8_t, std::int64_t>(bytes);
    default:
      fail<ArgumentError>("expected integers, but got {}", to_string(dtype));
  }
}

std::vector<double> Array::reals() const {
  if (dtype == float32) return decode<float, double>(bytes);
  if (dtype == float64) return decode<double, double>(bytes);
  if (!is_float(dtype)) {
    const Ints whole = ints();
    return {whole.begin(), whole.end()};
  }
  std::vector<double> values;
  for (const std::uint32_t bits : decode<std::uint16_t, std::uint32_t>(bytes)) {
    values.push_back(dtype == float16 ? from_float16(bits) : std::bit_cast<float>(bits << 16));
  }
  return values;
}

}  // namespace tenslet::onnx
