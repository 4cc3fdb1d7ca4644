// Attention and its gradients in the manner of FlashAttention-2, on the `mma` and `simt` paths,
// which differ only in their engine. A block takes one tile of rows, and each warp one or two
// blocks of 16 of them. All threads load. Heads are padded with zeros to `dim` and `value_dim`.
#pragma once

#include "attention_weights.cuh"
#include "heads_mma.cuh"
#include "heads_simt.cuh"

namespace tenslet {

/// Writes a warp's sums, with a factor for each of the thread's rows.
template <class Engine, int blocks, int count>
TS_DEVICE void store_rows(const float (&sums)[blocks][count], const float (&factors)[2 * blocks],
                          const Heads& to, const RowTile& tile, int first_row, int rows, int dim) {
#pragma unroll
  for (int row = 0; row < 2 * blocks; ++row) {
    const int line = first_row + own_row(row);
    if (line >= rows) continue;
    Engine::store(sums[row / 2], row % 2, factors[row],
                  to.row_of<typename Engine::T>(tile.batch, tile.head, line), to.column_stride,
                  dim);
  }
}

/// A tile's values load while its scores are multiplied, and the next tile's keys while its values
/// are. With a paged KV cache, a block takes several tiles if there are more than the grid has.
template <class Config>
struct AttentionBlocks {
  using Engine = typename Config::Engine;
  static constexpr int blocks = Engine::blocks;
  static constexpr int tile_keys = Config::tile_columns;
  using Queries = typename Engine::template Buffer<Config::tile_rows, Config::dim>;
  using Keys = typename Engine::template Buffer<tile_keys, Config::dim>;
  using Values = typename Engine::template Buffer<tile_keys, Config::value_dim>;
  static_assert(Queries::bytes + Keys::bytes + Values::bytes == Config::shared_bytes);

  struct Parameters {
    Heads q;
    Heads k;
    Heads v;
    Heads out;
    typename Config::Problem problem;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    using T = typename Config::Element;
    const auto& problem = parameters.problem;
    if constexpr (Config::is_paged) {
      grid_dependency_wait();
      launch_dependents();
#pragma unroll 1
      for (u32 at = blockIdx.x; at < problem.tile_count(); at += gridDim.x) {
        const PagedTile tile = problem.template listed_tile<Config>(at);
        attend(parameters, tile, tile.by_position<T>(parameters.q),
               tile.by_position<T>(parameters.out), tile.key_end);
        __syncthreads();
      }
    } else {
      const RowTile tile = problem.template tile_of_block<Config>();
      grid_dependency_wait();
      launch_dependents();
      attend(parameters, tile, parameters.q, parameters.out, problem.queries);
    }
  }

 private:
  template <class Tile>
  TS_DEVICE static void attend(const Parameters& parameters, const Tile& tile, const Heads& q,
                               const Heads& out, int query_end) {
    const auto& problem = parameters.problem;
    const int warp_row = static_cast<int>(threadIdx.x / warp_size) * Config::warp_rows;
    const int first_query = tile.first_row + warp_row;
    const Queries queries{0};
    const Keys keys{Queries::bytes};
    const Values values{Queries::bytes + Keys::bytes};
    // Of the tile of keys that was asked for last, and so of the values that are asked for next.
    int page = 0;
    const auto find_page = [&](int key) {
      if constexpr (Config::is_paged) page = problem.template own_page<Config>(tile, key);
    };
    const auto load = [&](const auto& buffer, const Heads& from, int key, int dim) {
      if constexpr (Config::is_paged) {
        buffer.load(problem.template lines<Config>(from, tile, key, page));
      } else {
        buffer.load(from, tile.batch, tile.column_head, key, problem.keys, dim);
      }
    };

    find_page(tile.first_column);
    queries.load(q, tile.batch, tile.head, tile.first_row, query_end, problem.dim);
    load(keys, parameters.k, tile.first_column, problem.dim);
    QueryWeights<Config> weights[blocks];
#pragma unroll
    for (int block = 0; block < blocks; ++block)
      weights[block].start(problem, tile, first_query + 16 * block);

    float sums[blocks][Config::value_dim / 2] = {};
#pragma unroll 1
    for (int key = tile.first_column; key < tile.column_end; key += tile_keys) {
      keys.finish();
      Engine::await();
      load(values, parameters.v, key, problem.value_dim);
      find_page(key + tile_keys);
      float scores[blocks][tile_keys / 2] = {};
      Engine::add_dots(scores, queries, warp_row, keys);

      values.finish();
      Engine::await();
      if (key + tile_keys < tile.column_end) load(keys, parameters.k, key + tile_keys, problem.dim);
#pragma unroll
      for (int block = 0; block < blocks; ++block) {
        const ScoreMask<Config> mask(problem, tile, first_query + 16 * block, key);
        weights[block].softmax_update(problem, mask, scores[block], key);
        weights[block].rescale(sums[block]);
      }
      Engine::add_rows(sums, scores, values);
    }

    float factors[2 * blocks];
#pragma unroll
    for (int block = 0; block < blocks; ++block) {
      weights[block].softmax_finalize(problem, tile, first_query + 16 * block, &factors[2 * block]);
    }
    store_rows<Engine>(sums, factors, out, tile, first_query, query_end, problem.value_dim);
  }
};

/// One pass of the gradients, which kernels/attention_gradient_sm90.cuh explains. The next tile of
/// columns loads into a second pair of buffers while this one is multiplied.
template <class Config>
struct AttentionGradientBlocks {
  using Engine = typename Config::Engine;
  static constexpr int columns = Config::tile_columns;
  static_assert(Engine::blocks == 1);
  using Rows = typename Engine::template Buffer<Config::tile_rows, Config::dim>;
  using ValueRows = typename Engine::template Buffer<Config::tile_rows, Config::value_dim>;
  using Columns = typename Engine::template Buffer<columns, Config::dim>;
  using ValueColumns = typename Engine::template Buffer<columns, Config::value_dim>;
  static constexpr int stages_at = Rows::bytes + ValueRows::bytes;
  static constexpr int stage_bytes = Columns::bytes + ValueColumns::bytes;
  static_assert(stages_at + Config::stages * stage_bytes == Config::shared_bytes);

  struct Parameters {
    Heads rows;
    Heads value_rows;
    Heads columns;
    Heads value_columns;
    Heads row_gradient;
    Heads value_gradient;
    TermTable table;
    AttentionProblem problem;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const AttentionProblem& problem = parameters.problem;
    const RowTile tile = problem.tile_of_block<Config>();
    const int row_count = Config::keys_as_rows ? problem.keys : problem.queries;
    const int column_count = Config::keys_as_rows ? problem.queries : problem.keys;
    const int warp_row = warp_index() * 16;
    const int first_row = tile.first_row + warp_row;
    const Rows rows{0};
    const ValueRows value_rows{Rows::bytes};
    const auto load_stage = [&](u32 at, const ColumnIterator<Config>& cursor) {
      Columns{at}.load(parameters.columns, tile.batch, cursor.head, cursor.column, column_count,
                       problem.dim);
      ValueColumns{at + Columns::bytes}.load(parameters.value_columns, tile.batch, cursor.head,
                                             cursor.column, column_count, problem.value_dim);
    };

    grid_dependency_wait();
    launch_dependents();
    rows.load(parameters.rows, tile.batch, tile.head, tile.first_row, row_count, problem.dim);
    value_rows.load(parameters.value_rows, tile.batch, tile.head, tile.first_row, row_count,
                    problem.value_dim);
    ColumnIterator<Config> next(tile);
    u32 stage = stages_at;
    load_stage(stage, next);
    WeightGradient<Config> weights;
    weights.start(problem, parameters.table, tile, first_row);

    float row_sums[1][Config::dim / 2] = {};
    float value_sums[1][Config::value_dim / 2] = {};
#pragma unroll 1
    for (bool more = true; more;) {
      const ColumnIterator<Config> cursor = next;
      const Columns first{stage};
      const ValueColumns second{stage + Columns::bytes};
      more = next.advance(problem, tile);
      Engine::await();
      if constexpr (Config::stages == 2) {
        stage = 2 * stages_at + stage_bytes - stage;
        if (more) load_stage(stage, next);
      }

      const int head = Config::keys_as_rows ? cursor.head : tile.head;
      const QueryTerms* terms = parameters.table.of(problem, tile.batch, head) + cursor.column;
      const ScoreMask<Config> mask(problem, tile.batch, head, first_row, cursor.column);
      float scores[1][columns / 2] = {};
      float gradient[1][columns / 2] = {};
      Engine::add_dots(scores, rows, warp_row, first);
      if constexpr (Config::wants_rows) Engine::add_dots(gradient, value_rows, warp_row, second);
      weights.recompute_weights(mask, scores[0], terms);
      weights.differentiate(problem, scores[0], gradient[0], terms, cursor.column);
      if constexpr (Config::wants_values) Engine::add_rows(value_sums, scores, second);
      if constexpr (Config::wants_rows) Engine::add_rows(row_sums, gradient, first);

      if (Config::stages == 1 && more) {
        __syncthreads();
        load_stage(stage, next);
      }
    }

    if constexpr (Config::wants_rows) {
      store_rows<Engine>(row_sums, {problem.scale, problem.scale}, parameters.row_gradient, tile,
                         first_row, row_count, problem.dim);
    }
    if constexpr (Config::wants_values) {
      store_rows<Engine>(value_sums, {1.0F, 1.0F}, parameters.value_gradient, tile, first_row,
                         row_count, problem.value_dim);
    }
  }
};

}  // namespace tenslet
