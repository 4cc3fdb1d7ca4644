// Attention with mma.sync, for sm_80 and later. A block takes tile_queries queries, and each warp
// one or two blocks of 16. All threads copy with cp.async: a tile's values while its scores are
// multiplied, and the next tile's keys while its values are.
//
// Requires f16 or bf16, with 16-byte aligned rows. Heads are padded with zeros to `dim` and
// `value_dim`.
#pragma once

#include "attention_problem.cuh"
#include "online_softmax.cuh"
#include "warp_mma.cuh"

namespace tenslet {

template <class Config>
struct AttentionMma {
  using T = typename Config::Element;
  static constexpr int tile_keys = Config::tile_keys;
  static constexpr int blocks = Config::warp_queries / 16;
  static constexpr int threads = Config::tile_queries / Config::warp_queries * warp_size;

  using QueryBuffer = OperandTile<T, Config::tile_queries, Config::dim, true>;
  using KeyBuffer = OperandTile<T, tile_keys, Config::dim, true>;
  using ValueBuffer = OperandTile<T, Config::value_dim, tile_keys, false>;
  using Fragment = TensorCoreFragment<blocks, 16, Config::value_dim>;
  static_assert(QueryBuffer::bytes + KeyBuffer::bytes + ValueBuffer::bytes == Config::shared_bytes);

  struct Parameters {
    Heads q;
    Heads k;
    Heads v;
    Heads out;
    AttentionProblem problem;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const AttentionProblem& problem = parameters.problem;
    const QueryTile tile = problem.tile_of_block<Config>();
    const int warp_query = warp_index() * Config::warp_queries;
    const u32 queries = shared_base();
    const u32 keys = queries + QueryBuffer::bytes;
    const u32 values = keys + KeyBuffer::bytes;
    const FragmentReader<QueryBuffer, Side::a> query_reader(warp_query);
    const FragmentReader<KeyBuffer, Side::b> key_reader(0);
    const FragmentReader<ValueBuffer, Side::b> value_reader(0);

    await_predecessor();
    release_successor();
    copy<QueryBuffer>(queries, parameters.q, tile.batch, tile.head, tile.first_query,
                      problem.queries, problem.dim);
    copy<KeyBuffer>(keys, parameters.k, tile.batch, tile.key_head, 0, problem.keys, problem.dim);

    OnlineSoftmax softmax[blocks];
    typename Fragment::Sums sums = {};
    const int key_end = tile.key_tiles * tile_keys;
#pragma unroll 1
    for (int key = 0; key < key_end; key += tile_keys) {
      wait_for_copies<0>();
      __syncthreads();
      copy<ValueBuffer>(values, parameters.v, tile.batch, tile.key_head, key, problem.keys,
                        problem.value_dim);
      float scores[blocks][tile_keys / 2] = {};
      multiply_tiles<Config::dim>(scores, query_reader, queries, key_reader, keys);

      wait_for_copies<0>();
      __syncthreads();
      if (key + tile_keys < key_end) {
        copy<KeyBuffer>(keys, parameters.k, tile.batch, tile.key_head, key + tile_keys,
                        problem.keys, problem.dim);
      }
#pragma unroll
      for (int block = 0; block < blocks; ++block) {
        const ScoreMask<Config> mask(problem, tile, tile.first_query + warp_query + 16 * block,
                                     key);
        softmax[block].weigh(scores[block], mask.apply(scores[block]));
        softmax[block].rescale(sums[block]);
      }
#pragma unroll
      for (int at = 0; at < tile_keys; at += 16) {
        u32 weights[blocks][4];
#pragma unroll
        for (int block = 0; block < blocks; ++block) {
          pack_weights<T>(weights[block], &scores[block][at / 2]);
        }
        multiply_blocks(sums, weights, value_reader, values, at);
      }
    }

#pragma unroll
    for (int row = 0; row < Fragment::rows; ++row) {
      const int query =
          tile.first_query + warp_query + Fragment::first_row() + Fragment::row_offset(row);
      const float normalizer = softmax[row / 2].normalizer(row % 2);
      if (query >= problem.queries) continue;
      T* out = parameters.out.template row_of<T>(tile.batch, tile.head, query);
#pragma unroll
      for (int group = 0; group < Fragment::groups; ++group) {
        const int column = Fragment::first_column() + Fragment::column_offset(group);
        const float* pair = Fragment::at(sums, row, group);
        const u32 packed = pack_pair<T>(pair[0] * normalizer, pair[1] * normalizer);
        if (column + 1 < problem.value_dim) {
          *reinterpret_cast<u32*>(out + column) = packed;
        } else if (column < problem.value_dim) {
          out[column] = {static_cast<u16>(packed)};
        }
      }
    }
  }

 private:
  template <class Buffer>
  TS_DEVICE static void copy(u32 to, const Heads& from, int batch, int head, int first_row,
                             int rows, int columns) {
    copy_tile<Buffer, threads>(to, from.row_of<T>(batch, head, first_row), from.row_stride,
                               rows - first_row, columns);
    end_copies();
  }
};

}  // namespace tenslet
