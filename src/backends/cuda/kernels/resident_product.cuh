// A phase of the resident kernel: a few tokens times a matrix, with an epilogue. A block takes
// whole tiles of the matrix's rows. Its warps divide the columns, and their sums are added in a
// fixed order.
//
// With `has_norm`, x first goes through an RMS norm. Every block does that for itself, and the
// norm's factor waits for the epilogue, so that no warp has to wait for another's part of x.
#pragma once

#include "math.cuh"
#include "resident_weights.cuh"

namespace tenslet::resident {

template <class Config>
struct Product {
  using Weights = typename Config::Weights;
  using Epilogue = typename Config::Epilogue;
  /// x, then the norm's weight if there is one.
  using Row = typename Config::Row;

  Weights weights;
  Row row;
  typename Config::Inputs inputs;
  typename Config::Outputs outputs;
  Scalars<Epilogue::scalar_count> scalars;
  float epsilon;

  template <class Worker>
  TS_DEVICE void produce(Worker& worker) const {
    const int end = first_tile<Worker>(block_index() + 1);
#pragma unroll 1
    for (int tile = first_tile<Worker>(block_index()); tile < end; ++tile) {
#pragma unroll 1
      for (int round = 0; round < Weights::rounds; ++round) weights.fetch(worker.ring, tile, round);
    }
  }

  template <class Worker>
  TS_DEVICE void consume(Worker& worker) const {
    int tile = first_tile<Worker>(block_index());
    const int end = first_tile<Worker>(block_index() + 1);
    if (tile == end) return;
    Shared& shared = *reinterpret_cast<Shared*>(worker.memory);
    Multiplier multiplier(worker.memory + sizeof(Shared), worker.warp);

    // The first warps finish a pass's results, a thread to each, and load their inputs before it.
    const int row_end = min(end * tile_rows, Config::rows);
    const int token = tokens == 1 ? 0 : worker.warp * warp_size / pass_rows;
    int first_row = worker.warp * warp_size < tokens * pass_rows
                        ? tile * tile_rows + worker.warp * warp_size % pass_rows
                        : row_end;
    Word values[1 + Config::Inputs::count];
    const auto load_inputs = [&] {
      if (first_row >= row_end) return;
      inputs.load(token * Config::rows + min(first_row + lane_index(), row_end - 1), values + 1);
    };
    load_inputs();
    read_x(multiplier, shared, worker.warp);

    while (tile < end) {
      float* partial = shared.partial_sums[worker.warp];
      const int pass_end = min(tile + pass_rows / tile_rows, end);
#pragma unroll 1
      for (; tile < pass_end; ++tile, partial += tile_rows) {
        typename Multiplier::Sums sums[tokens] = {};
#pragma unroll
        for (int round = 0; round < Weights::rounds; ++round) {
          multiplier.add(sums, worker.ring.next(), round);
          worker.ring.release();
        }
#pragma unroll
        for (int at = 0; at < tokens; ++at) Multiplier::store(sums[at], partial + at * pass_rows);
      }
      sync_block();
      if (first_row + lane_index() < row_end) {
        finish(shared, token, first_row + lane_index(), values);
      }
      sync_block();
      first_row += pass_rows;
      load_inputs();
    }
  }

 private:
  using Multiplier = typename Weights::Multiplier;
  static constexpr int tile_rows = Weights::tile_rows;
  static constexpr int tokens = Config::tokens;
  static constexpr int pass_rows = Config::pass_rows;
  static_assert(pass_rows % warp_size == 0 && tokens * pass_rows <= threads);

  struct alignas(16) Shared {
    float partial_sums[warps][tokens * pass_rows];
    float squares[tokens][warps];
  };

 public:
  static constexpr int memory_bytes = sizeof(Shared) + Weights::memory_bytes;

 private:
  template <class T, int count>
  struct Rounds {
    Packed<T, lane_columns> at[count][Weights::rounds];
  };

  template <class Worker>
  TS_DEVICE static int first_tile(int block) {
    return static_cast<u32>(ceil_div(Config::rows, tile_rows) * block) / Worker::blocks;
  }

  /// Loads this lane's values of every round of `count` rows, all in flight together. Past a row's
  /// end they are zero.
  template <int operand, int count, class Source = typename Row::template At<operand>>
  TS_DEVICE Rounds<typename Source::Element, count> load_rows() const {
    Rounds<typename Source::Element, count> parts{};
    spin_until([&] {
      bool are_there = true;
#pragma unroll
      for (int at = 0; at < count; ++at) {
#pragma unroll
        for (int round = 0; round < Weights::rounds; ++round) {
          const int column = round * round_columns + thread_index() * lane_columns;
          if (column >= Config::columns) continue;
          are_there &= Source::try_load(row.data[operand], at * Config::columns + column,
                                        parts.at[at][round]);
        }
      }
      return are_there;
    });
    return parts;
  }

  TS_DEVICE void read_x(Multiplier& multiplier, Shared& shared, int warp) const {
    constexpr bool has_weight = Row::count > 1;
    decltype(load_rows<Row::count - 1, 1>()) norm_weight;
    if constexpr (has_weight) norm_weight = load_rows<1, 1>();
    const auto x = load_rows<0, tokens>();

#pragma unroll
    for (int token = 0; token < tokens; ++token) {
      float squares = 0;
#pragma unroll
      for (int round = 0; round < Weights::rounds; ++round) {
        Vector<float, lane_columns> values;
#pragma unroll
        for (int at = 0; at < lane_columns; ++at) {
          values[at] = x.at[token][round].element(at);
          squares = fmaf(values[at], values[at], squares);
          if constexpr (has_weight) values[at] *= norm_weight.at[0][round].element(at);
        }
        multiplier.keep(token, round, values);
      }
      if constexpr (Config::has_norm) {
        squares = team_sum<warp_size, warp_size>(squares);
        if (lane_index() == 0) shared.squares[token][warp] = squares;
      }
    }
  }

  TS_DEVICE void finish(const Shared& shared, int token, int own_row, Word* values) const {
    float sum = 0;
    float squares = 0;
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) {
      sum += shared.partial_sums[warp][thread_index()];
      squares += shared.squares[token][warp];
    }
    if constexpr (Config::has_norm) sum *= rsqrtf(squares * (1.0F / Config::columns) + epsilon);
    values[0] = __float_as_uint(sum);
    Word results[Config::results];
    Epilogue::apply(values, scalars.words, 0, results);
    outputs.store(token * Config::rows + own_row, results);
  }
};

}  // namespace tenslet::resident
