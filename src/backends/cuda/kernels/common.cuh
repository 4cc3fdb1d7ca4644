// Element types, their conversions, and the few helpers that every kernel uses.
#pragma once

#define TS_DEVICE __device__ __forceinline__

namespace tenslet {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};

/// The bits of an f32 or an i32: what an expression takes and gives.
using Word = u32;
/// What it takes in place of that if any input is an i64, and likewise gives.
using WideWord = u64;

inline constexpr int warp_size = 32;
inline constexpr u32 all_lanes = 0xffffffff;
inline constexpr float log2_e = 1.4426950408889634F;

TS_DEVICE float infinity() { return __int_as_float(0x7f800000); }

template <class A, class B>
inline constexpr bool is_same = false;
template <class A>
inline constexpr bool is_same<A, A> = true;

template <class T>
inline constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;

template <class T>
inline constexpr bool is_fp8 = is_same<T, e4m3> || is_same<T, e5m2>;

template <class T>
__host__ __device__ constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

/// An integer that stays a constant when it is passed to a lambda.
template <int number>
struct Constant {
  static constexpr int value = number;
  __host__ __device__ constexpr operator int() const { return number; }
};

/// Calls `body(Constant<i>())` for each i in [first, count).
template <int count, int first = 0, class Body>
TS_DEVICE void static_for(Body&& body) {
  if constexpr (first < count) {
    body(Constant<first>());
    static_for<count, first + 1>(body);
  }
}

template <int index, class First, class... Rest>
struct TypeAt : TypeAt<index - 1, Rest...> {};
template <class First, class... Rest>
struct TypeAt<0, First, Rest...> {
  using Type = First;
};

template <class... Types>
struct TypeList {
  static constexpr int size = sizeof...(Types);
  template <int index>
  using At = typename TypeAt<index, Types..., void>::Type;
};

/// The length of an array of `count` things, since C++ has no empty ones.
template <int count>
inline constexpr int at_least_one = count > 0 ? count : 1;

template <int count>
struct Scalars {
  Word words[at_least_one<count>];
};

/// Which way a kernel goes through pieces of work that do not depend on one another. The host
/// chooses at launch, to suit what is in L2.
struct Traversal {
  u32 is_backwards;

  /// The piece that comes at `turn`, of `count`.
  template <class Index>
  TS_DEVICE Index piece(Index turn, Index count) const {
    return is_backwards ? count - 1 - turn : turn;
  }
};

/// Elements that move in one access, or in a few of 16 bytes.
template <class T, int count>
struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) Vector {
  T elements[count];

  TS_DEVICE T& operator[](int at) { return elements[at]; }
  TS_DEVICE const T& operator[](int at) const { return elements[at]; }
};

template <class To, class From>
TS_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

TS_DEVICE float to_float(float x) { return x; }
TS_DEVICE float to_float(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
TS_DEVICE float to_float(f16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

/// Two FP8 values, as two f16 of equal value.
template <class T>
TS_DEVICE u32 widen_pair(u16 pair) {
  u32 halves = __byte_perm(pair, 0, 0x1404);
  if constexpr (is_same<T, e4m3>) {
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
#else
    // Moved down a bit, a code is the f16 of 1/256 its value. Only NaN's code carries into the top
    // bit of the exponent, which makes it an f16 NaN too.
    const u32 magnitudes = halves >> 1 & 0x3f803f80;
    halves = (halves & 0x80008000) | magnitudes | (magnitudes + 0x00800080 & 0x40004000);
    asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x5c005c00));
#endif
  }
  return halves;
}

template <class T>
requires is_fp8<T> TS_DEVICE float to_float(T x) {
  return to_float(f16{static_cast<u16>(widen_pair<T>(x.bits))});
}

/// The greatest finite value of an FP8 type.
template <class T>
inline constexpr float fp8_limit = is_same<T, e4m3> ? 448 : 57344;

/// The code that `narrow_pair` gives, for cards that lack the instruction.
template <class T>
TS_DEVICE u32 fp8_code(float x) {
  constexpr int dropped = is_same<T, e4m3> ? 20 : 21;
  constexpr u32 bias = is_same<T, e4m3> ? 7 : 15;
  constexpr u32 least_normal = (128 - bias) << 23;
  // The last bit of this float is worth as much as that of a subnormal code.
  constexpr u32 anchor = least_normal + (dropped << 23);
  const float magnitude = fminf(fabsf(x), fp8_limit<T>);
  const u32 bits = __float_as_uint(magnitude);
  const u32 rounded = bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1);
  const u32 normal = (rounded - ((127 - bias) << 23)) >> dropped;
  const u32 subnormal = __float_as_uint(magnitude + __uint_as_float(anchor)) - anchor;
  const u32 sign = __float_as_uint(x) >> 24 & 0x80;
  return x != x ? 0x7f : sign | (bits < least_normal ? subnormal : normal);
}

/// Rounds two floats to nearest even, as the low and the high byte. Whatever lies past the limit
/// saturates, infinity too, and NaN stays NaN.
template <class T>
TS_DEVICE u16 narrow_pair(float low, float high) {
  static_assert(is_fp8<T>);
#if __CUDA_ARCH__ >= 890
  u16 pair;
  if constexpr (is_same<T, e4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return fp8_code<T>(low) | fp8_code<T>(high) << 8;
#endif
}

/// Rounds to nearest even.
template <class T>
TS_DEVICE T from_float(float x) {
  T result;
  if constexpr (is_fp8<T>) {
    result.bits = narrow_pair<T>(x, 0.0F);
  } else if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  } else if constexpr (is_same<T, bf16>) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
#else
    const u32 bits = __float_as_uint(x);
    result.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  } else {
    result = x;
  }
  return result;
}

/// Rounds two floats into the halves of one register, in one instruction where there is one.
template <class T>
TS_DEVICE u32 pack_pair(float low, float high) {
  static_assert(is_half<T>);
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return from_float<T>(low).bits | u32{from_float<T>(high).bits} << 16;
#endif
}

/// An element of float, a half, FP8, i32 or bool as an expression's value.
template <class T>
TS_DEVICE Word to_word(T x) {
  if constexpr (is_same<T, bool>) {
    return bit_cast<u8>(x) != 0;
  } else if constexpr (is_same<T, i32>) {
    return x;
  } else {
    return __float_as_uint(to_float(x));
  }
}

TS_DEVICE WideWord to_word(i64 x) { return x; }

/// A narrower value lies in the low half of a wide word.
template <class T, class AnyWord>
TS_DEVICE T from_word(AnyWord word) {
  if constexpr (is_same<T, i64>) {
    return static_cast<i64>(word);
  } else if constexpr (is_same<T, bool> || is_same<T, i32>) {
    return static_cast<T>(static_cast<Word>(word));
  } else {
    return from_float<T>(__uint_as_float(word));
  }
}

/// 2^x to 2 ulp, with subnormal results flushed to zero.
TS_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The first values of `ir::Indexer`. The others reach a kernel as a scalar.
enum class Indexer : u32 { gather, embedding, cross_entropy, gradient, kv_cache };

/// Where a kernel reports an index out of range. It lies in host memory.
struct IndexFault {
  i64 index;
  /// Of the axis that was indexed. Zero while there is no fault.
  i64 size;
  Indexer indexer;
};

/// The size goes last: a host that sees it also sees the rest.
TS_DEVICE void report(volatile IndexFault* fault, Indexer indexer, i64 index, i64 size) {
  fault->indexer = indexer;
  fault->index = index;
  __threadfence_system();
  fault->size = size;
}

/// Keeps the instructions on either side of it in order. It only counts an event for profilers, but
/// ptxas schedules nothing across it, while it does move arithmetic and loads across barriers.
TS_DEVICE void scheduling_fence() { asm volatile("pmevent 0;" ::: "memory"); }

/// Programmatic dependent launch: waits until the previous kernel has finished and its writes are
/// visible. Every thread calls this before it touches global memory, so that what comes earlier
/// overlaps that kernel's tail.
TS_DEVICE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel's blocks take whatever room is free, and run up to `grid_dependency_wait`.
TS_DEVICE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace tenslet
