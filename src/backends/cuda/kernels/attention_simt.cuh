// Attention in exact f32 arithmetic. A block takes tile_queries queries, and each warp one or two
// blocks of 16. Scores lie in registers as the tensor cores would lay them, so the masks and the
// softmax are those of the other paths. Queries stay in shared memory as f32, beside one buffer
// that holds a tile's keys and then its values.
//
// Takes any float type and any strides. With `dense`, runs of four columns are adjacent, aligned,
// and wholly inside or outside. Heads are padded with zeros to `dim` and `value_dim`.
#pragma once

#include "attention_problem.cuh"
#include "online_softmax.cuh"

namespace tenslet {

template <class Config>
struct AttentionSimt {
  using T = typename Config::Element;
  using Quad = Vector<float, 4>;
  static constexpr int tile_queries = Config::tile_queries;
  static constexpr int tile_keys = Config::tile_keys;
  static constexpr int dim = Config::dim;
  static constexpr int value_dim = Config::value_dim;
  static constexpr int blocks = Config::warp_queries / 16;
  static constexpr int threads = tile_queries / Config::warp_queries * warp_size;

  using Fragment = TensorCoreFragment<blocks, 16, tile_keys>;
  using Scores = typename Fragment::Sums;
  /// A thread has four adjacent columns in every 16 of the result, as two groups of a fragment.
  using Sums = float[blocks][value_dim / 2];

  /// In quads. One of padding puts the rows that a warp reads together in different banks.
  static constexpr int pitch = (dim > value_dim ? dim : value_dim) / 4 + 1;
  using Row = Quad[pitch];
  static_assert((tile_queries + tile_keys) * sizeof(Row) == Config::shared_bytes);

  struct Parameters {
    Heads q;
    Heads k;
    Heads v;
    Heads out;
    AttentionProblem problem;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    extern __shared__ Vector<float, 4> row_memory[];
    Row* queries = reinterpret_cast<Row*>(row_memory);
    Row* buffer = queries + tile_queries;
    const AttentionProblem& problem = parameters.problem;
    const QueryTile tile = problem.tile_of_block<Config>();
    const int warp_query = warp_index() * Config::warp_queries;

    await_predecessor();
    release_successor();
    load<tile_queries, dim>(queries, parameters.q, tile.batch, tile.head, tile.first_query,
                            problem.queries, problem.dim);

    OnlineSoftmax softmax[blocks];
    Sums sums = {};
#pragma unroll 1
    for (int key = 0; key < tile.key_tiles * tile_keys; key += tile_keys) {
      load<tile_keys, dim>(buffer, parameters.k, tile.batch, tile.key_head, key, problem.keys,
                           problem.dim);
      __syncthreads();
      Scores scores = {};
      add_scores(scores, queries + warp_query + Fragment::first_row(),
                 buffer + Fragment::first_column());
      __syncthreads();

      load<tile_keys, value_dim>(buffer, parameters.v, tile.batch, tile.key_head, key, problem.keys,
                                 problem.value_dim);
#pragma unroll
      for (int block = 0; block < blocks; ++block) {
        const ScoreMask<Config> mask(problem, tile, tile.first_query + warp_query + 16 * block,
                                     key);
        softmax[block].weigh(scores[block], mask.apply(scores[block]));
        softmax[block].rescale(sums[block]);
      }
      __syncthreads();
      add_values(sums, scores, buffer);
      __syncthreads();
    }

#pragma unroll
    for (int row = 0; row < Fragment::rows; ++row) {
      const int query =
          tile.first_query + warp_query + Fragment::first_row() + Fragment::row_offset(row);
      const float normalizer = softmax[row / 2].normalizer(row % 2);
      if (query >= problem.queries) continue;
      T* out = parameters.out.template row_of<T>(tile.batch, tile.head, query);
#pragma unroll
      for (int quad = 0; quad < value_dim / 16; ++quad) {
        const int column = 16 * quad + lane_index() % 4 * 4;
        Vector<T, 4> run;
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          run[at] = from_float<T>(sum_at(sums, row, quad, at) * normalizer);
          if (!Config::dense && column + at < problem.value_dim) {
            out[(column + at) * parameters.out.column_stride] = run[at];
          }
        }
        if (Config::dense && column < problem.value_dim) {
          reinterpret_cast<Vector<T, 4>&>(out[column]) = run;
        }
      }
    }
  }

 private:
  TS_DEVICE static float& sum_at(Sums& sums, int row, int quad, int at) {
    return sums[row / 2][8 * quad + at / 2 * 4 + row % 2 * 2 + at % 2];
  }

  template <int rows, int columns>
  TS_DEVICE static void load(Row* to, const Heads& from, int batch, int head, int first_row,
                             int row_count, int column_count) {
    constexpr int quads = columns / 4;
    static_assert(rows * quads % threads == 0);
#pragma unroll 4
    for (int pass = 0; pass < rows * quads / threads; ++pass) {
      const u32 index = pass * threads + threadIdx.x;
      const int row = static_cast<int>(index / quads);
      const int column = static_cast<int>(index % quads) * 4;
      const int columns_left = first_row + row < row_count ? column_count - column : 0;
      const T* source = from.row_of<T>(batch, head, first_row + row);
      Vector<T, 4> run{};
      if (Config::dense && columns_left > 0)
        run = reinterpret_cast<const Vector<T, 4>&>(source[column]);
      Quad values;
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        if (!Config::dense && at < columns_left)
          run[at] = source[(column + at) * from.column_stride];
        values[at] = to_float(run[at]);
      }
      to[row][column / 4] = values;
    }
  }

  /// `queries` and `keys` point at the thread's first of each.
  TS_DEVICE static void add_scores(Scores& scores, const Row* queries, const Row* keys) {
#pragma unroll 2
    for (int quad = 0; quad < dim / 4; ++quad) {
      Quad q[Fragment::rows];
#pragma unroll
      for (int row = 0; row < Fragment::rows; ++row)
        q[row] = queries[Fragment::row_offset(row)][quad];
#pragma unroll
      for (int key = 0; key < tile_keys / 4; ++key) {
        const Quad k = keys[Fragment::column_offset(key / 2) + key % 2][quad];
#pragma unroll
        for (int row = 0; row < Fragment::rows; ++row) {
          float& score = scores[row / 2][key / 2 * 4 + row % 2 * 2 + key % 2];
#pragma unroll
          for (int at = 0; at < 4; ++at) score = fmaf(q[row][at], k[at], score);
        }
      }
    }
  }

  /// The four lanes that share a row each hold a quarter of its weights, and lend them in turn.
  TS_DEVICE static void add_values(Sums& sums, const Scores& weights, const Row* values) {
#pragma unroll 1
    for (int lender = 0; lender < 4; ++lender) {
#pragma unroll
      for (int key = 0; key < tile_keys / 4; ++key) {
        float weight[Fragment::rows];
#pragma unroll
        for (int row = 0; row < Fragment::rows; ++row) {
          weight[row] =
              __shfl_sync(all_lanes, Fragment::at(weights, row, key / 2)[key % 2], lender, 4);
        }
        const Row& line = values[Fragment::column_offset(key / 2) + 2 * lender + key % 2];
#pragma unroll
        for (int quad = 0; quad < value_dim / 16; ++quad) {
          const Quad v = line[4 * quad + lane_index() % 4];
#pragma unroll
          for (int row = 0; row < Fragment::rows; ++row) {
#pragma unroll
            for (int at = 0; at < 4; ++at) {
              float& sum = sum_at(sums, row, quad, at);
              sum = fmaf(weight[row], v[at], sum);
            }
          }
        }
      }
    }
  }
};

}  // namespace tenslet
