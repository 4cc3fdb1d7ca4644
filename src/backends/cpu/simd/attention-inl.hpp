// Attention's online softmax along rows of scores, for weights that are rounded to bfloat16.
#if defined(TENSLET_CPU_ATTENTION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_ATTENTION_INL
#undef TENSLET_CPU_ATTENTION_INL
#else
#define TENSLET_CPU_ATTENTION_INL
#endif

#include <numbers>

#include "backends/cpu/simd/math-inl.hpp"
#include "backends/cpu/simd/row_softmax.hpp"
#include "backends/cpu/simd/transfer-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// Scales and masks a row, hides its padding, and returns its largest score.
template <Scores::Mask Kind>
HWY_INLINE float mask_row(const RowScores& scores, std::int64_t row) {
  float* const data = scores.data + row * scores.pitch;
  const Word* const mask = scores.mask + row * scores.mask_pitch;
  const Floats scale = splat(scores.scale);
  const Floats hidden = splat(-infinity);
  const std::int64_t seen = std::clamp<std::int64_t>(row + scores.diagonal + 1, 0, scores.keys);
  const std::int64_t padded = scores.padded_keys();
  Floats largest = hidden;
  for_each_vector(seen, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    Floats score = read(f32, data + at) * scale;
    if constexpr (Kind == Scores::Mask::additive) score = score + read(f32, mask + at);
    if constexpr (Kind == Scores::Mask::boolean) {
      const auto masked = hn::RebindMask(f32, read(u32, mask + at) == hn::Zero(u32));
      score = hn::IfThenElse(masked, hidden, score);
    }
    if (width < lanes) score = hn::IfThenElse(hn::FirstN(f32, width), score, hidden);
    write(score, data + at);
    largest = hn::Max(score, largest);
  });
  for (std::int64_t at = round_up(seen, lanes); at < padded; at += lanes) write(hidden, data + at);
  return hn::GetLane(hn::MaxOfLanes(f32, largest));
}

template <Scores::Mask Kind>
void mask_rows(const RowScores scores, float* largest) {
  for (std::int64_t row = 0; row < scores.rows; ++row) largest[row] = mask_row<Kind>(scores, row);
}

/// Two vectors as bfloat16. Ties round up, and a NaN may be lost, which the row's total keeps.
HWY_INLINE void write_weights(Floats first, Floats second, std::uint16_t* to) {
  const Words half = hn::Set(u32, 0x8000);
  write_upper_halves(hn::BitCast(u32, first) + half, hn::BitCast(u32, second) + half, to);
}

/// e^(score - shift). Subtracting first keeps a row of huge scores exact.
HWY_INLINE Floats weight_of(Floats score, Floats shift) {
  return fast_exp2((score - shift) * splat(std::numbers::log2e_v<float>));
}

/// Returns the sum of the weights.
HWY_INLINE float weigh_row(float* row, std::int64_t count, Floats shift) {
  auto* const weights = reinterpret_cast<std::uint16_t*>(row);
  Floats total = hn::Zero(f32);
  for (std::int64_t at = 0; at < count; at += 2 * lanes) {
    const Floats first = weight_of(read(f32, row + at), shift);
    const Floats second = weight_of(read(f32, row + at + lanes), shift);
    total = total + (first + second);
    write_weights(first, second, weights + at);
  }
  return sum_of_lanes(total);
}

HWY_INLINE void scale_row(float* row, std::int64_t count, float factor) {
  for (std::int64_t at = 0; at < count; at += lanes) {
    write(read(f32, row + at) * splat(factor), row + at);
  }
}

// Each step takes all the rows before the next starts, so that their reductions overlap.
inline void row_softmax_update(const RowScores& scores, const RowSoftmax& state) {
  using enum Scores::Mask;
  float shifts[RowScores::max_rows];
  float decays[RowScores::max_rows];
  const Scores::Mask kind = scores.mask_kind;
  (kind == none      ? mask_rows<none>
   : kind == boolean ? mask_rows<boolean>
                     : mask_rows<additive>)(scores, shifts);

  for_each_vector(scores.rows, [&](std::int64_t row, std::int64_t width) TENSLET_LANES {
    const Floats before =
        scores.is_first ? splat(-infinity) : read(f32, state.largest + row, width);
    const Floats largest = hn::Max(before, read(f32, shifts + row, width));
    write(largest, state.largest + row, width);
    // A query that has seen no key yet must not subtract infinity from infinity.
    const Floats shift = hn::IfThenZeroElse(largest == splat(-infinity), largest);
    write(shift, shifts + row);
    write(exp_of_negative(before - shift), decays + row);
  });

  const std::int64_t padded = scores.padded_keys();
  for (std::int64_t row = 0; row < scores.rows; ++row) {
    float total = weigh_row(scores.data + row * scores.pitch, padded, splat(shifts[row]));
    if (!scores.is_first) {
      total += state.total[row] * decays[row];
      scale_row(state.output + row * state.pitch, state.value_dim, decays[row]);
    }
    state.total[row] = total;
  }
}

inline void row_softmax_finalize(const RowSoftmax& state, std::int64_t rows) {
  for (std::int64_t row = 0; row < rows; ++row) {
    float* const output = state.output + row * state.pitch;
    if (state.total[row] == 0) {
      std::fill_n(output, state.value_dim, 0.0F);
    } else {
      scale_row(output, state.value_dim, 1 / state.total[row]);
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
