#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "cases/reference/ops.hpp"
#include "cases/reference/philox.hpp"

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

/// One query, with all that it attends to.
struct Row {
  /// Row-major positions in [batch, heads, queries] and in [batch, key heads].
  std::int64_t position;
  std::int64_t key_head;
  std::int64_t query;
  const Head& q;
  const Head& k;
  const Head& v;
  const std::vector<Real>& scores;
  /// What dropout multiplies each weight by.
  const std::vector<double>& factors;

  double peak() const {
    double most = hidden;
    for (const Real x : scores) most = std::isnan(x.value) ? x.value : std::max(most, x.value);
    return most;
  }
};

/// The relative error of exp(score - peak).
double slip_of(Real score, double peak) {
  const double slip = score.error + (8 + 3 * (peak - score.value)) * unit;
  return slip * (1 + slip);
}

/// A float16 below the normal range keeps its distance from its neighbours.
double underflow_of(double magnitude, DType dtype) {
  return dtype == float16 && magnitude < 0x1p-14 ? std::min(magnitude, 0x1p-25) : 0;
}

double scale_of(const Array& q, const AttentionOptions& options) {
  return options.scale ? *options.scale : 1 / std::sqrt(q.size(3));
}

void draw_factors(std::int64_t position, const AttentionOptions& options,
                  std::vector<double>& factors) {
  const std::uint32_t seed = philox({static_cast<std::uint32_t>(position)}, options.seed)[0];
  for (std::uint32_t key = 0; key < factors.size(); ++key) {
    std::uint32_t bits = seed ^ key * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x21f0aaadU;
    bits = (bits ^ bits >> 15) * 0x735a2d97U;
    factors[key] = bits < std::floor(options.dropout * 0x1p32) ? 0 : 1 / (1 - options.dropout);
  }
}

void for_each_row(const Array& q, const Array& k, const Array& v, const AttentionOptions& options,
                  const std::function<void(const Row&)>& body) {
  const std::int64_t heads = q.size(1);
  const std::int64_t queries = q.size(2);
  const std::int64_t keys = k.size(2);
  const double scale = scale_of(q, options);
  std::int64_t diagonal = keys;
  if (options.causal == Causal::top_left) diagonal = 0;
  if (options.causal == Causal::bottom_right) diagonal = keys - queries;

  const Array mask = options.mask.value_or(Array(true));
  Reader masks(mask.expand({q.size(0), heads, queries, keys}));
  std::vector<Real> scores(keys);
  std::vector<double> factors(keys, 1);
  std::int64_t position = 0;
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
        if (options.dropout > 0) draw_factors(position, options, factors);
        body({position++, batch * k.size(1) + key_head, query, q_head, k_head, v_head, scores,
              factors});
      }
    }
  }
}

/// Writes the average of v's rows, weighted by the softmax of the scores.
void attend(const Row& query, DType dtype, Real* out) {
  const std::vector<Real>& scores = query.scores;
  const Head& v = query.v;
  const double peak = query.peak();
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
    const double factor = query.factors[key];
    const double* row = v.row(key);
#pragma omp simd
    for (std::int64_t i = 0; i < v.width; ++i) sums[i] += factor * weight * row[i];
    const double weight_error = weight * slip_of(scores[key], peak) + underflow_of(weight, dtype);
    const double term = factor * weight * v.sizes[key].peak;
    total += weight;
    total_error += weight_error;
    magnitude += term;
    squares += term * term;
    error += factor * (weight_error * v.sizes[key].peak + weight * v.sizes[key].peak_error);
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

/// A row of a gradient: a sum of rows times coefficients that are rounded to the dtype.
class Combination {
 public:
  explicit Combination(std::int64_t width) : sums_(width) {}

  /// The coefficient's own error may lean the same way in every term. `noise` bounds a further one
  /// that is independent from term to term, and that adds up like a random walk.
  void add(Real coefficient, double noise, const Head& head, std::int64_t index) {
    const double* row = head.row(index);
#pragma omp simd
    for (std::int64_t i = 0; i < head.width; ++i) sums_[i] += coefficient.value * row[i];
    const Head::Sizes& sizes = head.sizes[index];
    magnitude_ += std::abs(coefficient.value) * sizes.peak;
    error_ += coefficient.error * sizes.peak + std::abs(coefficient.value) * sizes.peak_error;
    noise_ += noise * sizes.peak;
    noise_squares_ += noise * sizes.peak * noise * sizes.peak;
    ++terms_;
  }

  double operator[](std::int64_t i) const { return sums_[i]; }

  Real* write(Real* out) const {
    const double error = error_ + std::min(noise_, 3 * std::sqrt(noise_squares_)) +
                         summation_error(terms_) * magnitude_ + 0x1p-120;
    for (const double sum : sums_) *out++ = terms_ == 0 ? Real{} : computed(sum, error);
    return out;
  }

 private:
  std::vector<double> sums_;
  double magnitude_ = 0;
  double error_ = 0;
  double noise_ = 0;
  double noise_squares_ = 0;
  std::int64_t terms_ = 0;
};

/// The dot product of a row's result, as it was stored, with its gradient.
Real delta_of(const Real* result, const double* gradient, std::int64_t width, DType dtype) {
  double total = 0;
  double error = 0;
  double squares = 0;
  for (std::int64_t i = 0; i < width; ++i) {
    const double slip = loaded(result[i], dtype).error * std::abs(gradient[i]);
    total += result[i].value * gradient[i];
    error += slip;
    squares += slip * slip;
  }
  // The result's errors are independent, but for that of the total that divides all of it.
  return {total, std::min(error, 2 * std::sqrt(squares)) + 2 * roundoff(dtype) * std::abs(total)};
}

class Gradients {
 public:
  Gradients(const Array& q, const Array& k, const Array& result, const Array& gradient,
            double scale)
      : dtype_(q.dtype()),
        scale_(scale),
        result_(result),
        gradient_(gradient.reshape({-1, gradient.size(3)})),
        of_q_(q.shape(), dtype_),
        of_k_(k.numel() / k.size(3), Combination(k.size(3))),
        of_v_(of_k_.size(), Combination(result.size(3))) {}

  void add(const Row& row) {
    const double peak = row.peak();
    if (peak == hidden) return;
    double total = 0;
    double total_error = 0;
    for (const Real x : row.scores) {
      const double weight = std::exp(x.value - peak);
      total += weight;
      if (weight > 0) total_error += weight * slip_of(x, peak) + underflow_of(weight, dtype_);
    }
    const std::int64_t keys = std::ssize(row.scores);
    // The row's total may be of rounded weights, and its logarithm is rounded too.
    const double shared = total_error / total + summation_error(keys) + 32 * unit;
    const double rounding = 2 * roundoff(dtype_);
    const Real delta = delta_of(result_.data() + row.position * row.v.width,
                                gradient_.row(row.position), row.v.width, dtype_);

    Combination of_query(row.q.width);
    Combination mean_key(row.q.width);
    for (std::int64_t key = 0; key < keys; ++key) {
      const double weight = std::exp(row.scores[key].value - peak) / total;
      if (weight == 0) continue;
      const double slip = slip_of(row.scores[key], peak) + shared;
      const double kept = weight * row.factors[key];
      const std::int64_t at = row.key_head * keys + key;
      of_v_[at].add({kept, kept * slip},
                    kept * rounding + row.factors[key] * underflow_of(weight, dtype_), gradient_,
                    row.position);

      const Real product = score(gradient_, row.position, row.v, key, row.factors[key]);
      const double difference = product.value - delta.value;
      const double slope = weight * difference * scale_;
      const double gain = weight * std::abs(scale_);
      const Real coefficient{slope, std::abs(slope) * slip + gain * product.error};
      // The scale may be applied before the rounding, or after it.
      const double noise = std::abs(slope) * rounding +
                           std::max(1.0, std::abs(scale_)) * underflow_of(std::abs(slope), dtype_);
      of_query.add(coefficient, noise, row.k, key);
      mean_key.add({gain}, 0, row.k, key);
      of_k_[at].add(coefficient, noise + gain * delta.error, row.q, row.query);
    }
    Real* out = of_q_.data() + row.position * row.q.width;
    of_query.write(out);
    for (std::int64_t i = 0; i < row.q.width; ++i)
      out[i].error += delta.error * std::abs(mean_key[i]);
  }

  std::vector<Array> finish(const Shape& k, const Shape& v) const {
    const auto joined = [&](const std::vector<Combination>& rows, const Shape& shape) {
      Array array(shape, dtype_);
      Real* out = array.data();
      for (const Combination& row : rows) out = row.write(out);
      return array;
    };
    return {result_, of_q_, joined(of_k_, k), joined(of_v_, v)};
  }

 private:
  DType dtype_;
  double scale_;
  Array result_;
  Head gradient_;
  Array of_q_;
  std::vector<Combination> of_k_;
  std::vector<Combination> of_v_;
};

}  // namespace

Array attention(const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  Array result({q.size(0), q.size(1), q.size(2), v.size(3)}, q.dtype());
  for_each_row(q, k, v, options, [&](const Row& row) {
    attend(row, q.dtype(), result.data() + row.position * v.size(3));
  });
  return result;
}

std::vector<Array> attention_gradients(const Array& q, const Array& k, const Array& v,
                                       const Array& gradient, const AttentionOptions& options) {
  Gradients gradients(q, k, attention(q, k, v, options), gradient, scale_of(q, options));
  for_each_row(q, k, v, options, [&](const Row& row) { gradients.add(row); });
  return gradients.finish(k.shape(), v.shape());
}

}  // namespace tenslet::reference
