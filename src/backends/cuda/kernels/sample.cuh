// The second of Sample's two kernels: the rounds of ir/sampling.hpp, on a block of 1,024 threads.
// Thread s holds the maximum and the mass of segment s. In a pass, a warp loads a segment at a
// time.
//
// On flat logits, top-p skips no segment, and one multiprocessor takes 8 us for 128,000. So a
// row has several blocks while the card has room. Each makes the same first draw, and weighs a
// share of the segments. The last to finish goes on alone, and none waits for another. A segment's
// mass is the same bits whichever block weighs it.
#pragma once

#include "math.cuh"
#include "sample_segments.cuh"

namespace tenslet {

inline constexpr int sample_threads = warp_size * warp_size;

/// Each warp's value, in the lane of that number of every warp.
template <class T>
TS_DEVICE T exchange_among_warps(T value) {
  __shared__ T values[warp_size];
  if (threadIdx.x % warp_size == 0) values[threadIdx.x / warp_size] = value;
  __syncthreads();
  value = values[threadIdx.x % warp_size];
  __syncthreads();
  return value;
}

/// As `team_reduce` over the block, but the warps' values are combined by shuffles too.
template <class T, class Combine>
TS_DEVICE T block_reduce(T value, Combine combine) {
  value = team_reduce<warp_size, warp_size>(value, combine);
  return team_reduce<warp_size, warp_size>(exchange_among_warps(value), combine);
}

TS_DEVICE float block_sum(float value) {
  return block_reduce(value, [](float a, float b) { return a + b; });
}

/// The sum over this lane and those before it.
template <class T>
TS_DEVICE T inclusive_scan(T value) {
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const T earlier = __shfl_up_sync(all_lanes, value, distance);
    if (threadIdx.x % warp_size >= distance) value += earlier;
  }
  return value;
}

/// The last lane with a weight whose predecessors' add up to at most `target`, or else the first
/// with a weight. `sums` is the weights' inclusive scan.
TS_DEVICE int lane_at(float weight, float sums, float target) {
  const float before = __shfl_up_sync(all_lanes, sums, 1);
  const u32 weighty = __ballot_sync(all_lanes, weight > 0);
  const u32 reached = __ballot_sync(all_lanes, before <= target) & weighty;
  return reached != 0 ? 31 - __clz(reached) : __ffs(weighty) - 1;
}

/// The thread at which the cumulative weights pass a share of their total. Its weight is not zero.
TS_DEVICE int invert_cumulative_sum(float weight, float share) {
  __shared__ int chosen;
  const float sums = inclusive_scan(weight);
  const float warp_weight = exchange_among_warps(__shfl_sync(all_lanes, sums, warp_size - 1));
  const float warp_sums = inclusive_scan(warp_weight);
  const float target = share * __shfl_sync(all_lanes, warp_sums, warp_size - 1);
  const int warp = lane_at(warp_weight, warp_sums, target);
  if (threadIdx.x / warp_size == warp) {
    const float before = warp == 0 ? 0 : __shfl_sync(all_lanes, warp_sums, warp - 1);
    const int lane = lane_at(weight, sums, target - before);
    if (threadIdx.x % warp_size == 0) chosen = warp * warp_size + lane;
  }
  __syncthreads();
  return chosen;
}

/// Radix selection of the k-th largest of the values that `for_each(body)` visits over the block,
/// which are at least k. It settles the top `passes` bytes of that value, and gives a floor: the
/// least float that shares them.
template <int passes, class ForEach>
TS_DEVICE float radix_select(int k, ForEach for_each) {
  constexpr int digits = 256;
  constexpr int digits_per_lane = digits / warp_size;
  constexpr u32 sign = 0x80000000;
  // Keys descend as values ascend, so the k-th largest value has the k-th smallest key.
  const auto flip = [](u32 bits) { return (bits & sign) != 0 ? bits : bits ^ ~sign; };
  __shared__ Vector<int, digits_per_lane> histograms[passes][warp_size];
  // The digit of the k-th value, and its rank among the values that have that digit.
  __shared__ u32 found_digit;
  __shared__ int found_rank;
  if (threadIdx.x < passes * warp_size)
    histograms[threadIdx.x / warp_size][threadIdx.x % warp_size] = {};
  __syncthreads();

  u32 prefix = 0;
  u32 unsettled = ~0U;
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    const int shift = 24 - 8 * pass;
    for_each([&](float value) {
      // Adding zero makes the two zeros one.
      const u32 key = flip(__float_as_uint(value + 0.0F));
      const int digit = key >> shift & digits - 1;
      if ((key & ~unsettled) != prefix) return;
      atomicAdd(&histograms[pass][digit / digits_per_lane][digit % digits_per_lane], 1);
    });
    __syncthreads();

    if (threadIdx.x < warp_size) {
      const auto counts = histograms[pass][threadIdx.x];
      int own = 0;
#pragma unroll
      for (int at = 0; at < digits_per_lane; ++at) own += counts[at];
      int left = k - (inclusive_scan(own) - own);
#pragma unroll
      for (int at = 0; at < digits_per_lane; ++at) {
        if (left > 0 && left <= counts[at]) {
          found_digit = threadIdx.x * digits_per_lane + at;
          found_rank = left;
        }
        left -= counts[at];
      }
    }
    __syncthreads();
    k = found_rank;
    prefix |= found_digit << shift;
    unsettled >>= 8;
  }
  // The bits that follow those of minus infinity are NaNs.
  return fmaxf(__uint_as_float(flip(prefix | unsettled)), -infinity());
}

/// A block's view of its row.
template <class Segment>
class SampleRow {
 public:
  TS_DEVICE SampleRow(const SampleRows& rows, int row, SegmentSummary own, float temperature)
      : rows_(rows), row_(row), weights_(temperature), maximum_(own.maximum) {
    maxima()[threadIdx.x] = maximum_;
    largest_ = block_reduce(maximum_, [](float a, float b) { return fmaxf(a, b); });
    mass_ = own.mass * weight_of(maximum_);
  }

  TS_DEVICE float largest() const { return largest_; }
  TS_DEVICE float weight_of(float logit) const { return weights_.of(logit, largest_); }
  TS_DEVICE float total_mass() const { return block_sum(mass_); }

  TS_DEVICE float logit(int token) const {
    const auto* logits = static_cast<const Element*>(rows_.logits);
    return to_float(logits[row_ * rows_.row_stride + token * rows_.column_stride]);
  }

  TS_DEVICE int first_largest() {
    floor_ = largest_;
    mass_ = maximum_ == largest_ ? 1 : 0;
    return draw(0, 0);
  }

  TS_DEVICE int draw(float segment_share, float token_share) const {
    const int segment = invert_cumulative_sum(mass_, segment_share);
    const int first = segment * Segment::length;
    float weight = 0;
    if (threadIdx.x < min(Segment::length, rows_.vocabulary - first)) {
      const float own = logit(first + threadIdx.x);
      if (own >= floor_) weight = weights_.of(own, maxima()[segment]);
    }
    return first + invert_cumulative_sum(weight, token_share);
  }

  /// Puts the floor at the k-th largest logit, where k is less than the vocabulary.
  TS_DEVICE void keep_top(int k) {
    // The bytes of a float that tell two values of the type apart.
    constexpr int bytes = is_same<Element, bf16> ? 2 : is_same<Element, f16> ? 3 : 4;
    __shared__ float candidates[sample_threads];
    __shared__ int candidate_count;
    const auto for_each_candidate = [&](auto body) {
      for_each_segment(0, 1, [&](int, const Segment& segment) {
        segment.for_each([&](float logit) {
          if (logit >= floor_) body(logit);
        });
      });
    };
    if (k <= rows_.segments) {
      if (threadIdx.x == 0) candidate_count = 0;
      floor_ = radix_select<2>(k, [&](auto count) {
        if (threadIdx.x < rows_.segments) count(maximum_);
      });
      // Few logits reach that bound as a rule, and then the row is read once and not for each byte.
      for_each_candidate([&](float logit) {
        const int at = atomicAdd(&candidate_count, 1);
        if (at < sample_threads) candidates[at] = logit;
      });
      __syncthreads();
    }
    const bool are_listed = k <= rows_.segments && candidate_count <= sample_threads;
    floor_ = radix_select<bytes>(k, [&](auto count) {
      if (!are_listed) return for_each_candidate(count);
      if (threadIdx.x < candidate_count) count(candidates[threadIdx.x]);
    });
  }

  TS_DEVICE void keep_above(float logit) { floor_ = nextafterf(logit, infinity()); }

  /// Writes the masses of one of `shares` of the segments that reach the floor.
  TS_DEVICE void weigh(volatile float* masses, int share = 0, int shares = 1) const {
    for_each_segment(share, shares, [&](int number, const Segment& segment) {
      const float mass = segment.mass(weights_, maxima()[number], floor_);
      if (threadIdx.x % warp_size == 0) masses[number] = mass;
    });
  }

  /// Takes what `weigh` wrote, after a barrier.
  TS_DEVICE void take_masses(const volatile float* masses) {
    const bool is_live = threadIdx.x < rows_.segments && maximum_ >= floor_;
    mass_ = is_live ? masses[threadIdx.x] * weight_of(maximum_) : 0;
  }

 private:
  using Element = typename Segment::Element;

  /// The segments that a warp has in flight, as far as its registers go.
  static constexpr int batch = Segment::packets <= 2 ? 2 : 1;

  TS_DEVICE static float* maxima() {
    __shared__ float values[sample_threads];
    return values;
  }

  TS_DEVICE static int* live_segments() {
    __shared__ int numbers[sample_threads];
    return numbers;
  }

  /// Lists the segments that reach the floor, so that warps get equal parts. Returns their count.
  TS_DEVICE int list_live_segments() const {
    const bool is_live = threadIdx.x < rows_.segments && maximum_ >= floor_;
    const u32 live = __ballot_sync(all_lanes, is_live);
    const int ends = inclusive_scan(exchange_among_warps(__popc(live)));
    const int end = __shfl_sync(all_lanes, ends, threadIdx.x / warp_size);
    if (is_live) live_segments()[end - __popc(live >> threadIdx.x % warp_size)] = threadIdx.x;
    __syncthreads();
    return __shfl_sync(all_lanes, ends, warp_size - 1);
  }

  /// Calls `body(number, segment)` on a whole warp, for a share of those that reach the floor.
  template <class Body>
  TS_DEVICE void for_each_segment(int share, int shares, Body body) const {
    const int count = list_live_segments();
    for (int next = share * warp_size + threadIdx.x / warp_size; next < count;) {
      int numbers[batch];
      Segment segments[batch];
#pragma unroll
      for (int at = 0; at < batch; ++at, next += shares * warp_size) {
        numbers[at] = next < count ? live_segments()[next] : rows_.segments;
        segments[at].load(rows_, row_, numbers[at]);
      }
#pragma unroll
      for (int at = 0; at < batch; ++at) {
        if (numbers[at] < rows_.segments) body(numbers[at], segments[at]);
      }
    }
  }

  const SampleRows& rows_;
  int row_;
  Weights weights_;
  float largest_;
  /// The least logit that is kept.
  float floor_ = -infinity();
  /// Of this thread's segment. The mass is relative to the largest logit.
  float maximum_;
  float mass_;
};

/// The grid's x is the row, and its y the blocks that a row has.
template <class Segment>
struct Sample {
  struct Parameters {
    SampleRows rows;
    Strided<const int> top_k;
    Strided<const float> top_p;
    Strided<const float> min_p;
    Strided<const int> seed_low;
    Strided<const int> seed_high;
    Strided<const int> counter;
    Strided<int> tokens;
    /// [rows, segments]: where a row's blocks put the masses of the first round.
    float* shared_masses;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    __shared__ float masses[sample_threads];
    launch_dependents();
    const SampleRows& rows = parameters.rows;
    const int number = blockIdx.x;
    const i64 first_segment = i64{number} * rows.segments;
    grid_dependency_wait();

    SegmentSummary own{-infinity(), 0};
    if (threadIdx.x < rows.segments) own = rows.summaries[first_segment + threadIdx.x];
    const float temperature = rows.temperature[number];
    const int top_k = parameters.top_k[number];
    const float top_p = parameters.top_p[number];
    const float min_p = parameters.min_p[number];
    const int seed_low = parameters.seed_low[number];
    const int seed_high = parameters.seed_high[number];
    const int counter = parameters.counter[number];
    const auto finish = [&](int token) {
      if (threadIdx.x == 0) parameters.tokens[number] = token;
    };

    SampleRow<Segment> row(rows, number, own, temperature);
    const bool has_top_k = top_k > 0 && top_k < rows.vocabulary;
    bool is_shared = gridDim.y > 1 && temperature > 0 && !has_top_k && (top_p < 1 || min_p > 0);
    if (!is_shared && blockIdx.y > 0) return;

    // The mass is NaN or zero unless the largest logit is finite and none is NaN.
    float total = row.total_mass();
    if (!(total > 0 && temperature >= 0 && top_k >= 0 && top_p >= 0 && min_p >= 0))
      return finish(-1);
    if (temperature == 0) return finish(row.first_largest());

    const auto weigh_alone = [&] {
      row.weigh(masses);
      __syncthreads();
      row.take_masses(masses);
    };
    if (has_top_k) {
      row.keep_top(top_k);
      weigh_alone();
      total = row.total_mass();
    }
    for (int round = 0;; ++round) {
      const float share =
          math::random<0>(seed_low, seed_high, counter, 2 * round + threadIdx.x % 2);
      const int token =
          row.draw(__shfl_sync(all_lanes, share, 0), __shfl_sync(all_lanes, share, 1));
      const float logit = row.logit(token);
      const bool passes_min_p = row.weight_of(logit) >= min_p;
      if (logit == row.largest() || (passes_min_p && top_p >= 1)) return finish(token);

      row.keep_above(logit);
      if (is_shared) {
        float* shared_masses = parameters.shared_masses + first_segment;
        row.weigh(shared_masses, blockIdx.y, gridDim.y);
        if (!is_last_to_arrive(rows.arrivals + number)) return;
        row.take_masses(shared_masses);
        is_shared = false;
      } else {
        weigh_alone();
      }
      if (row.total_mass() < top_p * total && passes_min_p) return finish(token);
    }
  }

 private:
  /// Of the row's blocks. The last one then sees what all of them wrote.
  TS_DEVICE static bool is_last_to_arrive(u32* arrivals) {
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
      __threadfence();
      is_last = atomicAdd(arrivals, 1) + 1 == gridDim.y;
      __threadfence();
    }
    return __syncthreads_or(is_last) != 0;
  }
};

}  // namespace tenslet
