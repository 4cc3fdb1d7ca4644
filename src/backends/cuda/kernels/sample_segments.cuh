// The segments of ir/sampling.hpp: how a warp loads and weighs one, and the first of Sample's two
// kernels, which does that once for every segment.
#pragma once

#include "operands.cuh"
#include "team_reduce.cuh"

namespace tenslet {

template <class T>
struct Strided {
  T* data;
  i64 stride;

  TS_DEVICE T& operator[](i64 at) const { return data[at * stride]; }
};

/// The mass is relative to the maximum. It is NaN if the segment has a NaN or plus infinity.
struct alignas(8) SegmentSummary {
  float maximum;
  float mass;
};

/// What both kernels' parameters start with.
struct SampleRows {
  const void* logits;
  i64 row_stride;
  i64 column_stride;
  Strided<const float> temperature;
  /// [rows, segments]
  SegmentSummary* summaries;
  /// [rows]: how many of a row's blocks have weighed their share of it.
  u32* arrivals;
  int vocabulary;
  int segments;
};

/// The weights of logits at one temperature.
class Weights {
 public:
  /// The scale is neither zero nor infinite, so that no product with it is NaN.
  TS_DEVICE explicit Weights(float temperature)
      : scale_(fminf(fmaxf(log2_e / temperature, 0x1p-126F), greatest)) {}

  /// Relative to that of `larger`. Minus infinity weighs nothing, even beside itself.
  TS_DEVICE float of(float logit, float larger) const {
    return fast_exp2((logit - fmaxf(larger, -greatest)) * scale_);
  }

 private:
  static constexpr float greatest = 0x1.fffffep127F;

  float scale_;
};

/// One lane's share of a segment. Neighbouring lanes hold neighbouring packets of 16 bytes,
/// whatever the `access`, so the order of a sum does not depend on the layout.
template <class T, Access access, int segment_length>
class Segment {
 public:
  using Element = T;
  static constexpr int length = segment_length;
  static constexpr int width = 16 / sizeof(T);
  static constexpr int packets = length / (warp_size * width);

  /// A segment past the row's end touches no memory.
  TS_DEVICE void load(const SampleRows& rows, int row, int number) {
    const int first = number * length + static_cast<int>(threadIdx.x % warp_size) * width;
    const i64 step = access == Access::vector ? 1 : rows.column_stride;
    const T* logits = static_cast<const T*>(rows.logits) + row * rows.row_stride;
    left_ = rows.vocabulary - first;
#pragma unroll
    for (int at = 0; at < packets; ++at) {
      const int skipped = at * warp_size * width;
      packets_[at] = Loader::load(logits, (first + skipped) * step, step, left_ - skipped);
    }
  }

  /// Calls `body(logit)` for each of this lane's that exists.
  template <class Body>
  TS_DEVICE void for_each(Body body) const {
#pragma unroll
    for (int at = 0; at < packets; ++at) {
      const int count = left_ - at * warp_size * width;
      if (count >= width) {
#pragma unroll
        for (int column = 0; column < width; ++column) body(Loader::real(packets_[at], column));
      } else {
#pragma unroll
        for (int column = 0; column < width - 1; ++column) {
          if (column < count) body(Loader::real(packets_[at], column));
        }
      }
    }
  }

  /// The whole warp calls these two.
  TS_DEVICE float maximum() const {
    float largest = -infinity();
    for_each([&](float logit) { largest = fmaxf(largest, logit); });
    return team_max<warp_size, warp_size>(largest);
  }

  TS_DEVICE float mass(const Weights& weights, float maximum, float floor) const {
    float sum = 0;
    for_each([&](float logit) { sum += logit < floor ? 0 : weights.of(logit, maximum); });
    return team_sum<warp_size, warp_size>(sum);
  }

 private:
  using Loader = Accessor<T, access, width>;

  Packet packets_[packets];
  /// The row's logits from this lane's first on.
  int left_;
};

/// A warp for each segment. The grid's x is the row.
template <class Segment, int threads>
struct SummarizeSegments {
  using Parameters = SampleRows;

  TS_DEVICE static void run(const Parameters& rows) {
    launch_dependents();
    const int row = blockIdx.x;
    const int number = (blockIdx.y * threads + threadIdx.x) / warp_size;
    grid_dependency_wait();
    if (number >= rows.segments) return;
    Segment segment;
    segment.load(rows, row, number);
    const Weights weights(rows.temperature[row]);
    const float maximum = segment.maximum();
    const float mass = segment.mass(weights, maximum, -infinity());
    if (threadIdx.x % warp_size != 0) return;
    rows.summaries[i64{row} * rows.segments + number] = {maximum, mass};
    if (number == 0) rows.arrivals[row] = 0;
  }
};

}  // namespace tenslet
