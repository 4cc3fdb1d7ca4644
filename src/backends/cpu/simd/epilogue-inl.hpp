// The epilogue of most linear layers in bfloat16, in one pass.
#if defined(TENSLET_CPU_EPILOGUE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_EPILOGUE_INL
#undef TENSLET_CPU_EPILOGUE_INL
#else
#define TENSLET_CPU_EPILOGUE_INL
#endif

#include "backends/cpu/simd/math-inl.hpp"
#include "backends/cpu/simd/transfer-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// Writes the upper halves of the lanes of two vectors.
HWY_INLINE void write_upper_halves(Words first, Words second, std::uint16_t* to) {
#if HWY_TARGET == HWY_SCALAR
  to[0] = static_cast<std::uint16_t>(hn::GetLane(first) >> 16);
  to[1] = static_cast<std::uint16_t>(hn::GetLane(second) >> 16);
#else
  const hn::Repartition<std::uint16_t, decltype(u32)> halves;
  write(hn::ConcatOdd(halves, hn::BitCast(halves, second), hn::BitCast(halves, first)), to);
#endif
}

/// Its upper half is what `BFloat16Format` narrows it to.
HWY_INLINE Words round_upper_half(Floats x) {
  const Words words = hn::BitCast(u32, x);
  const Words bias = hn::IfThenElse(hn::TestBit(words, hn::Set(u32, 0x10000)), hn::Set(u32, 0x8000),
                                    hn::Set(u32, 0x7FFF));
  return hn::IfThenElse(hn::RebindMask(u32, hn::IsNaN(x)), words | hn::Set(u32, 0x400000),
                        words + bias);
}

template <int Addends, bool Gelu>
void finish_rows(const LinearEpilogue& epilogue) {
  const MatrixView output = epilogue.output;
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const auto row_of = [&](const MatrixView& matrix) {
      return reinterpret_cast<std::uint16_t*>(matrix.data) + row * matrix.row_stride;
    };
    const float* const sums = epilogue.sums + row * epilogue.pitch;
    const std::array addends{row_of(epilogue.addends[0]), row_of(epilogue.addends[1])};
    std::uint16_t* const to = row_of(output);
    const auto result = [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
      Floats x = read(f32, sums + at, width);
#pragma GCC unroll 2
      for (int number = 0; number < Addends; ++number) {
        const auto stored = read(Narrow<std::uint16_t, Words>(), addends[number] + at, width);
        x = x + hn::BitCast(f32, BFloat16Format::widen(stored));
      }
      return Gelu ? fast_gelu_erf(x) : x;
    };
    std::int64_t at = 0;
    for (; at + 2 * lanes <= output.columns; at += 2 * lanes) {
      write_upper_halves(round_upper_half(result(at, lanes)),
                         round_upper_half(result(at + lanes, lanes)), to + at);
    }
    for (; at < output.columns; at += lanes) {
      const std::int64_t width = std::min(lanes, output.columns - at);
      write(BFloat16Format::narrow(hn::BitCast(u32, result(at, width))), to + at, width);
    }
  }
}

inline void finish_linear(const LinearEpilogue& epilogue) {
  static constexpr std::array plain{finish_rows<0, false>, finish_rows<1, false>,
                                    finish_rows<2, false>};
  static constexpr std::array activated{finish_rows<0, true>, finish_rows<1, true>,
                                        finish_rows<2, true>};
  (epilogue.has_gelu ? activated : plain)[epilogue.addend_count](epilogue);
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
