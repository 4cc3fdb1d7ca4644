// The first step of attention to a KV cache for packed sequences. A block writes one token's keys
// and values to the caches, or zeros to the result if the token is in no valid sequence. One more
// block checks the sequences, and lists the tiles of queries for the step that follows.
#pragma once

#include "attention_paged.cuh"

namespace tenslet {

template <class Config>
struct KvCacheWrite {
  using T = typename Config::Element;
  static constexpr int threads = Config::threads;

  struct Parameters {
    NewTokens fresh;
    Heads keys;
    Heads values;
    Heads out;
    PagedProblem problem;
    /// Sequences with fewer new tokens are another kernel's.
    int least_tokens;
    int tile_rows;
    /// The room in the list. Only starts out of order can ask for more.
    u32 most_tiles;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    grid_dependency_wait();
    launch_dependents();
    if (blockIdx.x == 0) {
      list_tiles(parameters);
    } else {
      write_token(parameters, static_cast<int>(blockIdx.x - 1));
    }
  }

 private:
  /// The last sequence that starts no later.
  TS_DEVICE static int sequence_of(const KvCache& cache, int token) {
    if (!cache.is_packed()) return token;
    int low = 0;
    for (int high = cache.batch; high - low > 1;) {
      const int middle = low + (high - low) / 2;
      (cache.starts[middle] <= token ? low : high) = middle;
    }
    return low;
  }

  TS_DEVICE static void write_token(const Parameters& parameters, int token) {
    const PagedProblem& problem = parameters.problem;
    const KvCache& cache = problem.cache;
    const int index = sequence_of(cache, token);
    const Sequence sequence = cache.sequence(index);
    if (token < sequence.first_token || token >= sequence.first_token + sequence.tokens) {
      const Heads& out = parameters.out;
      for (u32 at = threadIdx.x; at < problem.heads * problem.dim; at += threads) {
        out.row_of<T>(0, at / problem.dim, token)[at % problem.dim * out.column_stride] = {};
      }
      return;
    }
    parameters.fresh.template write<T, typename Config::Stored, Config::width>(
        cache, parameters.keys, parameters.values, index, token,
        sequence.length + token - sequence.first_token, 0, problem.key_heads, problem.dim);
    if (token == sequence.first_token) {
      cache.check_pages(index, cache.first_key(sequence.length), sequence.key_end());
    }
  }

  /// A tile's bucket in the sort: there are eight to each doubling of its keys past 64.
  TS_DEVICE static int bucket_of(const KvCache& cache, int row_end) {
    const auto keys = static_cast<float>(min(row_end, cache.window));
    const int grade = (__float_as_int(keys) - __float_as_int(64.0F)) >> 20;
    return threads - 1 - min(max(grade, 0), threads - 1);
  }

  /// Gives `visit` each tile of this thread's sequences, and its bucket.
  template <class Visit>
  TS_DEVICE static void for_each_tile(const Parameters& parameters, Visit visit) {
    const KvCache& cache = parameters.problem.cache;
    for (int index = threadIdx.x; index < cache.batch; index += threads) {
      const Sequence sequence = cache.sequence(index);
      if (sequence.tokens < parameters.least_tokens) continue;
      for (int row = sequence.length; row < sequence.key_end(); row += parameters.tile_rows) {
        visit(QueryTile{index, row, cache.first_key(sequence.length), sequence.key_end(),
                        sequence.first_token - sequence.length},
              bucket_of(cache, min(row + parameters.tile_rows, sequence.key_end())));
      }
    }
  }

  /// A counting sort. The order within a bucket varies, and changes no result.
  TS_DEVICE static void list_tiles(const Parameters& parameters) {
    const PagedProblem& problem = parameters.problem;
    __shared__ u32 counts[threads];
    __shared__ u32 places[threads];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for_each_tile(parameters, [&](const QueryTile&, int bucket) { atomicAdd(&counts[bucket], 1); });
    __syncthreads();

    u32 before = 0;
    u32 total = 0;
#pragma unroll 16
    for (u32 bucket = 0; bucket < threads; ++bucket) {
      total += counts[bucket];
      if (bucket < threadIdx.x) before = total;
    }
    places[threadIdx.x] = before;
    if (threadIdx.x == 0) *problem.list.count = min(total, parameters.most_tiles);
    __syncthreads();

    for_each_tile(parameters, [&](const QueryTile& tile, int bucket) {
      const u32 place = atomicAdd(&places[bucket], 1);
      if (place < parameters.most_tiles) problem.list.tiles[place] = tile;
    });
    for (int index = threadIdx.x; index < problem.cache.batch; index += threads) {
      problem.cache.check_sequence(index);
    }
  }
};

}  // namespace tenslet
