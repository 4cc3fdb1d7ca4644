// Casts between any two element types, as `Tensor::to` describes them.
#pragma once

#include "common.cuh"

namespace tenslet {

template <class T>
inline constexpr bool is_real = is_same<T, float> || is_same<T, double>;

/// Rounds to odd: towards zero, with the last bit set if anything was lost. Rounding that to a
/// narrow float gives what rounding `x` to it directly would.
template <class T>
TS_DEVICE float to_odd_float(T x) {
  float truncated;
  if constexpr (is_same<T, double>) {
    truncated = __double2float_rz(x);
  } else if constexpr (is_same<T, u64>) {
    truncated = __ull2float_rz(x);
  } else {
    truncated = __ll2float_rz(x);
  }
  return __uint_as_float(__float_as_uint(truncated) | (static_cast<T>(truncated) != x));
}

template <class Integer, class Real>
TS_DEVICE Integer saturate(Real x) {
  constexpr bool is_signed = static_cast<Integer>(-1) < 1;
  constexpr Integer highest = ~u64{0} >> (64 - 8 * sizeof(Integer) + is_signed);
  constexpr Integer lowest = static_cast<Integer>(~highest);
  if (x != x) return 0;
  if (x <= static_cast<Real>(lowest)) return lowest;
  return x >= static_cast<Real>(highest) ? highest : static_cast<Integer>(x);
}

template <class T>
inline constexpr bool is_narrow = is_half<T> || is_fp8<T>;

template <class To, class From>
TS_DEVICE To cast(From x) {
  if constexpr (is_narrow<From>) {
    return cast<To>(to_float(x));
  } else if constexpr (is_narrow<To> && (is_same<From, float> || sizeof(From) < 4)) {
    return from_float<To>(x);
  } else if constexpr (is_narrow<To>) {
    return from_float<To>(to_odd_float(x));
  } else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>) {
    return saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace tenslet
