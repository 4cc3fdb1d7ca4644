// Scan, as backends/common/scan.hpp describes it. A warp's lanes hold neighbouring elements, so its
// accesses are coalesced whatever a row's alignment, and it scans them through shuffles.
#pragma once

#include "along_axis.cuh"
#include "math.cuh"
#include "team_reduce.cuh"

namespace tenslet {

/// As `ir::Scan::Kind`.
enum class ScanKind { sum, prod, max, min, logsumexp };

template <ScanKind kind, class Value>
struct ScanOperator {
  TS_DEVICE static Value identity() {
    if constexpr (kind == ScanKind::sum || kind == ScanKind::prod) {
      return kind == ScanKind::prod;
    } else if constexpr (is_same<Value, float>) {
      return kind == ScanKind::min ? infinity() : -infinity();
    } else {
      constexpr Value greatest = ~Bits<Value>{0} >> 1;
      return kind == ScanKind::min ? greatest : -greatest - 1;
    }
  }

  TS_DEVICE static Value combine(Value a, Value b) {
    if constexpr (kind == ScanKind::sum) {
      return math::add(a, b);
    } else if constexpr (kind == ScanKind::prod) {
      return math::multiply(a, b);
    } else if constexpr (kind == ScanKind::max) {
      return math::maximum(a, b);
    } else if constexpr (kind == ScanKind::min) {
      return math::minimum(a, b);
    } else {
      // The difference of two equal infinities would be NaN.
      return math::maximum(a, b) + log1pf(a == b ? 1 : expf(-fabsf(a - b)));
    }
  }
};

/// A team of `members` threads goes along one segment. If it `reduces`, it writes only that
/// segment's total. Otherwise it starts from the scanned totals of the segments before.
template <class Rows, class Value, ScanKind kind, bool reduces, int threads, int members, int items>
struct ScanSegments {
  using Index = typename Rows::Index;
  using Input = typename Rows::Operands::template Input<0>::Element;
  using Output = typename Rows::Operands::template Output<0>::Element;
  using Operator = ScanOperator<kind, Value>;
  static constexpr int lanes = members < warp_size ? members : warp_size;
  static constexpr int warps = members / lanes;

  struct Parameters {
    Rows rows;
    /// [rows, segments]
    Value* totals;
    u32 segments;
    u32 share;
    u32 reverse;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    launch_dependents();
    const Rows& rows = parameters.rows;
    const u32 member = threadIdx.x % members;
    // Neighbouring teams take neighbouring rows. Those past the last repeat a segment.
    const Index team = block_index<Index>() * (threads / members) + threadIdx.x / members;
    const Index row = team % rows.row_count();
    const bool exists = team / rows.row_count() < parameters.segments;
    const u32 segment = exists ? team / rows.row_count() : 0;
    const auto input = rows.template row_of<const Input>(0, row);
    const auto output = rows.template row_of<Output>(1, row);
    const auto place = [&](u32 turn) { return parameters.reverse ? rows.length - 1 - turn : turn; };
    Value* total = parameters.totals + row * parameters.segments + segment;
    grid_dependency_wait();

    Value carry = !reduces && segment > 0 ? total[-1] : Operator::identity();
    u32 first = segment * parameters.share + member / lanes * (lanes * items) + member % lanes;
    for (u32 done = 0; done < parameters.share; done += members * items, first += members * items) {
      Value held[items];
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const u32 turn = first + item * lanes;
        const Value value = widen(input[turn < rows.length ? place(turn) : 0]);
        held[item] = turn < rows.length ? value : Operator::identity();
      }
      const Value before = pass_on(scan_in_warp(held), carry);
#pragma unroll
      for (int item = 0; item < items; ++item) {
        const u32 turn = first + item * lanes;
        if (reduces || !exists || turn >= rows.length) continue;
        output[place(turn)] = narrow(Operator::combine(before, held[item]));
      }
    }
    if (reduces && exists && member == 0) *total = carry;
  }

 private:
  TS_DEVICE static Value widen(Input element) {
    if constexpr (is_same<Value, float>) {
      return to_float(element);
    } else if constexpr (is_same<Input, bool>) {
      return bit_cast<u8>(element) != 0;
    } else {
      return element;
    }
  }

  TS_DEVICE static Output narrow(Value value) {
    if constexpr (is_same<Value, float>) {
      return from_float<Output>(value);
    } else {
      return static_cast<Output>(value);
    }
  }

  /// Scans the team's elements in this warp, and returns their total.
  TS_DEVICE static Value scan_in_warp(Value (&held)[items]) {
    Value total = Operator::identity();
#pragma unroll
    for (int item = 0; item < items; ++item) {
#pragma unroll
      for (int distance = 1; distance < lanes; distance *= 2) {
        const Value lower = __shfl_up_sync(all_lanes, held[item], distance, lanes);
        if (threadIdx.x % lanes >= distance) held[item] = Operator::combine(lower, held[item]);
      }
      if (item > 0) held[item] = Operator::combine(total, held[item]);
      total = lanes > 1 ? __shfl_sync(all_lanes, held[item], lanes - 1, lanes) : held[item];
    }
    return total;
  }

  /// Takes the totals of the team's warps into `carry`, and returns what it was before this one's.
  TS_DEVICE static Value pass_on(Value total, Value& carry) {
    Value before = carry;
    if constexpr (warps == 1) {
      carry = Operator::combine(carry, total);
    } else {
      __shared__ Value totals[threads / warp_size];
      const int warp = threadIdx.x / warp_size;
      if (threadIdx.x % warp_size == 0) totals[warp] = total;
      __syncthreads();
#pragma unroll
      for (int other = 0; other < warps; ++other) {
        if (other == warp % warps) before = carry;
        carry = Operator::combine(carry, totals[warp / warps * warps + other]);
      }
      __syncthreads();
    }
    return before;
  }
};

}  // namespace tenslet
