// A row that is held in the registers of a team of threads, so that it is read only once.
#pragma once

#include "operands.cuh"
#include "team_reduce.cuh"

namespace tenslet {

/// One thread's share of a row: `iterations` packets, which lie `members` packets apart. A block
/// holds as many rows as it has teams. `fixed_length` is the rows' length, or zero if that is not
/// known until launch.
template <class OperandsType, int rank, int thread_count, int member_count, int turn_count,
          int fixed_length>
class Row {
 public:
  using Operands = OperandsType;
  using Index = typename Operands::Index;
  using Location = typename Operands::Location;
  static constexpr int threads = thread_count;
  static constexpr int members = member_count;
  static constexpr int teams = threads / members;
  static constexpr int iterations = turn_count;
  static constexpr int width = Operands::width;
  static constexpr int length = fixed_length;
  using Values = float[iterations][width];

  struct Parameters {
    Operands operands;
    typename Operands::template Layout<rank> rows;
    typename Operands::template Layout<1> columns;
  };

  TS_DEVICE Row(const Parameters& parameters, Traversal traversal)
      : Row(parameters, block_index<Index>(traversal) * teams + threadIdx.x / members) {}

  TS_DEVICE Row(const Parameters& parameters, Index row) : operands_(parameters.operands) {
    // Teams past the last row read it again and store nothing. They take part in every barrier, and
    // no load waits for a test of the row.
    exists_ = row < parameters.rows.packets;
    Location origin = parameters.rows.locate(exists_ ? row : parameters.rows.packets - 1);
    origin.count = 1;
#pragma unroll
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const int packet = threadIdx.x % members + iteration * members;
      spots_[iteration] = parameters.columns.template locate<width>(packet).from(origin);
      if constexpr (length > 0) {
        spots_[iteration].count = packet < length / width    ? width
                                  : packet == length / width ? length % width
                                                             : 0;
      }
    }
  }

  TS_DEVICE void await() { Operands::await_inputs(spots_); }

  template <int number>
  TS_DEVICE void load(Packet (&packets)[iterations]) const {
#pragma unroll
    for (int iteration = 0; iteration < iterations; ++iteration) {
      packets[iteration] = operands_.template load<number>(spots_[iteration]);
    }
  }

  /// Rounds and stores each `real_at(iteration, at)`.
  template <int number, class RealAt>
  TS_DEVICE void store(RealAt real_at) const {
    using Output = typename Operands::template Output<number>;
    if (!exists_) return;
#pragma unroll
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const Packet packet = Output::from_reals([&](int at) { return real_at(iteration, at); });
      operands_.template store<number>(spots_[iteration], packet);
    }
  }

  /// Stores the one element that the whole row has in an output.
  template <int number>
  TS_DEVICE void store_one(float value) const {
    using Output = typename Operands::template Output<number>;
    if (!exists_ || threadIdx.x % members != 0) return;
    Location first = spots_[0];
    first.count = 1;
    operands_.template store<number>(first, Output::from_reals([&](int) { return value; }));
  }

  /// Calls `body(iteration, at)` for each of the thread's places, even those past the row's end.
  template <class Body>
  TS_DEVICE static void for_each(Body body) {
#pragma unroll
    for (int iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
      for (int at = 0; at < width; ++at) body(iteration, at);
    }
  }

  TS_DEVICE bool exists() const { return exists_; }
  /// Whether a place lies inside the row.
  TS_DEVICE bool holds(int iteration, int at) const { return at < spots_[iteration].count; }

  TS_DEVICE static float sum(float value) { return team_sum<threads, members>(value); }
  TS_DEVICE static float2 sum(float2 values) {
    return team_reduce<threads, members>(values, [](float2 a, float2 b) {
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
  Location spots_[iterations];
  bool exists_;
};

}  // namespace tenslet
