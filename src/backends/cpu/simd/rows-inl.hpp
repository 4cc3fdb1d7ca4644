// Softmax and norms along a row, and attention's softmax down the columns of a panel.
#if defined(TENSLET_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_ROWS_INL
#undef TENSLET_CPU_ROWS_INL
#else
#define TENSLET_CPU_ROWS_INL
#endif

#include "backends/cpu/simd/math-inl.hpp"
#include "backends/cpu/simd/operations-inl.hpp"
#include "ir/fp8.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

inline void add(const float* a, const float* b, std::int64_t count, float* to) {
  for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    write(read(f32, a + at, width) + read(f32, b + at, width), to + at, width);
  });
}

inline float scale_to_limit(const float* row, std::int64_t count, float limit, float* to) {
  // Magnitudes are ordered as their bits are, and NaN's are the highest.
  Integers peaks = hn::Zero(i32);
  for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    peaks = hn::Max(peaks, hn::BitCast(i32, hn::Abs(read(f32, row + at, width))));
  });
  const float peak = hn::GetLane(hn::BitCast(f32, hn::MaxOfLanes(i32, peaks)));
  const float scale = peak / limit < ir::least_scale ? ir::least_scale : peak / limit;
  const Floats reciprocal = splat(1 / scale);
  for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    write(read(f32, row + at, width) * reciprocal, to + at, width);
  });
  return scale;
}

/// Lanes past the end of the row are minus infinity.
HWY_INLINE Floats read_logits(const float* from, std::int64_t width) {
  const Floats x = read(f32, from, width);
  return width == lanes ? x : hn::IfThenElse(hn::FirstN(f32, width), x, splat(-infinity));
}

/// Whether or not a NaN survives this, it reaches the total, and so the whole row.
HWY_INLINE Floats largest_logit(const float* row, std::int64_t count) {
  Floats largest = splat(-infinity);
  for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    largest = hn::Max(largest, read_logits(row + at, width));
  });
  return hn::MaxOfLanes(f32, largest);
}

/// The sum of exp(x - largest). The terms go to `to`, unless it is null.
HWY_INLINE double total_weight(const float* row, std::int64_t count, Floats largest, float* to) {
  // Short runs are summed as floats, and the runs as doubles.
  constexpr std::int64_t run = 32 * lanes;
  double total = 0;
  for (std::int64_t first = 0; first < count; first += run) {
    Floats subtotal = hn::Zero(f32);
    for_each_vector(std::min(run, count - first),
                    [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
                      const Floats x = read_logits(row + first + at, width);
                      const Floats weight = exp_of_negative(x - largest);
                      subtotal = subtotal + weight;
                      if (to != nullptr) write(weight, to + first + at, width);
                    });
    total += sum_of_lanes(subtotal);
  }
  return total;
}

inline Normalizer normalizer(const float* row, std::int64_t count) {
  const Floats largest = largest_logit(row, count);
  const double total = total_weight(row, count, largest, nullptr);
  return {hn::GetLane(largest), static_cast<float>(std::log(total))};
}

inline void softmax(const float* row, std::int64_t count, bool log, float* to) {
  if (log) {
    const Normalizer terms = normalizer(row, count);
    const Floats largest = splat(terms.largest);
    const Floats log_total = splat(terms.log_total);
    for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
      write(read(f32, row + at, width) - largest - log_total, to + at, width);
    });
  } else {
    const double total = total_weight(row, count, largest_logit(row, count), to);
    const Floats reciprocal = splat(static_cast<float>(1 / total));
    for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
      write(read(f32, to + at, width) * reciprocal, to + at, width);
    });
  }
}

/// A norm takes x to (x - mean) * scale.
struct Moments {
  double mean;
  double scale;
};

/// They are taken in doubles, about the first element, so they neither cancel nor overflow.
HWY_INLINE Moments moments_of(const float* row, const RowNorm& norm) {
  const std::int64_t count = norm.count;
  const Doubles origin = hn::Set(f64, norm.centred ? row[0] : 0.0);
  Doubles sums = hn::Zero(f64);
  Doubles squares = hn::Zero(f64);
  for_each_vector<double_lanes>(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    Doubles x = read_doubles(row + at, width) - origin;
    if (width < double_lanes) x = hn::IfThenElseZero(hn::FirstN(f64, width), x);
    sums = sums + x;
    squares = hn::MulAdd(x, x, squares);
  });
  const double offset = norm.centred ? sum_of_lanes(sums) / static_cast<double>(count) : 0.0;
  const double variance = sum_of_lanes(squares) / static_cast<double>(count) - offset * offset;
  return {hn::GetLane(origin) + offset, 1 / std::sqrt(std::max(variance, 0.0) + norm.epsilon)};
}

/// The mean of `term(x)` over a row.
template <class Term>
HWY_INLINE float mean_of(const float* row, std::int64_t count, const Term& term) {
  Floats sums = hn::Zero(f32);
  for_each_vector(count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    const Floats value = term(read(f32, row + at, width));
    sums = sums + (width < lanes ? hn::IfThenElseZero(hn::FirstN(f32, width), value) : value);
  });
  return sum_of_lanes(sums) / static_cast<float>(count);
}

/// Returns false, and writes nothing, if the squares leave the range of a float.
HWY_INLINE bool normalize_in_floats(const float* row, const RowNorm norm, float* to) {
  const Floats origin = splat(norm.centred ? row[0] : 0);
  const auto offset = [&](Floats x) TENSLET_LANES { return x - origin; };
  const Floats mean = origin + splat(norm.centred ? mean_of(row, norm.count, offset) : 0);
  const auto square = [&](Floats x) TENSLET_LANES { return (x - mean) * (x - mean); };
  const float variance = mean_of(row, norm.count, square) + norm.epsilon;
  if (!(variance > 0x1p-100F && variance < infinity)) return false;
  const Floats scale = splat(1 / std::sqrt(variance));
  for_each_vector(norm.count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    Floats y = (read(f32, row + at, width) - mean) * scale;
    if (norm.weight != nullptr) y = y * read(f32, norm.weight + at, width);
    if (norm.bias != nullptr) y = y + read(f32, norm.bias + at, width);
    write(y, to + at, width);
  });
  return true;
}

inline void normalize(const float* row, const RowNorm& norm, float* to) {
  if (norm.is_half && normalize_in_floats(row, norm, to)) return;
  const float* const weight = norm.weight;
  const float* const bias = norm.bias;
  const Moments moments = moments_of(row, norm);
  const Doubles mean = hn::Set(f64, moments.mean);
  const Doubles scale = hn::Set(f64, moments.scale);
  for_each_vector<double_lanes>(norm.count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    auto y = hn::DemoteTo(f32_of_f64, (read_doubles(row + at, width) - mean) * scale);
    if (weight != nullptr) y = y * read(f32_of_f64, weight + at, width);
    if (bias != nullptr) y = y + read(f32_of_f64, bias + at, width);
    write(y, to + at, width);
  });
}

/// Scales and masks one vector of columns, and returns the largest score in each.
template <Scores::Mask Kind>
HWY_INLINE Floats mask_scores(const Scores& scores, std::int64_t column) {
  float* const data = scores.data + column;
  const Word* const mask = Kind == Scores::Mask::none ? nullptr : scores.mask + column;
  const Floats scale = splat(scores.scale);
  const Floats hidden = splat(-infinity);
  const std::int64_t keys = scores.keys;
  const std::int64_t last_seen_by_all = scores.diagonal + column;
  Floats largest = hidden;
  for (std::int64_t key = 0; key < keys; ++key) {
    const std::int64_t at = key * tile_columns;
    Floats score = read(f32, data + at) * scale;
    if constexpr (Kind == Scores::Mask::additive) score = score + read(f32, mask + at);
    if constexpr (Kind == Scores::Mask::boolean) {
      const auto masked = hn::RebindMask(f32, read(u32, mask + at) == hn::Zero(u32));
      score = hn::IfThenElse(masked, hidden, score);
    }
    if (key > last_seen_by_all) {
      const auto too_early = hn::FirstN(f32, std::min(lanes, key - last_seen_by_all));
      score = hn::IfThenElse(too_early, hidden, score);
    }
    write(score, data + at);
    largest = hn::Max(score, largest);
  }
  return largest;
}

inline Floats mask_scores(const Scores& scores, std::int64_t column) {
  using enum Scores::Mask;
  if (scores.mask_kind == none) return mask_scores<none>(scores, column);
  if (scores.mask_kind == boolean) return mask_scores<boolean>(scores, column);
  return mask_scores<additive>(scores, column);
}

inline void softmax_update(const Scores& scores, const OnlineSoftmax& state) {
  for (std::int64_t column = 0; column < state.queries; column += lanes) {
    const Floats here = mask_scores(scores, column);
    const Floats before = read(f32, state.largest + column);
    const Floats largest = hn::Max(before, here);
    write(largest, state.largest + column);
    // A query that has seen no key yet must not subtract infinity from infinity.
    const Floats shift = hn::IfThenZeroElse(largest == splat(-infinity), largest);

    Floats total = hn::Zero(f32);
    float* score = scores.data + column;
    for (std::int64_t left = scores.keys; left > 0; --left, score += tile_columns) {
      const Floats weight = exp_of_negative(read(f32, score) - shift);
      write(weight, score);
      total = total + weight;
    }

    const Floats decay = exp_of_negative(before - shift);
    write(hn::MulAdd(read(f32, state.total + column), decay, total), state.total + column);
    float* output = state.output + column;
    for (std::int64_t left = state.value_dim; left > 0; --left, output += tile_columns) {
      write(read(f32, output) * decay, output);
    }
  }
}

inline void softmax_finalize(const OnlineSoftmax& state) {
  for (std::int64_t column = 0; column < state.queries; column += lanes) {
    const Floats total = read(f32, state.total + column);
    const Floats reciprocal = splat(1) / total;
    float* output = state.output + column;
    for (std::int64_t left = state.value_dim; left > 0; --left, output += tile_columns) {
      write(hn::IfThenZeroElse(total == hn::Zero(f32), read(f32, output) * reciprocal), output);
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
