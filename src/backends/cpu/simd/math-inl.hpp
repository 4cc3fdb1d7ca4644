// Functions of f32 lanes, right to a few ulp over the whole range, with subnormals, infinities and
// NaN. Polynomials are minimax fits, and list their constant term first.
#if defined(TENSLET_CPU_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_MATH_INL
#undef TENSLET_CPU_MATH_INL
#else
#define TENSLET_CPU_MATH_INL
#endif

#include <cmath>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

template <class Vector, class... Rest>
HWY_INLINE Vector polynomial(Vector x, hn::TFromV<Vector> first, Rest... rest) {
  const Vector constant = hn::Set(hn::DFromV<Vector>(), first);
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, constant);
  }
}

/// Unlike Min and Max, these two keep a NaN in x on every target.
HWY_INLINE Floats at_most(Floats x, float limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(splat(limit), x);
#else
  return hn::IfThenElse(x > splat(limit), splat(limit), x);
#endif
}

HWY_INLINE Floats at_least(Floats x, float limit) {
  return hn::IfThenElse(x < splat(limit), splat(limit), x);
}

/// a * b - product exactly, where `product` is a * b rounded.
HWY_INLINE Floats product_error(Floats a, Floats b, Floats product) {
#if HWY_NATIVE_FMA
  return hn::MulSub(a, b, product);
#else
  const Floats top_bits = hn::BitCast(f32, hn::Set(u32, 0xFFFFF000));
  const Floats a_high = hn::And(a, top_bits);
  const Floats b_high = hn::And(b, top_bits);
  const Floats a_low = a - a_high;
  const Floats b_low = b - b_high;
  return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
#endif
}

/// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
constexpr float ln2_high = 0.693359375F;
constexpr float ln2_low = -2.12194440e-4F;

/// e^x as fraction * 2^exponent, for |x| < 170, so that it can be scaled before it underflows.
struct Exponential {
  Floats fraction;
  /// Plus 127, as a float's bits hold it.
  Integers biased_exponent;

  /// `x_low` is what rounding took from x.
  static HWY_INLINE Exponential of(Floats x, Floats x_low = splat(0)) {
    // Adding this rounds to an integer, and leaves it, biased, in the low bits.
    const Floats shifter = splat(0x1.8p23F + 127);
    const Floats shifted = hn::MulAdd(x, splat(1.44269504F), shifter);
    const Floats n = shifted - shifter;
    const Floats r = hn::NegMulAdd(n, splat(ln2_high), x) + hn::NegMulAdd(n, splat(ln2_low), x_low);
    return {polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.16666521F, 0.041668266F, 0.008368676F,
                       0.0013820743F),
            hn::BitCast(i32, shifted) - hn::BitCast(i32, splat(0x1.8p23F))};
  }

  static HWY_INLINE Floats power_of_two(Integers biased) {
    return hn::BitCast(f32, hn::ShiftLeft<23>(biased));
  }

  /// For a result that is a normal number.
  HWY_INLINE Floats normal_value() const { return fraction * power_of_two(biased_exponent); }

  /// Scales in two steps, since 2^exponent alone may not be a float.
  HWY_INLINE Floats times(Floats factor) const {
    const Integers both = biased_exponent + hn::Set(i32, 127);
    const Integers half = hn::ShiftRight<1>(both);
    return fraction * factor * power_of_two(half) * power_of_two(both - half);
  }
};

HWY_INLINE Floats exp(Floats x) {
  return Exponential::of(at_least(at_most(x, 89), -105)).times(splat(1));
}

/// For x <= 0, as softmax has. What would be subnormal is zero: it is nothing beside the row's
/// largest weight, which is 1, and multiplying by it would be slow.
HWY_INLINE Floats exp_of_negative(Floats x) {
  return hn::IfThenZeroElse(x < splat(-87.3F), Exponential::of(x).normal_value());
}

/// 2^x for x <= 0, within 2^-18 of it, which is enough for what is rounded to bfloat16. What would
/// be subnormal is zero.
HWY_INLINE Floats fast_exp2(Floats x) {
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = x + shifter;
  const Floats fraction = polynomial(x - (shifted - shifter), 0.9999993F, 0.6931218F, 0.24024744F,
                                     0.055917915F, 0.009570119F);
  return hn::IfThenZeroElse(x < splat(-125.5F),
                            fraction * Exponential::power_of_two(hn::BitCast(i32, shifted)));
}

HWY_INLINE Floats log(Floats x) {
  const auto subnormal = x < splat(std::numeric_limits<float>::min());
  const Integers bits = hn::BitCast(i32, hn::IfThenElse(subnormal, x * splat(0x1p23F), x));
  // x = (1 + f) * 2^exponent, with 1 + f in [sqrt(1/2), sqrt(2)).
  const Integers exponent = hn::ShiftRight<23>(bits - hn::BitCast(i32, splat(0.70710678F)));
  const Floats f = hn::BitCast(f32, bits - hn::ShiftLeft<23>(exponent)) - splat(1);
  const Floats n = hn::ConvertTo(f32, exponent) - hn::IfThenElseZero(subnormal, splat(23));
  const Floats rest = polynomial(f, -0.5F, 0.3333333F, -0.25000823F, 0.2000125F, -0.16623317F,
                                 0.14201263F, -0.13160148F, 0.12764892F, -0.07638549F);
  const Floats small_part = hn::MulAdd(f * f, rest, n * splat(ln2_low)) + f;
  Floats y = hn::MulAdd(n, splat(ln2_high), small_part);
  y = hn::IfThenElse(x < splat(infinity), y, x);
  y = hn::IfThenElse(x < splat(0), splat(std::numeric_limits<float>::quiet_NaN()), y);
  return hn::IfThenElse(x == splat(0), splat(-infinity), y);
}

/// Near zero, where e^x - 1 would cancel, it is the Taylor series.
HWY_INLINE Floats expm1(Floats x) {
  const Floats series = polynomial(x, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720,
                                   1.0F / 5040, 1.0F / 40320, 1.0F / 362880);
  return hn::IfThenElse(hn::Abs(x) < splat(0.7F), x * series, exp(x) - splat(1));
}

/// The logarithm of the rounded 1 + x, plus its slope times what that rounding took.
HWY_INLINE Floats log1p(Floats x) {
  const Floats sum = x + splat(1);
  const auto is_ordinary = hn::And(sum > splat(0), sum < splat(infinity));
  const Floats correction = hn::IfThenElseZero(is_ordinary, (x - (sum - splat(1))) / sum);
  return hn::IfThenElse(sum == splat(1), x, log(sum) + correction);
}

HWY_INLINE Floats atan2(Floats y, Floats x) {
  const Floats low = hn::Min(hn::Abs(x), hn::Abs(y));
  const Floats high = hn::Max(hn::Abs(x), hn::Abs(y));
  // Two zeros lie on an axis, and two infinities on a diagonal.
  const Floats t =
      hn::IfThenZeroElse(low == splat(0), hn::IfThenElse(low == high, splat(1), low / high));
  const Floats z = t * t;
  const Floats rest = polynomial(z, -0.33333153F, 0.19993773F, -0.14211054F, 0.10666002F,
                                 -0.075522095F, 0.0432118F, -0.016367886F, 0.002920681F);
  Floats angle = hn::MulAdd(t * z, rest, t);
  angle = hn::IfThenElse(hn::Abs(y) > hn::Abs(x), splat(1.57079633F) - angle, angle);
  const auto is_left = hn::RebindMask(f32, hn::BitCast(i32, x) < hn::Zero(i32));
  angle = hn::IfThenElse(is_left, splat(3.14159265F) - angle, angle);
  return hn::IfThenElse(hn::Or(hn::IsNaN(x), hn::IsNaN(y)), x + y, hn::CopySignToAbs(angle, y));
}

/// Past this, the products in `sine` are no longer exact.
constexpr float largest_angle = 1e6F;

/// sin(x), or cos(x), to the precision of a float. In doubles, x - n * pi does not cancel.
template <bool Cosine>
HWY_INLINE Doubles sine(Doubles x) {
  const Doubles offset = hn::Set(f64, Cosine ? 0.5 : 0.0);
  const Doubles shifter = hn::Set(f64, 0x1.8p52);
  const Doubles shifted = hn::MulAdd(x, hn::Set(f64, 0.3183098861837907), offset) + shifter;
  const Doubles n = shifted - shifter - offset;
  Doubles r = hn::NegMulAdd(n, hn::Set(f64, 3.1415926534682512), x);
  r = hn::NegMulAdd(n, hn::Set(f64, 1.2154201013012384e-10), r);
  const Doubles y = r * polynomial(r * r, 1.0, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880,
                                   -1.0 / 39916800, 1.0 / 6227020800);
  const hn::RebindToUnsigned<decltype(f64)> u64;
  return hn::Xor(y, hn::BitCast(f64, hn::ShiftLeft<63>(hn::BitCast(u64, shifted))));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats a = at_most(hn::Abs(x), 10);
  const Floats square = a * a;
  const Floats rest =
      polynomial(square, -0.33333284F, 0.13331486F, -0.053743172F, 0.020649709F, -0.005716203F);
  const Floats small = hn::MulAdd(a * square, rest, a);
  const Floats large = splat(1) - splat(2) / (Exponential::of(a + a).normal_value() + splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(a < splat(0.625F), small, large), x);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = Exponential::of(hn::Neg(at_most(hn::Abs(x), 105))).times(splat(1));
  return hn::IfThenElse(x < splat(0), e, splat(1)) / (e + splat(1));
}

/// a * P(Z > a) for a standard normal Z and a in [0, 15]. It is e^(-a^2 / 2) times a smooth
/// function, so it keeps its relative accuracy where 1 - erf would cancel.
HWY_INLINE Floats weighted_normal_tail(Floats a) {
  const Floats u = a / (a + splat(3));
  const Floats smooth =
      polynomial(u, 1.5F, -2.0904763F, 1.068857F, 0.2098182F, -0.279835F, -0.037951093F,
                 -0.15068674F, 0.3230633F, -0.17021763F, 0.026334554F);
  const Floats half = a * splat(-0.5F);
  const Floats power = half * a;
  return Exponential::of(power, product_error(half, a, power)).times(u * smooth);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats a = at_most(hn::Abs(x), 4);
  const Floats rest = polynomial(a * a, 0.12837917F, -0.3761263F, 0.11283618F, -0.026855126F,
                                 0.005190734F, -0.00080307614F, 7.920368e-05F);
  const Floats z = a * splat(1.41421356F);
  const Floats large = hn::NegMulAdd(splat(2), weighted_normal_tail(z) / z, splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(a < splat(1), hn::MulAdd(a, rest, a), large), x);
}

/// Both GELUs are max(x, 0) less a tail that depends on |x| alone.
HWY_INLINE Floats less_tail(Floats x, Floats tail) {
  return hn::CopySign(hn::IfThenZeroElse(x < splat(0), x) - tail, x);
}

HWY_INLINE Floats gelu_erf(Floats x) {
  return less_tail(x, weighted_normal_tail(at_most(hn::Abs(x), 15)));
}

/// Writes the GELU of `input(at)` for each vector up to `count`: within 1e-4 of the result, or
/// below -4 within 1e-8. The polynomial is log2 of P(Z > a), as in CUDA's kernels. As one loop it
/// would be too long a chain for the processor to overlap, which measured 1.5 times as slow.
template <class Input>
HWY_INLINE void fast_gelu_erf(const Input& input, std::int64_t count, float* to) {
  constexpr std::int64_t run = 32 * lanes;
  HWY_ALIGN float powers[run];
  for (std::int64_t first = 0; first < count; first += run) {
    const std::int64_t end = std::min(count, first + run);
    for (std::int64_t at = first; at < end; at += lanes) {
      const Floats x = input(at);
      write(x, to + at);
      write(polynomial(at_most(hn::Abs(x), 13), -1.0001204F, -1.1491772F, -0.46411943F,
                       -0.048237905F, 0.005827406F, -0.0003205184F),
            powers + at - first);
    }
    for (std::int64_t at = first; at < end; at += lanes) {
      const Floats x = read(f32, to + at);
      const Floats tail = fast_exp2(read(f32, powers + at - first));
      write(hn::NegMulAdd(at_most(hn::Abs(x), 13), tail, hn::Max(splat(-0.0F), x)), to + at);
    }
  }
}

/// The tail is a / (1 + e^z), with z = a * (linear + cubic * a^2). The exponential magnifies an
/// error in z up to a hundred times, so z is carried as a sum of two floats.
HWY_INLINE Floats gelu_tanh(Floats x) {
  const Floats linear = splat(1.5957692F);
  const Floats linear_low = splat(-4.534068e-08F);
  const Floats cubic = splat(0.071354814F);
  const Floats cubic_low = splat(2.3988325e-09F);

  const Floats a = at_most(hn::Abs(x), 11);
  const Floats square = a * a;
  const Floats term = cubic * square;
  const Floats slope = linear + term;
  const Floats z = a * slope;
  Floats slope_low = hn::Max(linear, term) - slope + hn::Min(linear, term);
  slope_low = slope_low + product_error(cubic, square, term);
  slope_low = hn::MulAdd(cubic, product_error(a, a, square), slope_low);
  slope_low = slope_low + hn::MulAdd(cubic_low, square, linear_low);
  const Floats z_low = hn::MulAdd(a, slope_low, product_error(a, slope, z));

  const Exponential e = Exponential::of(hn::Neg(z), hn::Neg(z_low));
  return less_tail(x, e.times(a / (e.times(splat(1)) + splat(1))));
}

/// A GELU's slopes at x and -x add up to 1. `below` is the slope at -|x|.
HWY_INLINE Floats mirrored(Floats x, Floats below) {
  return hn::IfThenElse(x < splat(0), below, splat(1) - below);
}

HWY_INLINE Floats gelu_erf_slope(Floats x) {
  // Kept from zero, so that it can divide.
  const Floats a = at_most(hn::Abs(x), 15) + splat(1e-20F);
  const Floats density = Exponential::of(a * a * splat(-0.5F)).times(splat(0.39894228F));
  return mirrored(x, hn::NegMulAdd(a, density, weighted_normal_tail(a) / a));
}

HWY_INLINE Floats gelu_tanh_slope(Floats x) {
  const Floats a = at_most(hn::Abs(x), 11);
  const Floats z = a * polynomial(a * a, 1.5957692F, 0.071354814F);
  const Floats growth = a * polynomial(a * a, 1.5957692F, 0.21406445F);
  const Floats small = Exponential::of(hn::Neg(z)).times(splat(1));
  const Floats gate = splat(1) / (small + splat(1));
  return mirrored(x, small * gate * hn::NegMulAdd(growth, gate, splat(1)));
}

/// To nearest even. Highway's scalar Round adds a half, which is wrong just below one half.
HWY_INLINE Floats round(Floats x) {
  const Floats a = hn::Abs(x);
  const Floats whole = splat(0x1p23F);
  return hn::CopySignToAbs(hn::IfThenElse(a < whole, a + whole - whole, a), x);
}

/// NaN wins.
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b);
}

HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b);
}

HWY_INLINE Integers maximum(Integers a, Integers b) { return hn::Max(a, b); }
HWY_INLINE Integers minimum(Integers a, Integers b) { return hn::Min(a, b); }

/// Truncates and saturates, and gives 0 for NaN.
HWY_INLINE Integers to_integer(Floats x) {
  const Floats in_range = at_least(hn::IfThenElseZero(x < splat(0x1p31F), x), -0x1p31F);
  const auto too_large = hn::RebindMask(i32, x >= splat(0x1p31F));
  return hn::IfThenElse(too_large, hn::Set(i32, 0x7FFFFFFF), hn::ConvertTo(i32, in_range));
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
