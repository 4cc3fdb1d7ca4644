#include <algorithm>
#include <cmath>
#include <limits>

#include "cases/reference/ops.hpp"

namespace tenslet::reference {
namespace {

constexpr double unit = roundoff(float32);
constexpr double hidden = -std::numeric_limits<double>::infinity();

/// One head of q, k or v, with the sizes of each row that the error bounds need.
struct Head {
  struct Sizes {
    double length = 0;
    double error_length = 0;
    double peak = 0;
    double peak_error = 0;
  };

  explicit Head(const Array& matrix) : width(matrix.size(1)), sizes(matrix.size(0)) {
    Reader reader(matrix);
    values.reserve(matrix.numel());
    for (Sizes& row : sizes) {
      for (std::int64_t i = 0; i < width; ++i) {
        const auto [value, error] = reader.next();
        values.push_back(value);
        row.length += value * value;
        row.error_length += error * error;
        row.peak = std::max(row.peak, std::abs(value));
        row.peak_error = std::max(row.peak_error, error);
      }
      row.length = std::sqrt(row.length);
      row.error_length = std::sqrt(row.error_length);
    }
  }

  const double* row(std::int64_t index) const { return values.data() + index * width; }

  std::int64_t width;
  std::vector<Sizes> sizes;
  std::vector<double> values;
};

Real score(const Head& q, std::int64_t query, const Head& k, std::int64_t key, double scale) {
  const double* a = q.row(query);
  const double* b = k.row(key);
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (std::int64_t i = 0; i < q.width; ++i) total += a[i] * b[i];
  // The product of the lengths bounds the sum of the terms' magnitudes.
  const Head::Sizes& left = q.sizes[query];
  const Head::Sizes& right = k.sizes[key];
  const double error = summation_error(q.width) * left.length * right.length +
                       left.error_length * (right.length + right.error_length) +
                       left.length * right.error_length;
  return {total * scale, error * std::abs(scale)};
}

Real masked(Real plain, Real mask, DType dtype) {
  if (dtype == bool_) return mask.value != 0 ? plain : Real{hidden, 0};
  // A mask such as the least float32 swallows the score, and leaves all such keys exactly level.
  if (std::abs(mask.value) > 0x1p100) return {plain.value + mask.value, 0};
  return {plain.value + mask.value, plain.error + mask.error + 4 * unit * std::abs(mask.value)};
}

/// Writes the average of v's rows, weighted by the softmax of `scores`.
void attend(const std::vector<Real>& scores, const Head& v, DType dtype, Real* out) {
  double peak = hidden;
  for (const Real x : scores) peak = std::isnan(x.value) ? x.value : std::max(peak, x.value);
  if (peak == hidden) return;
  std::vector<double> sums(v.width);
  double total = 0;
  double total_error = 0;
  double magnitude = 0;
  double squares = 0;
  double error = 0;
  for (std::int64_t key = 0; key < std::ssize(scores); ++key) {
    const double weight = std::exp(scores[key].value - peak);
    if (weight == 0) continue;
    const double* row = v.row(key);
#pragma omp simd
    for (std::int64_t i = 0; i < v.width; ++i) sums[i] += weight * row[i];
    const double slip = scores[key].error + (8 + 3 * (peak - scores[key].value)) * unit;
    // A float16 weight below the normal range keeps its distance from its neighbours.
    const double underflow = dtype == float16 && weight < 0x1p-14 ? std::min(weight, 0x1p-25) : 0;
    const double weight_error = weight * slip * (1 + slip) + underflow;
    const double term = weight * v.sizes[key].peak;
    total += weight;
    total_error += weight_error;
    magnitude += term;
    squares += term * term;
    error += weight_error * v.sizes[key].peak + weight * v.sizes[key].peak_error;
  }
  // Weights are rounded to the dtype before the second product. Over many keys those roundings
  // add up like a random walk, of which this allows seven standard deviations or more.
  error += roundoff(dtype) * std::min(magnitude, 4 * std::sqrt(squares));
  error += summation_error(std::ssize(scores)) * magnitude;
  // The total may be of the weights before that rounding, or after it.
  const double relative =
      total_error / total + roundoff(dtype) + summation_error(std::ssize(scores));
  for (std::int64_t i = 0; i < v.width; ++i) {
    out[i] = computed(sums[i] / total, (error + relative * std::abs(sums[i])) / total);
  }
}

}  // namespace

Array attention(const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  const std::int64_t heads = q.size(1);
  const std::int64_t queries = q.size(2);
  const std::int64_t keys = k.size(2);
  const double scale = options.scale ? *options.scale : 1 / std::sqrt(q.size(3));
  std::int64_t diagonal = keys;
  if (options.causal == Causal::top_left) diagonal = 0;
  if (options.causal == Causal::bottom_right) diagonal = keys - queries;

  Array result({q.size(0), heads, queries, v.size(3)}, q.dtype());
  const Array mask = options.mask.value_or(Array(true));
  Reader masks(mask.expand({q.size(0), heads, queries, keys}));
  std::vector<Real> scores(keys);
  Real* out = result.data();
  for (std::int64_t batch = 0; batch < q.size(0); ++batch) {
    for (std::int64_t head = 0; head < heads; ++head) {
      const std::int64_t key_head = head / (heads / k.size(1));
      const Head q_head(q.select(0, batch).select(0, head));
      const Head k_head(k.select(0, batch).select(0, key_head));
      const Head v_head(v.select(0, batch).select(0, key_head));
      for (std::int64_t query = 0; query < queries; ++query) {
        for (std::int64_t key = 0; key < keys; ++key) {
          const Real entry = options.mask ? masks.next() : Real{1};
          scores[key] = key > query + diagonal
                            ? Real{hidden, 0}
                            : masked(score(q_head, query, k_head, key, scale), entry, mask.dtype());
        }
        attend(scores, v_head, q.dtype(), out);
        out += v.size(3);
      }
    }
  }
  return result;
}

}  // namespace tenslet::reference
