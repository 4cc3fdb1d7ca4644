// The functions that printed expressions call. Each `fast_` form serves a value that only becomes
// a half: it keeps a relative error well under a float16's rounding, in a few instructions.
#pragma once

#include "common.cuh"

namespace tenslet::math {

template <class T>
concept Integer = is_same<T, i32> || is_same<T, i64>;

template <Integer T>
using Unsigned = typename TypeList<u32, u64>::template At<is_same<T, i64>>;

// Signed overflow is undefined in C++, and wraps in an expression.
// clang-format off
template <Integer T> TS_DEVICE T negate(T x) { return Unsigned<T>{0} - x; }
template <Integer T> TS_DEVICE T abs(T x) { return x < 0 ? negate(x) : x; }
template <Integer T> TS_DEVICE T add(T a, T b) { return static_cast<Unsigned<T>>(a) + b; }
template <Integer T> TS_DEVICE T subtract(T a, T b) { return static_cast<Unsigned<T>>(a) - b; }
template <Integer T> TS_DEVICE T multiply(T a, T b) { return static_cast<Unsigned<T>>(a) * b; }
template <Integer T> TS_DEVICE T maximum(T a, T b) { return a > b ? a : b; }
template <Integer T> TS_DEVICE T minimum(T a, T b) { return a < b ? a : b; }
// clang-format on

template <Integer T>
TS_DEVICE T divide(T a, T b) {
  if (b == 0) return 0;
  return b == -1 ? negate(a) : a / b;
}

template <Integer T>
TS_DEVICE T fmod(T a, T b) {
  return b == 0 || b == -1 ? 0 : a % b;
}

template <Integer T>
TS_DEVICE T power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  T result = 1;
  for (Unsigned<T> bits = exponent; bits != 0; bits /= 2) {
    if (bits % 2 != 0) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

template <Integer T>
TS_DEVICE T shift_left(T x, T count) {
  return static_cast<Unsigned<T>>(count) < 8 * sizeof(T) ? static_cast<Unsigned<T>>(x) << count : 0;
}

template <Integer T>
TS_DEVICE T shift_right(T x, T count) {
  constexpr T most = 8 * sizeof(T) - 1;
  return x >> (count < 0 || count > most ? most : count);
}

TS_DEVICE i64 join(u32 low, u32 high) { return u64{high} << 32 | low; }

/// The instruction saturates, but it would make the least i64 of NaN.
TS_DEVICE i64 to_i64(float x) { return x != x ? 0 : __float2ll_rz(x); }

TS_DEVICE float negate(float x) { return -x; }
TS_DEVICE float abs(float x) { return fabsf(x); }
TS_DEVICE float add(float a, float b) { return a + b; }
TS_DEVICE float subtract(float a, float b) { return a - b; }
TS_DEVICE float multiply(float a, float b) { return a * b; }

/// NaN wins.
TS_DEVICE float maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a >= b ? a : b;
#endif
}

/// NaN wins.
TS_DEVICE float minimum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a <= b ? a : b;
#endif
}

/// The nearest `T`.
template <class T>
TS_DEVICE float round_to(float x) {
  // The paired conversion runs at full rate, and the single one at a quarter of it.
  if constexpr (is_same<T, bf16>) {
    return __uint_as_float(pack_pair<bf16>(0.0F, x));
  } else {
    return to_float(from_float<T>(x));
  }
}

/// 1 / x to 1 ulp, with subnormal results flushed to zero.
TS_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// To 2 ulp over the whole range, and without the exact quotient's branch.
TS_DEVICE float fast_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

TS_DEVICE float fast_exp(float x) { return fast_exp2(x * log2_e); }

TS_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
TS_DEVICE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(x * -log2_e)); }

/// Through erfc, since 1 + erf cancels in the negative tail.
TS_DEVICE float gelu_erf(float x) { return 0.5F * x * erfcf(x * -0.70710678F); }

/// The normal distribution's tail Q(a), for a in [0, 13]. The polynomial is a minimax fit of log2
/// Q.
TS_DEVICE float fast_normal_tail(float a) {
  float power = fmaf(-0.0003205184F, a, 0.005827406F);
  power = fmaf(power, a, -0.048237905F);
  power = fmaf(power, a, -0.46411943F);
  power = fmaf(power, a, -1.1491772F);
  return fast_exp2(fmaf(power, a, -1.0001204F));
}

/// max(x, 0) - |x| Q(|x|). The result's relative error is under 9e-5, a sixth of a float16's last
/// place, down to x = -4. Further out, where float16 is subnormal, the absolute error is under
/// 1e-8.
TS_DEVICE float fast_gelu_erf(float x) {
  // At the limit the tail has underflowed to zero, which infinity must not multiply.
  const float a = fminf(fabsf(x), 13.0F);
  return fmaf(-a, fast_normal_tail(a), maximum(x, -0.0F));
}

// A GELU's slopes at x and -x add up to 1. They cross zero, so their errors are absolute. The
// cheap ones spell what they have in common with their GELU just as it does, so that an epilogue
// with both computes that once.

inline constexpr float normal_peak = 0.3989422804014327F;

TS_DEVICE float gelu_erf_slope(float x) {
  const float a = minimum(fabsf(x), 15.0F);
  const float below = 0.5F * erfcf(a * 0.70710678F) - a * normal_peak * expf(-0.5F * a * a);
  return x < 0 ? below : 1 - below;
}

TS_DEVICE float fast_gelu_erf_slope(float x) {
  const float a = fminf(fabsf(x), 13.0F);
  const float bell = fast_exp2(x * x * (-0.5F * log2_e));
  const float below = fmaf(a * -normal_peak, bell, fast_normal_tail(a));
  return x < 0 ? below : 1 - below;
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. Here 2u = x (linear + cubic x^2).
inline constexpr float gelu_linear = 1.5957691216057308F;
inline constexpr float gelu_cubic = 0.07135481627260025F;

TS_DEVICE float gelu_tanh(float x) {
  return x / (1 + expf(-x * fmaf(x * x, gelu_cubic, gelu_linear)));
}

TS_DEVICE float fast_gelu_gate(float x) {
  const float power = x * fmaf(x * x, gelu_cubic * -log2_e, gelu_linear * -log2_e);
  return fast_reciprocal(1 + fast_exp2(power));
}

TS_DEVICE float fast_gelu_tanh(float x) { return x * fast_gelu_gate(x); }

TS_DEVICE float gelu_tanh_slope(float x) {
  const float a = minimum(fabsf(x), 11.0F);
  const float small = expf(-a * fmaf(a * a, gelu_cubic, gelu_linear));
  const float gate = 1 / (1 + small);
  const float below = small * gate * fmaf(-a * fmaf(a * a, 3 * gelu_cubic, gelu_linear), gate, 1);
  return x < 0 ? below : 1 - below;
}

TS_DEVICE float fast_gelu_tanh_slope(float x) {
  const float gate = fast_gelu_gate(x);
  // Far out, the gate's slope is zero, which infinity must not multiply.
  const float rate = x * fmaf(x * x, 3 * gelu_cubic, gelu_linear);
  return fmaf(fminf(fmaxf(rate, -1e3F), 1e3F), fmaf(-gate, gate, gate), gate);
}

/// Philox4x32-10. Calls that differ only in `word` share their ten rounds once inlined.
template <int word>
TS_DEVICE u32 random_bits(i32 seed_low, i32 seed_high, i32 stream, i64 position) {
  u32 key_low = seed_low;
  u32 key_high = seed_high;
  u32 counter[4] = {static_cast<u32>(position), static_cast<u32>(position >> 32),
                    static_cast<u32>(stream), 0};
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const u64 first = u64{0xd2511f53} * counter[0];
    const u64 second = u64{0xcd9e8d57} * counter[2];
    counter[0] = static_cast<u32>(second >> 32) ^ counter[1] ^ key_low;
    counter[1] = static_cast<u32>(second);
    counter[2] = static_cast<u32>(first >> 32) ^ counter[3] ^ key_high;
    counter[3] = static_cast<u32>(first);
    key_low += 0x9e3779b9;
    key_high += 0xbb67ae85;
  }
  return counter[word];
}

/// `ir::Op::random`.
template <int word>
TS_DEVICE float random(u32 key_low, u32 key_high, u32 stream, u64 position) {
  return static_cast<float>(random_bits<word>(key_low, key_high, stream, position) >> 8) * 0x1p-24F;
}

}  // namespace tenslet::math
