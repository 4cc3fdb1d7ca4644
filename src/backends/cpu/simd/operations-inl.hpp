// The ops of the expression language over blocks of values, and the folds that reduce a block.
#if defined(TENSLET_CPU_OPERATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_OPERATIONS_INL
#undef TENSLET_CPU_OPERATIONS_INL
#else
#define TENSLET_CPU_OPERATIONS_INL
#endif

#include <array>
#include <bit>
#include <numeric>

#include "backends/cpu/simd/integers-inl.hpp"
#include "backends/cpu/simd/math-inl.hpp"
#include "backends/cpu/simd/transfer-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

template <class Format>
HWY_INLINE Floats round_to(Floats x) {
  return hn::BitCast(f32, Format::widen(Format::narrow(hn::BitCast(u32, x))));
}

template <class Mask>
HWY_INLINE Words to_bool(Mask mask) {
  return hn::IfThenElseZero(hn::RebindMask(u32, mask), hn::Set(u32, 1));
}

/// One op on lanes of f32 or of i32. Integers wrap, so their arithmetic is unsigned.
template <Op op, class Vector>
HWY_INLINE auto apply(Vector a, [[maybe_unused]] Vector b, [[maybe_unused]] Vector c) {
  constexpr bool is_float = std::is_same_v<Vector, Floats>;
  const std::conditional_t<is_float, decltype(f32), decltype(u32)> wrapping;
  [[maybe_unused]] const auto x = hn::BitCast(wrapping, a);
  [[maybe_unused]] const auto y = hn::BitCast(wrapping, b);
  if constexpr (op == Op::negate && is_float) return hn::Neg(a);
  if constexpr (op == Op::negate && !is_float) return hn::Zero(u32) - x;
  if constexpr (op == Op::abs && is_float) return hn::Abs(a);
  if constexpr (op == Op::abs && !is_float) return hn::Min(x, hn::Zero(u32) - x);
  if constexpr (op == Op::convert && is_float) return to_integer(a);
  if constexpr (op == Op::convert && !is_float) return hn::ConvertTo(f32, a);
  if constexpr (op == Op::bitcast) return a;
  if constexpr (op == Op::round_f16) return round_to<Float16Format>(a);
  if constexpr (op == Op::round_bf16) return round_to<BFloat16Format>(a);
  if constexpr (op == Op::floor) return hn::CopySign(hn::Floor(a), a);
  if constexpr (op == Op::ceil) return hn::CopySign(hn::Ceil(a), a);
  if constexpr (op == Op::trunc) return hn::CopySign(hn::Trunc(a), a);
  if constexpr (op == Op::round) return round(a);
  if constexpr (op == Op::exp) return exp(a);
  if constexpr (op == Op::expm1) return expm1(a);
  if constexpr (op == Op::log) return log(a);
  if constexpr (op == Op::log1p) return log1p(a);
  if constexpr (op == Op::sqrt) return hn::Sqrt(a);
  if constexpr (op == Op::rsqrt) return splat(1) / hn::Sqrt(a);
  if constexpr (op == Op::tanh) return tanh(a);
  if constexpr (op == Op::erf) return erf(a);
  if constexpr (op == Op::sigmoid) return sigmoid(a);
  if constexpr (op == Op::gelu_erf) return gelu_erf(a);
  if constexpr (op == Op::gelu_tanh) return gelu_tanh(a);
  if constexpr (op == Op::gelu_erf_slope) return gelu_erf_slope(a);
  if constexpr (op == Op::gelu_tanh_slope) return gelu_tanh_slope(a);
  if constexpr (op == Op::add) return x + y;
  if constexpr (op == Op::subtract) return x - y;
  if constexpr (op == Op::multiply) return x * y;
  if constexpr (op == Op::divide) return a / b;
  if constexpr (op == Op::atan2) return atan2(a, b);
  if constexpr (op == Op::bit_and) return hn::And(a, b);
  if constexpr (op == Op::bit_or) return hn::Or(a, b);
  if constexpr (op == Op::bit_xor) return hn::Xor(a, b);
  if constexpr (op == Op::maximum) return maximum(a, b);
  if constexpr (op == Op::minimum) return minimum(a, b);
  if constexpr (op == Op::equal) return to_bool(a == b);
  if constexpr (op == Op::not_equal) return to_bool(hn::Not(a == b));
  if constexpr (op == Op::less) return to_bool(a < b);
  if constexpr (op == Op::less_equal) return to_bool(hn::Or(a < b, a == b));
  if constexpr (op == Op::select) return hn::IfThenElse(a == hn::Zero(i32), c, b);
}

template <Op op, class Tag>
void block(Argument a, Argument b, Argument c, std::int64_t count, Word* to) {
  for (std::int64_t at = 0; at < count; at += lanes) {
    const auto x = read(Tag(), a.data + (at & a.mask));
    const auto y = ir::arity(op) > 1 ? read(Tag(), b.data + (at & b.mask)) : x;
    const auto z = ir::arity(op) > 2 ? read(Tag(), c.data + (at & c.mask)) : x;
    write(apply<op>(x, y, z), to + at);
  }
}

inline float element(Argument argument, std::int64_t at) {
  float value;
  std::memcpy(&value, argument.data + (at & argument.mask), sizeof(value));
  return value;
}

template <bool Cosine>
void sine_block(Argument a, Argument, Argument, std::int64_t count, Word* to) {
  for (std::int64_t at = 0; at < count; at += double_lanes) {
    const auto x = read(f32_of_f64, a.data + (at & a.mask));
    auto y = hn::DemoteTo(f32_of_f64, sine<Cosine>(hn::PromoteTo(f64, x)));
    const auto huge = hn::Abs(x) > hn::Set(f32_of_f64, largest_angle);
    if (HWY_UNLIKELY(!hn::AllFalse(f32_of_f64, huge))) {
      float values[double_lanes];
      write(x, values);
      for (float& value : values) value = Cosine ? std::cos(value) : std::sin(value);
      y = hn::IfThenElse(huge, read(f32_of_f64, values), y);
    }
    write(y, to + at);
  }
}

/// Of i32. Their quotient as a double is never rounded up to a whole number.
template <Op op>
void division_block(Argument a, Argument b, Argument, std::int64_t count, Word* to) {
  const hn::Rebind<std::int32_t, decltype(f64)> integers;
  for (std::int64_t at = 0; at < count; at += double_lanes) {
    const Doubles x = hn::PromoteTo(f64, read(integers, a.data + (at & a.mask)));
    const Doubles y = hn::PromoteTo(f64, read(integers, b.data + (at & b.mask)));
    const Doubles quotient = hn::Trunc(x / y);
    const auto wraps = quotient == hn::Set(f64, 0x1p31);
    const Doubles result = op == Op::divide ? hn::IfThenElse(wraps, x, quotient) : x - quotient * y;
    write(hn::DemoteTo(integers, hn::IfThenZeroElse(y == hn::Zero(f64), result)), to + at);
  }
}

/// In doubles, x - trunc(x / y) * y is exact while the quotient has at most 28 bits.
inline void fmod_block(Argument a, Argument b, Argument, std::int64_t count, Word* to) {
  for (std::int64_t at = 0; at < count; at += double_lanes) {
    const Doubles x = hn::PromoteTo(f64, read(f32_of_f64, a.data + (at & a.mask)));
    const Doubles y = hn::PromoteTo(f64, read(f32_of_f64, b.data + (at & b.mask)));
    const Doubles quotient = hn::Trunc(x / y);
    const Doubles rest = x - quotient * y;
    const auto is_exact = hn::AndNot(hn::IsNaN(rest), hn::Abs(quotient) < hn::Set(f64, 0x1p28));
    if (HWY_LIKELY(hn::AllTrue(f64, is_exact))) {
      write(hn::DemoteTo(f32_of_f64, hn::CopySign(rest, x)), to + at);
      continue;
    }
    for (std::int64_t lane = at; lane < at + double_lanes; ++lane) {
      to[lane] = ir::word(std::fmod(element(a, lane), element(b, lane)));
    }
  }
}

inline void power_block(Argument a, Argument b, Argument c, std::int64_t count, Word* to) {
  if (b.mask == Argument::uniform && element(b, 0) == 2) {
    return block<Op::multiply, decltype(f32)>(a, a, c, count, to);
  }
  for (std::int64_t at = 0; at < count; ++at) {
    to[at] = ir::word(std::pow(element(a, at), element(b, at)));
  }
}

template <Op op>
BlockOperation for_type(ir::Type type) {
  return type == ir::Type::f32 ? block<op, decltype(f32)> : block<op, decltype(i32)>;
}

inline BlockOperation operation(Op op, ir::Type type) {
  if (type == ir::Type::i64) return wide_operation(op);
  using F32 = decltype(f32);
  using I32 = decltype(i32);
  const bool is_real = type == ir::Type::f32;
  // clang-format off
  switch (op) {
    case Op::negate: return for_type<Op::negate>(type);
    case Op::abs: return for_type<Op::abs>(type);
    case Op::bitcast: return block<Op::bitcast, I32>;
    case Op::round_f16: return block<Op::round_f16, F32>;
    case Op::round_bf16: return block<Op::round_bf16, F32>;
    case Op::floor: return block<Op::floor, F32>;
    case Op::ceil: return block<Op::ceil, F32>;
    case Op::trunc: return block<Op::trunc, F32>;
    case Op::round: return block<Op::round, F32>;
    case Op::exp: return block<Op::exp, F32>;
    case Op::expm1: return block<Op::expm1, F32>;
    case Op::log: return block<Op::log, F32>;
    case Op::log1p: return block<Op::log1p, F32>;
    case Op::sqrt: return block<Op::sqrt, F32>;
    case Op::rsqrt: return block<Op::rsqrt, F32>;
    case Op::sin: return sine_block<false>;
    case Op::cos: return sine_block<true>;
    case Op::tanh: return block<Op::tanh, F32>;
    case Op::erf: return block<Op::erf, F32>;
    case Op::sigmoid: return block<Op::sigmoid, F32>;
    case Op::gelu_erf: return block<Op::gelu_erf, F32>;
    case Op::gelu_tanh: return block<Op::gelu_tanh, F32>;
    case Op::gelu_erf_slope: return block<Op::gelu_erf_slope, F32>;
    case Op::gelu_tanh_slope: return block<Op::gelu_tanh_slope, F32>;
    case Op::add: return for_type<Op::add>(type);
    case Op::subtract: return for_type<Op::subtract>(type);
    case Op::multiply: return for_type<Op::multiply>(type);
    case Op::divide: return is_real ? block<Op::divide, F32> : division_block<Op::divide>;
    case Op::fmod: return is_real ? fmod_block : division_block<Op::fmod>;
    case Op::power: return is_real ? power_block : integer_block<Op::power, std::int32_t>;
    case Op::atan2: return block<Op::atan2, F32>;
    case Op::bit_and: return block<Op::bit_and, I32>;
    case Op::bit_or: return block<Op::bit_or, I32>;
    case Op::bit_xor: return block<Op::bit_xor, I32>;
    case Op::shift_left: return integer_block<Op::shift_left, std::int32_t>;
    case Op::shift_right: return integer_block<Op::shift_right, std::int32_t>;
    case Op::join: return integer_block<Op::join, std::int32_t>;
    case Op::maximum: return for_type<Op::maximum>(type);
    case Op::minimum: return for_type<Op::minimum>(type);
    case Op::equal: return for_type<Op::equal>(type);
    case Op::not_equal: return for_type<Op::not_equal>(type);
    case Op::less: return for_type<Op::less>(type);
    case Op::less_equal: return for_type<Op::less_equal>(type);
    case Op::select: return block<Op::select, I32>;
    case Op::input: case Op::scalar: case Op::constant: case Op::index:
    case Op::convert: case Op::random: break;
  }
  // clang-format on
  return nullptr;
}

inline void fast_gelu_block(Argument a, Argument, Argument, std::int64_t count, Word* to) {
  const auto input = [&](std::int64_t at)
                         TENSLET_LANES { return read(f32, a.data + (at & a.mask)); };
  fast_gelu_erf(input, count, reinterpret_cast<float*>(to));
}

inline BlockOperation fast_operation(Op op) {
  return op == Op::gelu_erf ? fast_gelu_block : nullptr;
}

inline BlockOperation conversion(ir::Type from, ir::Type to) {
  if (to == ir::Type::i64) {
    return from == ir::Type::f32 ? wide_conversion_block<float, std::int64_t>
                                 : wide_conversion_block<std::int32_t, std::int64_t>;
  }
  if (from == ir::Type::i64) {
    return to == ir::Type::f32 ? wide_conversion_block<std::int64_t, float>
                               : wide_conversion_block<std::int64_t, std::int32_t>;
  }
  return for_type<Op::convert>(from);
}

/// The high halves of the 64-bit products of each lane with `factor`.
HWY_INLINE Words multiply_high(Words x, Word factor) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(u32, static_cast<Word>(std::uint64_t{hn::GetLane(x)} * factor >> 32));
#else
  const hn::Repartition<std::uint64_t, decltype(u32)> u64;
  const Words odd_lanes = hn::BitCast(u32, hn::ShiftRight<32>(hn::BitCast(u64, x)));
  const auto even = hn::ShiftRight<32>(hn::MulEven(x, hn::Set(u32, factor)));
  const auto odd = hn::MulEven(odd_lanes, hn::Set(u32, factor));
  return hn::OddEven(hn::BitCast(u32, odd), hn::BitCast(u32, even));
#endif
}

/// Word number `word` of Philox4x32-10, for the counter (a, b, c, 0).
HWY_INLINE Words philox(Words first_key, Words second_key, Words a, Words b, Words c, Word word) {
  constexpr Word first_factor = 0xD2511F53;
  constexpr Word second_factor = 0xCD9E8D57;
  Words d = hn::Zero(u32);
  for (int turn = 0; turn < 10; ++turn) {
    const Words next_a = hn::Xor(multiply_high(c, second_factor), hn::Xor(b, first_key));
    const Words next_c = hn::Xor(multiply_high(a, first_factor), hn::Xor(d, second_key));
    b = c * hn::Set(u32, second_factor);
    d = a * hn::Set(u32, first_factor);
    a = next_a;
    c = next_c;
    first_key = first_key + hn::Set(u32, 0x9E3779B9);
    second_key = second_key + hn::Set(u32, 0xBB67AE85);
  }
  const Words counter[] = {a, b, c, d};
  return counter[word];
}

inline void random(const Argument* arguments, const Positions& positions, Word word, Word* to) {
  std::int64_t row_start = positions.first;
  std::int64_t column = 0;
  for (std::int64_t at = 0; at < positions.rows * positions.columns; at += lanes) {
    Word low[lanes];
    Word high[lanes];
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      const std::int64_t position = row_start + column * positions.column_stride;
      low[lane] = static_cast<Word>(position);
      high[lane] = static_cast<Word>(position >> 32);
      if (++column < positions.columns) continue;
      column = 0;
      row_start += positions.row_stride;
    }
    const auto argument = [&](int number) TENSLET_LANES {
      return read(u32, arguments[number].data + (at & arguments[number].mask));
    };
    const Words bits =
        philox(argument(0), argument(1), read(u32, low), read(u32, high), argument(2), word);
    const Integers top = hn::BitCast(i32, hn::ShiftRight<8>(bits));
    write(hn::ConvertTo(f32, top) * splat(0x1p-24F), to + at);
  }
}

inline void random_bits(const Word* arguments, std::int64_t first, std::int64_t count, Word* to) {
  for (std::int64_t at = 0; at < count; at += lanes) {
    const std::int64_t position = first + at;
    const Words low = hn::Iota(u32, static_cast<Word>(position));
    Word high[lanes];
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      high[lane] = static_cast<Word>((position + lane) >> 32);
    }
    write(philox(hn::Set(u32, arguments[0]), hn::Set(u32, arguments[1]), low, read(u32, high),
                 hn::Set(u32, arguments[2]), 0),
          to + at);
  }
}

HWY_INLINE Doubles read_doubles(const void* from, std::int64_t count = double_lanes) {
  return hn::PromoteTo(f64, read(f32_of_f64, from, count));
}

inline double sum(const Word* values, std::int64_t count) {
  // Four chains hide the latency of an addition.
  Doubles a = hn::Zero(f64);
  Doubles b = a;
  Doubles c = a;
  Doubles d = a;
  for (; count >= 4 * double_lanes; count -= 4 * double_lanes, values += 4 * double_lanes) {
    a = a + read_doubles(values);
    b = b + read_doubles(values + double_lanes);
    c = c + read_doubles(values + 2 * double_lanes);
    d = d + read_doubles(values + 3 * double_lanes);
  }
  for_each_vector<double_lanes>(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    a = a + read_doubles(values + at, width);
  });
  return sum_of_lanes((a + b) + (c + d));
}

inline void add_to(const Word* values, std::int64_t count, double* totals) {
  for_each_vector<double_lanes>(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    write(read(f64, totals + at, width) + read_doubles(values + at, width), totals + at, width);
  });
}

template <Op op, class Tag>
Word fold_with(const Word* values, std::int64_t count) {
  const Tag tag;
  // Repeating the first value changes neither extreme.
  const auto neutral = hn::BitCast(tag, hn::Set(u32, op == Op::add ? 0 : values[0]));
  auto folded = neutral;
  // NaN is looked for on the side, which keeps the chain of dependent steps short.
  [[maybe_unused]] Words magnitude = hn::Zero(u32);
  for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    auto x = read(Tag(), values + at, width);
    if (width < lanes) x = hn::IfThenElse(hn::FirstN(Tag(), width), x, neutral);
    if constexpr (op == Op::add) folded = folded + x;
    if constexpr (op == Op::maximum) folded = hn::Max(folded, x);
    if constexpr (op == Op::minimum) folded = hn::Min(folded, x);
    magnitude = hn::Max(magnitude, hn::ShiftLeft<1>(hn::BitCast(u32, x)));
  });
  if constexpr (op == Op::add) {
    // SumOfLanes adds as signed integers on AVX-512, which must not wrap.
    std::array<Word, lanes> sums;
    write(folded, sums.data());
    return std::accumulate(sums.begin(), sums.end(), Word{0});
  } else {
    if (std::is_same_v<hn::Vec<Tag>, Floats> &&
        !hn::AllFalse(u32, magnitude > hn::Set(u32, ir::word(infinity) << 1))) {
      return ir::word(std::numeric_limits<float>::quiet_NaN());
    }
    const auto all = op == Op::maximum ? hn::MaxOfLanes(tag, folded) : hn::MinOfLanes(tag, folded);
    return ir::word(hn::GetLane(all));
  }
}

inline Word fold(Op op, ir::Type type, const Word* values, std::int64_t count) {
  if (op == Op::add) return fold_with<Op::add, decltype(u32)>(values, count);
  if (type == ir::Type::f32) {
    return op == Op::maximum ? fold_with<Op::maximum, decltype(f32)>(values, count)
                             : fold_with<Op::minimum, decltype(f32)>(values, count);
  }
  return op == Op::maximum ? fold_with<Op::maximum, decltype(i32)>(values, count)
                           : fold_with<Op::minimum, decltype(i32)>(values, count);
}

inline void fold_into(Op op, ir::Type type, const Word* values, std::int64_t count, Word* results) {
  const BlockOperation combine = operation(op, type);
  const std::int64_t whole = count / lanes * lanes;
  combine({results, Argument::varying}, {values, Argument::varying}, {}, whole, results);
  if (whole == count) return;
  Word last_results[lanes];
  Word last_values[lanes];
  write(read(u32, results + whole, count - whole), last_results);
  write(read(u32, values + whole, count - whole), last_values);
  combine({last_results, Argument::varying}, {last_values, Argument::varying}, {}, lanes,
          last_results);
  write(read(u32, last_results), results + whole, count - whole);
}

inline std::int64_t find_maximum(ir::Type type, const Word* values, std::int64_t count,
                                 Word maximum) {
  for (std::int64_t at = 0;; at += lanes) {
    const Words x = read(u32, values + at, std::min(lanes, count - at));
    auto found = x == hn::Set(u32, maximum);
    if (type == ir::Type::f32) {
      const Floats value = hn::BitCast(f32, x);
      const auto equal = value == splat(std::bit_cast<float>(maximum));
      found = hn::RebindMask(u32, hn::Or(equal, hn::IsNaN(value)));
    }
    if (!hn::AllFalse(u32, found)) return at + hn::FindFirstTrue(u32, found);
  }
}

inline void keep_best(ir::Type type, const Word* values, std::int64_t count, Word position,
                      Word* best, Word* positions) {
  for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    const Words value = read(u32, values + at, width);
    const Words old = read(u32, best + at, width);
    auto beats = hn::RebindMask(u32, hn::BitCast(i32, value) > hn::BitCast(i32, old));
    if (type == ir::Type::f32) {
      const Floats old_float = hn::BitCast(f32, old);
      const auto stays = hn::Or(hn::BitCast(f32, value) <= old_float, hn::IsNaN(old_float));
      beats = hn::RebindMask(u32, hn::Not(stays));
    }
    const Words old_position = read(u32, positions + at, width);
    write(hn::IfThenElse(beats, value, old), best + at, width);
    write(hn::IfThenElse(beats, hn::Set(u32, position), old_position), positions + at, width);
  });
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
