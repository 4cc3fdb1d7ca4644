// Sample, as ir/sampling.hpp describes it. One thread draws for a row, which it holds as floats.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <span>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"
#include "ir/sampling.hpp"

namespace tenslet::cpu {
namespace {

namespace sampling = ir::sampling;
using ir::Op;
using Limits = std::numeric_limits<float>;

constexpr std::int32_t no_token = -1;

struct RowSettings {
  float temperature;
  std::int32_t top_k;
  float top_p;
  float min_p;
  /// The arguments of `Op::random`.
  std::array<Word, 3> generator;

  bool is_valid() const { return temperature >= 0 && top_k >= 0 && top_p >= 0 && min_p >= 0; }
};

/// One value as every element of a block operation's argument.
class Uniform {
 public:
  explicit Uniform(float value) { words_.fill(ir::word(value)); }
  operator Argument() const { return {words_.data(), Argument::uniform}; }

 private:
  std::array<Word, max_lanes> words_{};
};

Word* words(float* values) { return reinterpret_cast<Word*>(values); }
Argument varying(float* values) { return {words(values), Argument::varying}; }

/// The position at which the cumulative weights pass a share of their total. Its weight is not
/// zero.
template <class Weight>
std::int64_t invert_cumulative_sum(std::span<const Weight> weights, Word random_bits) {
  const double target =
      (random_bits >> 8) * 0x1p-24 * std::reduce(weights.begin(), weights.end(), 0.0);
  std::int64_t chosen = 0;
  double before = 0;
  for (std::int64_t at = 0; at < std::ssize(weights) && before <= target; ++at) {
    if (weights[at] > 0) chosen = at;
    before += weights[at];
  }
  return chosen;
}

class RowSampler {
 public:
  /// Both arrays have room for whole segments.
  RowSampler(const Routines& simd, const MatrixView& row, float* logits, float* weights)
      : simd_(simd),
        vocabulary_(row.columns),
        length_(sampling::segment_length(vocabulary_)),
        segments_(sampling::segment_count(vocabulary_)),
        logits_(logits),
        weights_(weights) {
    simd_.load(row, logits_, 0);
    std::fill(logits_ + vocabulary_, logits_ + segments_ * length_, -Limits::infinity());
    for (std::int64_t segment = 0; segment < segments_; ++segment) {
      maxima_[segment] = maximum(logits_ + segment * length_, length_);
    }
    largest_ = maximum(maxima_.data(), segments_);
  }

  std::int64_t draw(const RowSettings& settings) {
    if (!settings.is_valid() || !std::isfinite(largest_)) return no_token;
    if (settings.temperature == 0) {
      const std::int64_t first = find_largest(maxima_.data(), segments_) * length_;
      return first + find_largest(logits_ + first, length_);
    }
    const bool has_top_k = settings.top_k > 0 && settings.top_k < vocabulary_;
    floor_ = has_top_k ? kth_largest(settings.top_k) : -Limits::infinity();
    const float scale = std::clamp(1 / settings.temperature, Limits::min(), Limits::max());
    compute_weights(scale);
    const double total = weigh();

    for (std::int64_t round = 0;; ++round) {
      const std::int64_t token = propose(settings, round);
      const float logit = logits_[token];
      if (logit == largest_) return token;
      const bool passes_min_p = std::exp((logit - largest_) * scale) >= settings.min_p;
      if (passes_min_p && settings.top_p >= 1) return token;
      floor_ = logit;
      reaches_floor_ = Op::less;
      const double above = weigh();
      if (passes_min_p && above < settings.top_p * total) return token;
    }
  }

 private:
  float maximum(float* values, std::int64_t count) const {
    return std::bit_cast<float>(simd_.fold(Op::maximum, ir::Type::f32, words(values), count));
  }

  std::int64_t find_largest(float* values, std::int64_t count) const {
    return simd_.find_maximum(ir::Type::f32, words(values), count, ir::word(largest_));
  }

  /// It takes `weights_` as scratch memory.
  float kth_largest(std::int64_t k) const {
    const auto select = [&](float* end) {
      std::nth_element(weights_, weights_ + k - 1, end, std::greater());
      return weights_[k - 1];
    };
    const float bound = k <= segments_ ? select(std::copy_n(maxima_.data(), segments_, weights_))
                                       : -Limits::infinity();
    float* end = weights_;
    for (std::int64_t segment = 0; segment < segments_; ++segment) {
      if (maxima_[segment] < bound) continue;
      const float* first = logits_ + segment * length_;
      end = std::copy_if(first, first + length_, end, [&](float logit) { return logit >= bound; });
    }
    return select(end);
  }

  void compute_weights(float scale) const {
    const std::int64_t count = segments_ * length_;
    simd_.operation(Op::subtract, ir::Type::f32)(varying(logits_), Uniform(largest_), {}, count,
                                                 words(weights_));
    simd_.operation(Op::multiply, ir::Type::f32)(varying(weights_), Uniform(scale), {}, count,
                                                 words(weights_));
    simd_.softmax(weights_, count, false, weights_);
  }

  /// Zeroes the weights below the floor, in the segments that keep any. Returns the mass left.
  double weigh() {
    const BlockOperation compare = simd_.operation(reaches_floor_, ir::Type::f32);
    const BlockOperation select = simd_.operation(Op::select, ir::Type::i32);
    const Uniform floor(floor_);
    const Uniform zero(0);
    std::array<Word, sampling::max_segment_length> kept;
    double total = 0;
    for (std::int64_t segment = 0; segment < segments_; ++segment) {
      masses_[segment] = 0;
      if (maxima_[segment] < floor_) continue;
      float* weights = weights_ + segment * length_;
      compare(floor, varying(logits_ + segment * length_), {}, length_, kept.data());
      select({kept.data(), Argument::varying}, varying(weights), zero, length_, words(weights));
      masses_[segment] = simd_.sum(words(weights), length_);
      total += masses_[segment];
    }
    return total;
  }

  std::int64_t propose(const RowSettings& settings, std::int64_t round) const {
    std::array<Word, max_lanes> bits;
    simd_.random_bits(settings.generator.data(), 2 * round, 2, bits.data());
    const std::int64_t first =
        length_ * invert_cumulative_sum<double>(std::span(masses_).first(segments_), bits[0]);
    return first +
           invert_cumulative_sum<float>({weights_ + first, weights_ + first + length_}, bits[1]);
  }

  const Routines& simd_;
  std::int64_t vocabulary_;
  std::int64_t length_;
  std::int64_t segments_;
  float* logits_;
  float* weights_;
  std::array<float, sampling::max_segments> maxima_;
  std::array<double, sampling::max_segments> masses_;
  float largest_;
  /// A token is kept if `floor_` compares so with its logit.
  float floor_ = 0;
  Op reaches_floor_ = Op::less_equal;
};

class SampleKernel final : public Kernel {
 public:
  SampleKernel(const Machine& machine, const ir::Problem& problem)
      : Kernel(machine, "sample"),
        operands_(operands_of(problem)),
        rows_(operands_[sampling::logits].shape[0]),
        vocabulary_(operands_[sampling::logits].shape[1]),
        grain_(grain_for(vocabulary_)) {
    const std::int64_t padded = round_up(vocabulary_, sampling::segment_length(vocabulary_));
    logits_ = reserve(padded, pool_.workers(rows_, grain_));
    weights_ = reserve(padded, pool_.workers(rows_, grain_));
  }

  void run(const Call& call) const override {
    pool_.split(rows_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t row = begin; row < end; ++row) draw(call, row, worker);
    });
  }

 private:
  template <class T>
  T& element(const Call& call, sampling::Operand operand, std::int64_t row, int column = 0) const {
    const Strides& strides = operands_[operand].strides;
    return reinterpret_cast<T*>(call.operands[operand])[row * strides[0] + column * strides[-1]];
  }

  void draw(const Call& call, std::int64_t row, int worker) const {
    const RowSettings settings{.temperature = element<float>(call, sampling::temperature, row),
                               .top_k = element<std::int32_t>(call, sampling::top_k, row),
                               .top_p = element<float>(call, sampling::top_p, row),
                               .min_p = element<float>(call, sampling::min_p, row),
                               .generator = {element<Word>(call, sampling::seed, row),
                                             element<Word>(call, sampling::seed, row, 1),
                                             element<Word>(call, sampling::counter, row)}};
    const Tile tile{.origin = {row}, .columns = {1, vocabulary_}};
    RowSampler sampler(simd_, tile.of(operands_[sampling::logits], call.operands[sampling::logits]),
                       logits_.of(call, worker), weights_.of(call, worker));
    element<std::int32_t>(call, sampling::tokens, row) =
        static_cast<std::int32_t>(sampler.draw(settings));
  }

  std::vector<ir::Operand> operands_;
  std::int64_t rows_;
  std::int64_t vocabulary_;
  std::int64_t grain_;
  Buffer<float> logits_;
  Buffer<float> weights_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Sample&,
                                    const ir::Problem& problem) {
  return std::make_unique<SampleKernel>(machine, problem);
}

}  // namespace tenslet::cpu
