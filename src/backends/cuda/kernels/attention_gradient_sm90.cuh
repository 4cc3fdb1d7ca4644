// One pass of attention's gradients on Hopper. A pass keeps a tile of rows, steps across the
// columns, and recomputes the weights as it goes. Each gradient is thus summed by one warp in one
// order, which costs two more products than sharing a pass would, but needs no atomics.
//
//                   rows   value_rows   columns   value_columns   row_gradient   value_gradient
//     query rows    q      d out        k         v               d q
//     key rows      k      v            q         d out           d k            d v
//
// Either way the scores are rows . columns, the weights' gradient is value_rows . value_columns,
// and the results are sums of columns and of value_columns. `wants_rows` and `wants_values` choose
// among them, since the sums of large heads do not fit the registers together.
//
// One thread has TMA fill a ring of rows and a ring of columns. Each consumer warpgroup
// takes 64 rows. Blocks are persistent. The requirements are those of kernels/attention_sm90.cuh.
#pragma once

#include "attention_weights.cuh"
#include "heads_sm90.cuh"

namespace tenslet {

template <class Config>
struct AttentionGradientSm90 {
  using T = typename Config::Element;
  static constexpr int columns = Config::tile_columns;
  static constexpr int consumer_warps = Config::tile_rows / 16;

  using Rows = SharedTile<T, Config::tile_rows, Config::dim>;
  using ValueRows = SharedTile<T, Config::tile_rows, Config::value_dim>;
  using Columns = SharedTile<T, columns, Config::dim>;
  using ValueColumns = SharedTile<T, columns, Config::value_dim>;
  // A stage of queries brings their terms along.
  static constexpr int terms_at = Columns::bytes + ValueColumns::bytes;
  static constexpr int terms_bytes = Config::keys_as_rows ? columns * sizeof(QueryTerms) : 0;
  using RowRing = Pipeline<Config::row_stages, Rows::bytes + ValueRows::bytes>;
  using ColumnRing = Pipeline<Config::stages, terms_at + ceil_div(terms_bytes, 1024) * 1024>;
  using WarpStager = Stager<Config::piece_columns, Config::slots>;

  // Shared memory: the two rings, each warp's slots, then the barriers.
  static constexpr int slots_at = RowRing::buffer_bytes + ColumnRing::buffer_bytes;
  static constexpr int row_barriers = slots_at + consumer_warps * WarpStager::bytes;
  static constexpr int column_barriers = row_barriers + RowRing::barrier_bytes;
  static_assert(column_barriers + ColumnRing::barrier_bytes == Config::shared_bytes);

  struct Parameters {
    HeadMap rows;
    HeadMap value_rows;
    HeadMap columns;
    HeadMap value_columns;
    HeadMap row_gradient;
    HeadMap value_gradient;
    TermTable table;
    AttentionProblem problem;
    Units units;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const int warp = warp_index();
    RowRing row_ring(shared_base(), shared_base() + row_barriers);
    ColumnRing ring(shared_base() + RowRing::buffer_bytes, shared_base() + column_barriers);
    if (warp == consumer_warps && elect_one()) {
      row_ring.initialize(consumer_warps);
      ring.initialize(consumer_warps * (Config::keys_as_rows ? warp_size : 1));
      Barrier::fence_init();
    }
    __syncthreads();
    grid_dependency_wait();
    launch_dependents();
    specialize_warps<Config>(
        warp, consumer_warps, [&] { produce(parameters, row_ring, ring); },
        [&] { consume(parameters, row_ring, ring, warp); });
  }

 private:
  TS_DEVICE static void produce(const Parameters& parameters, RowRing& row_ring, ColumnRing& ring) {
    const AttentionProblem& problem = parameters.problem;
    for (Schedule<Config> schedule(problem, parameters.units); !schedule.done();) {
      const RowTile tile = schedule.next();
      const Barrier rows_done = row_ring.acquire();
      parameters.rows.template load<Rows>(row_ring.buffer(), tile.batch, tile.head, tile.first_row,
                                          rows_done);
      parameters.value_rows.template load<ValueRows>(row_ring.buffer() + Rows::bytes, tile.batch,
                                                     tile.head, tile.first_row, rows_done);
      row_ring.advance();

      ColumnIterator<Config> cursor(tile);
      do {
        const Barrier done = ring.acquire(terms_at + terms_bytes);
        parameters.columns.template load<Columns>(ring.buffer(), tile.batch, cursor.head,
                                                  cursor.column, done);
        parameters.value_columns.template load<ValueColumns>(
            ring.buffer() + Columns::bytes, tile.batch, cursor.head, cursor.column, done);
        if constexpr (Config::keys_as_rows) {
          bulk_load(ring.buffer() + terms_at,
                    parameters.table.of(problem, tile.batch, cursor.head) + cursor.column,
                    terms_bytes, done);
        }
        ring.advance();
      } while (cursor.advance(problem, tile));
    }
  }

  TS_DEVICE static void consume(const Parameters& parameters, RowRing& row_ring, ColumnRing& ring,
                                int warp) {
    const AttentionProblem& problem = parameters.problem;
    WarpStager stager(shared_base() + slots_at + warp * WarpStager::bytes);
    for (Schedule<Config> schedule(problem, parameters.units); !schedule.done();) {
      const RowTile tile = schedule.next();
      const int first_row = tile.first_row + 16 * warp;
      WeightGradient<Config> weights;
      weights.start(problem, parameters.table, tile, first_row);
      Sums sums;
      row_ring.wait();

      ColumnIterator<Config> cursor(tile);
      bool accumulate = false;
#pragma unroll 1
      do {
        const ScoreMask<Config> mask(problem, tile.batch,
                                     Config::keys_as_rows ? cursor.head : tile.head, first_row,
                                     cursor.column);
        ring.wait();
        step(problem, sums, weights, mask, row_ring.buffer(), warp / warpgroup_warps, ring.buffer(),
             cursor.column, accumulate);
        if constexpr (Config::keys_as_rows) {
          ring.release_by_thread();
        } else {
          ring.release();
        }
        ring.advance();
        accumulate = true;
      } while (cursor.advance(problem, tile));
      row_ring.release();
      row_ring.advance();

      if constexpr (Config::wants_rows) {
        parameters.row_gradient.template store<Config>(
            stager, sums.rows, {problem.scale, problem.scale}, tile, first_row);
      }
      if constexpr (Config::wants_values) {
        parameters.value_gradient.template store<Config>(stager, sums.values, {1.0F, 1.0F}, tile,
                                                         first_row);
      }
    }
    tma_store_wait<0>();
  }

  struct Sums {
    float rows[Config::dim / 2];
    float values[Config::value_dim / 2];
  };

  /// The exponentials run beside the second product, and other warpgroups fill the other gaps.
  TS_DEVICE static void step(const AttentionProblem& problem, Sums& sums,
                             const WeightGradient<Config>& weights, const ScoreMask<Config>& mask,
                             u32 rows, int warpgroup, u32 stage, int first_column,
                             bool accumulate) {
    using Dots = typename Config::Dots;
    const auto* terms = static_cast<const QueryTerms*>(__cvta_shared_to_generic(stage + terms_at));
    float scores[columns / 2];
    float gradient[columns / 2];
    start_dots<Dots, T, Config::tile_rows, Config::dim>(scores, rows, warpgroup, stage);
    if constexpr (Config::wants_rows) {
      start_dots<Dots, T, Config::tile_rows, Config::value_dim>(gradient, rows + Rows::bytes,
                                                                warpgroup, stage + Columns::bytes);
    }
    wgmma_wait<Config::wants_rows ? 1 : 0>();
    fence_operand(scores);
    weights.recompute_weights(mask, scores, terms);
    if constexpr (Config::wants_rows) {
      fence_operand(scores);
      wgmma_wait<0>();
      fence_operand(gradient);
    }
    weights.differentiate(problem, scores, gradient, terms, first_column);

    u32 packed_weights[columns / 4];
    u32 packed_gradient[columns / 4];
    if constexpr (Config::wants_values) pack_weights<T>(packed_weights, scores);
    if constexpr (Config::wants_rows) pack_weights<T>(packed_gradient, gradient);
    if constexpr (Config::wants_values) {
      start_rows<typename Config::ValueSums, T>(sums.values, packed_weights, stage + Columns::bytes,
                                                accumulate);
    }
    if constexpr (Config::wants_rows) {
      start_rows<typename Config::RowSums, T>(sums.rows, packed_gradient, stage, accumulate);
    }
    wgmma_wait<0>();
    if constexpr (Config::wants_values) fence_operand(sums.values);
    if constexpr (Config::wants_rows) fence_operand(sums.rows);
  }
};

}  // namespace tenslet
