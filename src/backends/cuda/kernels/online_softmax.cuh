// A softmax taken a tile of keys at a time, over 16 rows held as a TensorCoreFragment.
#pragma once

#include "common.cuh"

namespace tenslet {

/// Each row's weights are measured against a reference score, and what has been summed is rescaled
/// when that moves. It follows the maximum only once that is `slack` powers of two ahead, so most
/// tiles rescale nothing, and a weight still fits a float16.
class OnlineSoftmax {
 public:
  /// Replaces each score by its weight, 2^(factor * (score - reference)).
  template <int count>
  TS_DEVICE void update(float (&scores)[count], float factor) {
    float offsets[2];
    moved_ = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float maximum = across_row(along_row(scores, row, Larger()), Larger());
      const float lead = (maximum - references_[row]) * factor;
      const bool moves = lead > slack;
      corrections_[row] = moves ? fast_exp2(-lead) : 1;
      references_[row] = moves ? maximum : references_[row];
      offsets[row] = references_[row] * factor;
      moved_ |= moves;
    }

    // One fused multiply-add serves for the subtraction too, unless the offset is so large that its
    // rounding would show, or is minus infinity because all has been masked so far.
    if (fmaxf(fabsf(offsets[0]), fabsf(offsets[1])) > largest_fused_offset) [[unlikely]] {
#pragma unroll
      for (int at = 0; at < count; ++at) {
        const float reference = references_[at / 2 % 2];
        scores[at] -= reference == -infinity() ? 0 : reference;
      }
      offsets[0] = 0;
      offsets[1] = 0;
    }
#pragma unroll
    for (int at = 0; at < count; ++at) {
      scores[at] = fast_exp2(fmaf(scores[at], factor, -offsets[at / 2 % 2]));
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      totals_[row] = fmaf(totals_[row], corrections_[row], along_row(scores, row, Sum()));
    }
  }

  /// Brings sums of earlier tiles' weighted values into line with the latest `update`.
  template <int count>
  TS_DEVICE void rescale(float (&sums)[count]) const {
    if (!__any_sync(all_lanes, moved_)) return;
#pragma unroll
    for (int at = 0; at < count; ++at) sums[at] *= corrections_[at / 2 % 2];
  }

  TS_DEVICE float reference(int row) const { return references_[row]; }

  /// The sum of a row's weights. Zero if it attended to nothing.
  TS_DEVICE float total(int row) const { return across_row(totals_[row], Sum()); }

 private:
  static constexpr float slack = 8;
  static constexpr float largest_fused_offset = 128;

  struct Sum {
    TS_DEVICE float operator()(float a, float b) const { return a + b; }
  };
  struct Larger {
    TS_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  };

  /// Combines the thread's values of a row, in two independent chains.
  template <int count, class Combine>
  TS_DEVICE static float along_row(const float (&values)[count], int row, Combine combine) {
    float even = values[2 * row];
    float odd = values[2 * row + 1];
#pragma unroll
    for (int at = 4 + 2 * row; at < count; at += 4) {
      even = combine(even, values[at]);
      odd = combine(odd, values[at + 1]);
    }
    return combine(even, odd);
  }

  /// Combines the values of the four lanes that share a row.
  template <class Combine>
  TS_DEVICE static float across_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, 1));
    return combine(value, __shfl_xor_sync(all_lanes, value, 2));
  }

  float references_[2] = {-infinity(), -infinity()};
  /// Of this thread's weights alone.
  float totals_[2] = {0, 0};
  float corrections_[2] = {1, 1};
  bool moved_ = false;
};

/// Rounds weights to halves. A product's sums then lie just as the next product's a has to.
template <class T, int count>
TS_DEVICE void pack_weights(u32 (&packed)[count], const float* weights) {
#pragma unroll
  for (int at = 0; at < count; ++at)
    packed[at] = pack_pair<T>(weights[2 * at], weights[2 * at + 1]);
}

}  // namespace tenslet
