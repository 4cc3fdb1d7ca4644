// The ops of the expression language that few instruction sets have on vectors: all those of i64,
// and the powers and shifts of i32. They are written for one value, and the compiler vectorises
// what it can.
#if defined(TENSLET_CPU_INTEGERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_INTEGERS_INL
#undef TENSLET_CPU_INTEGERS_INL
#else
#define TENSLET_CPU_INTEGERS_INL
#endif

#include <cmath>
#include <type_traits>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

using ir::Op;

template <class T>
HWY_INLINE T integer_power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::make_unsigned_t<T> result = 1;
  std::make_unsigned_t<T> factor = base;
  for (std::make_unsigned_t<T> bits = exponent; bits != 0; bits /= 2) {
    if (bits % 2 != 0) result *= factor;
    factor *= factor;
  }
  return static_cast<T>(result);
}

/// Integers wrap, so their arithmetic is unsigned.
template <Op op, class T>
HWY_INLINE auto integer_result(T a, [[maybe_unused]] T b) {
  using Unsigned = std::make_unsigned_t<T>;
  [[maybe_unused]] constexpr Unsigned width = 8 * sizeof(T);
  [[maybe_unused]] const Unsigned x = a;
  [[maybe_unused]] const Unsigned y = b;
  if constexpr (op == Op::negate) return 0 - x;
  if constexpr (op == Op::abs) return a < 0 ? 0 - x : x;
  if constexpr (op == Op::add) return x + y;
  if constexpr (op == Op::subtract) return x - y;
  if constexpr (op == Op::multiply) return x * y;
  // Dividing by 0 or -1 could trap, and multiplying gives what is wanted.
  if constexpr (op == Op::divide) return b == 0 || b == -1 ? x * y : static_cast<Unsigned>(a / b);
  if constexpr (op == Op::fmod) return b == 0 || b == -1 ? 0 : a % b;
  if constexpr (op == Op::power) return integer_power(a, b);
  if constexpr (op == Op::bit_and) return x & y;
  if constexpr (op == Op::bit_or) return x | y;
  if constexpr (op == Op::bit_xor) return x ^ y;
  if constexpr (op == Op::shift_left) return y < width ? x << y : 0;
  if constexpr (op == Op::shift_right) return a >> (y < width ? y : width - 1);
  if constexpr (op == Op::join) return std::uint64_t{y} << 32 | x;
  if constexpr (op == Op::maximum) return a > b ? a : b;
  if constexpr (op == Op::minimum) return a < b ? a : b;
  if constexpr (op == Op::equal) return Word{a == b};
  if constexpr (op == Op::not_equal) return Word{a != b};
  if constexpr (op == Op::less) return Word{a < b};
  if constexpr (op == Op::less_equal) return Word{a <= b};
}

template <class T>
HWY_INLINE const T* values_at(Argument argument, std::int64_t at) {
  return reinterpret_cast<const T*>(argument.data) + (at & argument.mask);
}

/// Stores `compute(at, lane)` for each lane of each vector. A vector's results are collected first,
/// which shows the compiler that they overwrite no argument meanwhile.
template <class Compute>
HWY_INLINE void for_each_lane(std::int64_t count, Word* to, const Compute& compute) {
  using Result = decltype(compute(0, 0));
  for (std::int64_t at = 0; at < count; at += lanes) {
    Result results[lanes];
    for (std::int64_t lane = 0; lane < lanes; ++lane) results[lane] = compute(at, lane);
    std::memcpy(reinterpret_cast<Result*>(to) + at, results, sizeof(results));
  }
}

template <Op op, class T>
void integer_block(Argument a, Argument b, Argument, std::int64_t count, Word* to) {
  const Argument second = ir::arity(op) > 1 ? b : a;
  for_each_lane(count, to, [&](std::int64_t at, std::int64_t lane) TENSLET_LANES {
    return integer_result<op>(values_at<T>(a, at)[lane], values_at<T>(second, at)[lane]);
  });
}

inline void wide_select_block(Argument a, Argument b, Argument c, std::int64_t count, Word* to) {
  for_each_lane(count, to, [&](std::int64_t at, std::int64_t lane) TENSLET_LANES {
    const std::int64_t chosen = values_at<std::int64_t>(b, at)[lane];
    const std::int64_t otherwise = values_at<std::int64_t>(c, at)[lane];
    return values_at<Word>(a, at)[lane] != 0 ? chosen : otherwise;
  });
}

/// To or from i64.
template <class From, class To>
void wide_conversion_block(Argument a, Argument, Argument, std::int64_t count, Word* to) {
  for_each_lane(count, to, [&](std::int64_t at, std::int64_t lane) TENSLET_LANES -> To {
    const From x = values_at<From>(a, at)[lane];
    if constexpr (std::is_same_v<From, float>) {
      if (std::isnan(x)) return 0;
      if (std::abs(x) >= 0x1p63F) return x > 0 ? INT64_MAX : INT64_MIN;
    }
    return static_cast<To>(x);
  });
}

inline BlockOperation wide_operation(Op op) {
  using I64 = std::int64_t;
  // clang-format off
  switch (op) {
    case Op::negate: return integer_block<Op::negate, I64>;
    case Op::abs: return integer_block<Op::abs, I64>;
    case Op::add: return integer_block<Op::add, I64>;
    case Op::subtract: return integer_block<Op::subtract, I64>;
    case Op::multiply: return integer_block<Op::multiply, I64>;
    case Op::divide: return integer_block<Op::divide, I64>;
    case Op::fmod: return integer_block<Op::fmod, I64>;
    case Op::power: return integer_block<Op::power, I64>;
    case Op::bit_and: return integer_block<Op::bit_and, I64>;
    case Op::bit_or: return integer_block<Op::bit_or, I64>;
    case Op::bit_xor: return integer_block<Op::bit_xor, I64>;
    case Op::shift_left: return integer_block<Op::shift_left, I64>;
    case Op::shift_right: return integer_block<Op::shift_right, I64>;
    case Op::maximum: return integer_block<Op::maximum, I64>;
    case Op::minimum: return integer_block<Op::minimum, I64>;
    case Op::equal: return integer_block<Op::equal, I64>;
    case Op::not_equal: return integer_block<Op::not_equal, I64>;
    case Op::less: return integer_block<Op::less, I64>;
    case Op::less_equal: return integer_block<Op::less_equal, I64>;
    case Op::select: return wide_select_block;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
