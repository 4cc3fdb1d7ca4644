// The epilogue of most linear layers in bfloat16, without the interpreter.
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

/// Writes `value(at, width)` as bfloat16, for each vector of a row.
template <class Value>
HWY_INLINE void write_bf16_row(const Value& value, std::int64_t count, std::uint16_t* to) {
  const auto bits = [&](std::int64_t at, std::int64_t width)
                        TENSLET_LANES { return hn::BitCast(u32, value(at, width)); };
  std::int64_t at = 0;
  for (; at + 2 * lanes <= count; at += 2 * lanes) {
    write_upper_halves(round_upper_half(bits(at, lanes)), round_upper_half(bits(at + lanes, lanes)),
                       to + at);
  }
  for (; at < count; at += lanes) {
    const std::int64_t width = std::min(lanes, count - at);
    write(BFloat16Format::narrow(bits(at, width)), to + at, width);
  }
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
    const auto total = [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
      Floats x = read(f32, sums + at, width);
#pragma GCC unroll 2
      for (int number = 0; number < Addends; ++number) {
        const auto stored = read(Narrow<std::uint16_t, Words>(), addends[number] + at, width);
        x = x + hn::BitCast(f32, BFloat16Format::widen(stored));
      }
      return x;
    };
    if constexpr (Gelu) {
      constexpr std::int64_t run = 32 * lanes;
      HWY_ALIGN float values[run];
      for (std::int64_t first = 0; first < output.columns; first += run) {
        const std::int64_t count = std::min(run, output.columns - first);
        const auto input = [&](std::int64_t at) TENSLET_LANES {
          return total(first + at, std::min(lanes, count - at));
        };
        fast_gelu_erf(input, count, values);
        const auto result = [&](std::int64_t at, std::int64_t)
                                TENSLET_LANES { return read(f32, values + at); };
        write_bf16_row(result, count, row_of(output) + first);
      }
    } else {
      write_bf16_row(total, output.columns, row_of(output));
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
