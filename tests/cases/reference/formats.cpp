#include "cases/reference/formats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace tenslet::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

int exponent_of(double value) {
  return static_cast<int>((std::bit_cast<std::uint64_t>(value) >> 52) & 0x7FF) - 1023;
}

double nearest(double value, int fraction_bits, int least_exponent, double limit) {
  if (std::isnan(value)) return value;
  if (std::abs(value) > 2 * limit) return std::copysign(infinity, value);
  // Doubles near `shift` are as far apart as the format's values near `value`, so the sum rounds.
  const int exponent = std::max(exponent_of(value), least_exponent);
  const double shift = power_of_two(exponent - fraction_bits + 52);
  const double magnitude = (std::abs(value) + shift) - shift;
  if (magnitude > limit) return std::copysign(infinity, value);
  return std::copysign(magnitude, value);
}

std::uint16_t float16_bits(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return 0x7E00;
  if (std::isinf(value)) return sign | 0x7C00;
  const int exponent = std::max(exponent_of(value), -14);
  // A normal number's leading one carries into the exponent's field.
  const int steps = static_cast<int>(std::abs(value) * power_of_two(10 - exponent));
  return sign | (((exponent + 14) << 10) + steps);
}

double float16_value(std::uint16_t bits) {
  const double sign = 1 - 2 * (bits >> 15);
  const int field = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  if (field == 31) return fraction == 0 ? sign * infinity : std::nan("");
  if (field == 0) return sign * fraction * 0x1p-24;
  return sign * (1024 + fraction) * power_of_two(field - 25);
}

std::uint8_t e4m3_bits(double value) {
  if (std::isnan(value)) return 0x7F;
  const int exponent = std::max(exponent_of(value), -6);
  const int steps = static_cast<int>(std::abs(value) * power_of_two(3 - exponent));
  return (std::signbit(value) ? 0x80 : 0) | (((exponent + 6) << 3) + steps);
}

/// E4M3 has no infinity, and one NaN of each sign.
double e4m3_value(std::uint8_t bits) {
  const double sign = 1 - 2 * (bits >> 7);
  const int field = (bits >> 3) & 15;
  const int fraction = bits & 7;
  if (field == 15 && fraction == 7) return std::nan("");
  if (field == 0) return sign * fraction * 0x1p-9;
  return sign * (8 + fraction) * power_of_two(field - 10);
}

bool is_signed(DType dtype) {
  return dtype == int8 || dtype == int16 || dtype == int32 || dtype == int64;
}

int width_of(DType dtype) { return 8 * static_cast<int>(size_of(dtype)); }

std::uint64_t twos_complement(double value) {
  if (value < 0) return static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
  return static_cast<std::uint64_t>(value);
}

double integer_value(std::uint64_t bits, DType dtype) {
  const int spare = 64 - width_of(dtype);
  const std::uint64_t high = bits << spare;
  if (is_signed(dtype)) return static_cast<double>(static_cast<std::int64_t>(high) >> spare);
  return static_cast<double>(high >> spare);
}

template <class T>
void put(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof(T));
}

template <class T>
T get(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

}  // namespace

double greatest(DType dtype) {
  if (is_fp8(dtype)) return dtype == float8_e4m3 ? 448 : 57344;
  if (dtype == float16) return 65504;
  return dtype == bfloat16 ? 0x1.FEp127 : 0x1.FFFFFEp127;
}

double stored(double value, DType dtype) {
  switch (dtype) {
    case float64:
      return value;
    case float32:
      return nearest(value, 23, -126, greatest(float32));
    case float16:
      return nearest(value, 10, -14, greatest(float16));
    case bfloat16:
      return nearest(value, 7, -126, greatest(bfloat16));
    case bool_:
      return value != 0 ? 1 : 0;
    case float8_e4m3:
      return nearest(std::clamp(value, -448.0, 448.0), 3, -6, greatest(dtype));
    case float8_e5m2:
      return nearest(std::clamp(value, -57344.0, 57344.0), 2, -14, greatest(dtype));
    default:
      if (std::isnan(value)) return 0;
      const double end = power_of_two(width_of(dtype) - (is_signed(dtype) ? 1 : 0));
      // Adding zero turns -0 into 0.
      return std::clamp(std::trunc(value), is_signed(dtype) ? -end : 0, end - 1) + 0.0;
  }
}

double wrapped(double value, DType dtype) { return integer_value(twos_complement(value), dtype); }

void encode(double value, DType dtype, std::byte* to) {
  switch (dtype) {
    case float64:
      return put(value, to);
    case float32:
      return put(static_cast<float>(value), to);
    case float16:
      return put(float16_bits(value), to);
    case bfloat16:
      return put<std::uint16_t>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16, to);
    case float8_e4m3:
      return put(e4m3_bits(value), to);
    case float8_e5m2:
      return put<std::uint8_t>(float16_bits(value) >> 8, to);
    default:
      static_assert(std::endian::native == std::endian::little);
      const std::uint64_t bits = twos_complement(value);
      std::memcpy(to, &bits, size_of(dtype));
  }
}

double decode(const std::byte* from, DType dtype) {
  switch (dtype) {
    case float64:
      return get<double>(from);
    case float32:
      return get<float>(from);
    case float16:
      return float16_value(get<std::uint16_t>(from));
    case bfloat16:
      return std::bit_cast<float>(std::uint32_t{get<std::uint16_t>(from)} << 16);
    case float8_e4m3:
      return e4m3_value(get<std::uint8_t>(from));
    case float8_e5m2:
      return float16_value(get<std::uint8_t>(from) << 8);
    default:
      std::uint64_t bits = 0;
      std::memcpy(&bits, from, size_of(dtype));
      return integer_value(bits, dtype);
  }
}

}  // namespace tenslet::reference
