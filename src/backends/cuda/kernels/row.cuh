// A row that is held in the registers of a team of threads, so that it is read only once.
#pragma once

#include "combine.cuh"
#include "operands.cuh"

namespace tenslet {

/// One thread's share of a row: `turns` packets, which lie `members` packets apart. A block holds
/// as many rows as it has teams. `fixed_length` is the rows' length, or zero if that is not known
/// until launch.
template <class OperandsType, int rank, int thread_count, int member_count, int turn_count,
          int fixed_length>
class Row {
 public:
  using Operands = OperandsType;
  using Index = typename Operands::Index;
  using Spot = typename Operands::Spot;
  static constexpr int threads = thread_count;
  static constexpr int members = member_count;
  static constexpr int teams = threads / members;
  static constexpr int turns = turn_count;
  static constexpr int width = Operands::width;
  static constexpr int length = fixed_length;
  using Values = float[turns][width];

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<rank> rows;
    typename Operands::template Layout<1> columns;
  };

  TS_DEVICE Row(const Parameters& parameters, Walk walk)
      : Row(parameters, block_index<Index>(walk) * teams + threadIdx.x / members) {}

  TS_DEVICE Row(const Parameters& parameters, Index row) : operands_(parameters.operands) {
    // Teams past the last row read it again and store nothing. They take part in every barrier, and
    // no load waits for a test of the row.
    exists_ = row < parameters.rows.packets;
    Spot origin = parameters.rows.locate(exists_ ? row : parameters.rows.packets - 1);
    origin.count = 1;
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const int packet = threadIdx.x % members + turn * members;
      spots_[turn] = parameters.columns.template locate<width>(packet).from(origin);
      if constexpr (length > 0) {
        spots_[turn].count = packet < length / width    ? width
                             : packet == length / width ? length % width
                                                        : 0;
      }
    }
  }

  TS_DEVICE void await() { Operands::await_inputs(spots_); }

  template <int number>
  TS_DEVICE void load(Packet (&packets)[turns]) const {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      packets[turn] = operands_.template load<number>(spots_[turn]);
    }
  }

  /// Rounds and stores each `real_at(turn, at)`.
  template <int number, class RealAt>
  TS_DEVICE void store(RealAt real_at) const {
    using Output = typename Operands::template Output<number>;
    if (!exists_) return;
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      const Packet packet = Output::from_reals([&](int at) { return real_at(turn, at); });
      operands_.template store<number>(spots_[turn], packet);
    }
  }

  /// Stores the one element that the whole row has in an output.
  template <int number>
  TS_DEVICE void store_one(float value) const {
    using Output = typename Operands::template Output<number>;
    if (!exists_ || threadIdx.x % members != 0) return;
    Spot first = spots_[0];
    first.count = 1;
    operands_.template store<number>(first, Output::from_reals([&](int) { return value; }));
  }

  /// Calls `body(turn, at)` for each of the thread's places, even those past the row's end.
  template <class Body>
  TS_DEVICE static void for_each(Body body) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
#pragma unroll
      for (int at = 0; at < width; ++at) body(turn, at);
    }
  }

  TS_DEVICE bool exists() const { return exists_; }
  /// Whether a place lies inside the row.
  TS_DEVICE bool holds(int turn, int at) const { return at < spots_[turn].count; }

  TS_DEVICE static float sum(float value) { return team_sum<threads, members>(value); }
  TS_DEVICE static float2 sum(float2 values) {
    return combine_team<threads, members>(values, [](float2 a, float2 b) {
      return float2{a.x + b.x, a.y + b.y};
    });
  }
  TS_DEVICE static float max(float value) { return team_max<threads, members>(value); }

  /// Whether `condition` holds in any of the threads that must call `sum` together.
  TS_DEVICE static bool any(bool condition) {
    return members > warp_size ? __syncthreads_or(condition) : __any_sync(all_lanes, condition);
  }

 private:
  const Operands& operands_;
  Spot spots_[turns];
  bool exists_;
};

}  // namespace tenslet
