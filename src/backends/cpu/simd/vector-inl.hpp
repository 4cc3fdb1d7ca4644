// Names for vectors of the target being compiled. Like every -inl file, this is included once for
// each of Highway's targets, so its guard toggles.
#if defined(TENSLET_CPU_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_VECTOR_INL
#undef TENSLET_CPU_VECTOR_INL
#else
#define TENSLET_CPU_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "backends/cpu/simd/routines.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> f32;
constexpr hn::RebindToSigned<decltype(f32)> i32;
constexpr hn::RebindToUnsigned<decltype(f32)> u32;
constexpr hn::ScalableTag<double> f64;
/// As many floats as a vector has doubles.
constexpr hn::Rebind<float, decltype(f64)> f32_of_f64;

using Floats = hn::Vec<decltype(f32)>;
using Integers = hn::Vec<decltype(i32)>;
using Words = hn::Vec<decltype(u32)>;
using Doubles = hn::Vec<decltype(f64)>;

constexpr std::int64_t lanes = hn::MaxLanes(f32);
constexpr std::int64_t double_lanes = hn::MaxLanes(f64);
static_assert(max_lanes % lanes == 0);

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The register tile of a product. With its row of b and its element of a, it fills 28 of 32
/// registers, or 15 of 16.
constexpr bool has_32_registers = lanes == 16 || HWY_ARCH_ARM_A64;
constexpr int tile_rows = has_32_registers ? 8 : 6;
constexpr int tile_vectors = has_32_registers ? 3 : 2;
constexpr std::int64_t tile_columns = tile_vectors * lanes;

HWY_INLINE Floats splat(float value) { return hn::Set(f32, value); }

template <class Tag>
HWY_INLINE hn::Vec<Tag> read(Tag tag, const void* from) {
  return hn::LoadU(tag, static_cast<const hn::TFromD<Tag>*>(from));
}

template <class Vector>
HWY_INLINE void write(Vector vector, void* to) {
  const hn::DFromV<Vector> tag;
  hn::StoreU(vector, tag, static_cast<hn::TFromV<Vector>*>(to));
}

/// Reads `count` lanes, which is at most a vector, and nothing beyond. The others are zero.
template <class Tag>
HWY_INLINE hn::Vec<Tag> read(Tag tag, const void* from, std::int64_t count) {
  using Lane = hn::TFromD<Tag>;
  if (count == std::int64_t{hn::MaxLanes(Tag())}) return read(tag, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  Lane values[hn::MaxLanes(Tag())] = {};
  std::memcpy(values, from, count * sizeof(Lane));
  return hn::LoadU(tag, values);
#else
  return hn::MaskedLoad(hn::FirstN(tag, count), tag, static_cast<const Lane*>(from));
#endif
}

template <class Vector>
HWY_INLINE void write(Vector vector, void* to, std::int64_t count) {
  using Tag = hn::DFromV<Vector>;
  using Lane = hn::TFromV<Vector>;
  if (count == std::int64_t{hn::MaxLanes(Tag())}) return write(vector, to);
#if HWY_MEM_OPS_MIGHT_FAULT
  Lane values[hn::MaxLanes(Tag())];
  hn::StoreU(vector, Tag(), values);
  std::memcpy(to, values, count * sizeof(Lane));
#else
  hn::BlendedStore(vector, hn::FirstN(Tag(), count), Tag(), static_cast<Lane*>(to));
#endif
}

/// Marks a lambda that handles vectors.
#define TENSLET_LANES __attribute__((always_inline)) HWY_ATTR

/// Calls `body(at, width)` over [0, count), where the width is `Step` but for the last call.
template <std::int64_t Step = lanes, class Body>
HWY_INLINE void for_each_vector(std::int64_t count, const Body& body) {
  std::int64_t at = 0;
  for (; at + Step <= count; at += Step) body(at, Step);
  if (at < count) body(at, count - at);
}

/// Writes a register tile of a product, or adds it to what is there.
template <int Rows, int Vectors>
HWY_INLINE void store_sums(const Floats (&sums)[Rows][Vectors], bool accumulate, float* c,
                           std::int64_t pitch) {
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row, c += pitch) {
    // Left to itself, GCC works out every address first, and spills them.
    asm("" : "+r"(c));
#pragma GCC unroll 4
    for (int vector = 0; vector < Vectors; ++vector) {
      const Floats sum = sums[row][vector];
      write(accumulate ? sum + read(f32, c + vector * lanes) : sum, c + vector * lanes);
    }
  }
}

template <class Vector>
HWY_INLINE auto sum_of_lanes(Vector vector) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<Vector>(), vector));
}

/// Writes `sum_of_lanes` of each vector, rounded up to whole vectors, and spoils them. Folding two
/// vectors into one at each step takes far fewer shuffles than summing each alone.
template <int Count>
HWY_INLINE void write_sums_of_lanes(Floats (&vectors)[Count], float* to) {
  int count = Count;
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (std::int64_t width = lanes; width > 1; width /= 2) {
#pragma GCC unroll 16
    for (int at = 0; at < count; at += 2) {
      const Floats lower = vectors[at];
      const Floats upper = vectors[std::min(at + 1, count - 1)];
      vectors[at / 2] = hn::ConcatEven(f32, upper, lower) + hn::ConcatOdd(f32, upper, lower);
    }
    count = (count + 1) / 2;
  }
#endif
  for (int at = 0; at < count; ++at) write(vectors[at], to + at * lanes);
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
