// What only training needs: a norm's gradient along a row, and attention's dropout and the gradient
// of its softmax down the columns of a panel.
#if defined(TENSLET_CPU_GRADIENTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSLET_CPU_GRADIENTS_INL
#undef TENSLET_CPU_GRADIENTS_INL
#else
#define TENSLET_CPU_GRADIENTS_INL
#endif

#include "backends/cpu/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenslet::cpu::HWY_NAMESPACE {

/// With y the normalised row and g its gradient, x's is (g - mean(g) - y * mean(g * y)) * scale,
/// where RMS norm lacks the second term.
inline void norm_gradient(const RowNormGradient& row, float* to) {
  const RowNorm norm = row.norm;
  const float* const x = row.x;
  const float* const gradient = row.gradient;
  const float* const addend = row.addend;
  double* const weight_totals = row.weight_totals;
  double* const bias_totals = row.bias_totals;
  const Moments moments = moments_of(x, norm);
  const Doubles mean = hn::Set(f64, moments.mean);
  const Doubles scale = hn::Set(f64, moments.scale);
  const auto weighted = [&](Doubles g, std::int64_t at, std::int64_t width) TENSLET_LANES {
    return norm.weight == nullptr ? g : g * read_doubles(norm.weight + at, width);
  };

  Doubles sums = hn::Zero(f64);
  Doubles products = hn::Zero(f64);
  for_each_vector<double_lanes>(norm.count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    const Doubles y = (read_doubles(x + at, width) - mean) * scale;
    const Doubles raw = read_doubles(gradient + at, width);
    if (weight_totals != nullptr) {
      write(hn::MulAdd(raw, y, read(f64, weight_totals + at, width)), weight_totals + at, width);
    }
    if (bias_totals != nullptr) {
      write(raw + read(f64, bias_totals + at, width), bias_totals + at, width);
    }
    const Doubles g = weighted(raw, at, width);
    sums = sums + g;
    products = hn::MulAdd(g, y, products);
  });
  const auto count = static_cast<double>(norm.count);
  const Doubles offset = hn::Set(f64, norm.centred ? sum_of_lanes(sums) / count : 0.0);
  const Doubles slope = hn::Set(f64, sum_of_lanes(products) / count * moments.scale);

  for_each_vector<double_lanes>(norm.count, [&](std::int64_t at, std::int64_t width) TENSLET_LANES {
    const Doubles g = weighted(read_doubles(gradient + at, width), at, width);
    Doubles result = hn::NegMulAdd(read_doubles(x + at, width) - mean, slope, g - offset) * scale;
    if (addend != nullptr) result = result + read_doubles(addend + at, width);
    write(hn::DemoteTo(f32_of_f64, result), to + at, width);
  });
}

/// What dropout multiplies the block's key number `key` by. See `ir::Attention`.
HWY_INLINE Floats dropout_factors(const Dropout& dropout, Words seeds, std::int64_t key) {
  const Word number = dropout.first_key + static_cast<Word>(key);
  Words bits = hn::Xor(seeds, hn::Set(u32, number * 0x9e3779b9U));
  bits = hn::Xor(bits, hn::ShiftRight<16>(bits)) * hn::Set(u32, 0x21f0aaadU);
  bits = hn::Xor(bits, hn::ShiftRight<15>(bits)) * hn::Set(u32, 0x735a2d97U);
  const auto dropped = hn::RebindMask(f32, bits < hn::Set(u32, dropout.threshold));
  return hn::IfThenZeroElse(dropped, splat(dropout.factor));
}

inline void drop(const Scores& weights, std::int64_t queries, const Dropout& dropout) {
  const Dropout local = dropout;
  const std::int64_t keys = weights.keys;
  for (std::int64_t column = 0; column < queries; column += lanes) {
    const Words seeds = read(u32, local.seeds + column);
    float* weight = weights.data + column;
    for (std::int64_t key = 0; key < keys; ++key, weight += tile_columns) {
      write(read(f32, weight) * dropout_factors(local, seeds, key), weight);
    }
  }
}

inline void column_dots(const float* a, const float* b, std::int64_t rows, float* to) {
  for (std::int64_t column = 0; column < tile_columns; column += lanes) {
    Floats total = hn::Zero(f32);
    for (std::int64_t at = column; at < rows * tile_columns; at += tile_columns) {
      total = hn::MulAdd(read(f32, a + at), read(f32, b + at), total);
    }
    write(total, to + column);
  }
}

inline void weigh_gradients(const Scores& scores, const SoftmaxGradient& panel,
                            const Dropout& dropout, float* gradients) {
  const Dropout local = dropout;
  const bool drops = local.seeds != nullptr;
  const std::int64_t keys = scores.keys;
  const Floats scale = splat(scores.scale);
  for (std::int64_t column = 0; column < panel.queries; column += lanes) {
    mask_scores(scores, column);
    const Floats largest = read(f32, panel.largest + column);
    const Floats log_total = read(f32, panel.log_total + column);
    const Floats delta = read(f32, panel.delta + column);
    const Words seeds = drops ? read(u32, local.seeds + column) : hn::Zero(u32);
    float* score = scores.data + column;
    float* gradient = gradients + column;
    for (std::int64_t key = 0; key < keys; ++key, score += tile_columns, gradient += tile_columns) {
      const Floats masked = read(f32, score);
      const Floats weight = exp_of_negative(masked - largest - log_total);
      const Floats factor = drops ? dropout_factors(local, seeds, key) : splat(1);
      write(weight * factor, score);
      const Floats slope = weight * scale * hn::MulSub(read(f32, gradient), factor, delta);
      // A hidden key's value may be NaN, which a weight of zero would pass on.
      write(hn::IfThenZeroElse(masked == splat(-infinity), slope), gradient);
    }
  }
}

}  // namespace tenslet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
