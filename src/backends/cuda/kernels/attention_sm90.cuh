// Attention on Hopper, after FlashAttention-3, in tiles of tile_rows queries by tile_columns keys.
// Blocks are persistent.
//
// One thread has TMA fill a ring each of queries, keys and values. Each of one to three
// consumer warpgroups takes 64 queries. In its turn it issues two products, the next tile's scores
// and the last tile's weighted values, and then takes the softmax of those scores while the tensor
// cores work on. The pattern runs on from one tile of queries into the next, so short sequences
// fill the pipeline too.
//
// Requires f16 or bf16, with 16-byte aligned rows. TMA pads heads with zeros to `dim`
// and `value_dim`.
#pragma once

#include "attention_weights.cuh"
#include "heads_sm90.cuh"

namespace tenslet {

template <class Config>
struct AttentionSm90 {
  using T = typename Config::Element;
  static constexpr int tile_keys = Config::tile_columns;
  static constexpr int consumers = Config::tile_rows / 64;
  static constexpr int consumer_warps = consumers * warpgroup_warps;

  using Queries = SharedTile<T, Config::tile_rows, Config::dim>;
  using Keys = SharedTile<T, tile_keys, Config::dim>;
  using Values = SharedTile<T, tile_keys, Config::value_dim>;
  using QueryRing = Pipeline<Config::row_stages, Queries::bytes>;
  using KeyRing = Pipeline<Config::stages, Keys::bytes>;
  using ValueRing = Pipeline<Config::stages, Values::bytes>;
  using WarpStager = Stager<Config::piece_columns, Config::slots>;

  // Shared memory: the three rings, each warp's slots, then the barriers.
  static constexpr int keys_at = QueryRing::buffer_bytes;
  static constexpr int values_at = keys_at + KeyRing::buffer_bytes;
  static constexpr int slots_at = values_at + ValueRing::buffer_bytes;
  static constexpr int query_barriers = slots_at + consumer_warps * WarpStager::bytes;
  static constexpr int key_barriers = query_barriers + QueryRing::barrier_bytes;
  static constexpr int value_barriers = key_barriers + KeyRing::barrier_bytes;
  static_assert(value_barriers + ValueRing::barrier_bytes == Config::shared_bytes);

  struct Parameters {
    HeadMap q;
    HeadMap k;
    HeadMap v;
    HeadMap out;
    AttentionProblem problem;
    Units units;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const int warp = warp_index();
    Rings rings;
    if (warp == consumer_warps && elect_one()) {
      parameters.q.map.prefetch_descriptor();
      parameters.k.map.prefetch_descriptor();
      parameters.v.map.prefetch_descriptor();
      parameters.out.map.prefetch_descriptor();
      rings.queries.initialize(consumer_warps);
      rings.keys.initialize(consumer_warps);
      rings.values.initialize(consumer_warps);
      Barrier::fence_init();
    }
    __syncthreads();
    specialize_warps<Config>(
        warp, consumer_warps, [&] { produce(parameters, rings); },
        [&] { Consumer(parameters, rings, warp).run(); });
  }

 private:
  struct Rings {
    QueryRing queries{shared_base(), shared_base() + query_barriers};
    KeyRing keys{shared_base() + keys_at, shared_base() + key_barriers};
    ValueRing values{shared_base() + values_at, shared_base() + value_barriers};
  };

  template <class Tile, class Ring>
  TS_DEVICE static void fill(Ring& ring, const HeadMap& from, int batch, int head, int row) {
    from.load<Tile>(ring.buffer(), batch, head, row, ring.acquire());
    ring.advance();
  }

  TS_DEVICE static void produce(const Parameters& parameters, Rings& rings) {
    Schedule<Config> schedule(parameters.problem, parameters.units);
    RowTile tile = schedule.next();
    grid_dependency_wait();
    launch_dependents();
    while (true) {
      fill<Queries>(rings.queries, parameters.q, tile.batch, tile.head, tile.first_row);
#pragma unroll 1
      for (int key = 0; key < tile.column_end; key += tile_keys) {
        fill<Keys>(rings.keys, parameters.k, tile.batch, tile.column_head, key);
        fill<Values>(rings.values, parameters.v, tile.batch, tile.column_head, key);
      }
      if (schedule.done()) return;
      tile = schedule.next();
    }
  }

  class Consumer {
   public:
    TS_DEVICE Consumer(const Parameters& parameters, Rings& rings, int warp)
        : parameters_(parameters),
          rings_(rings),
          warp_(warp),
          tensor_cores_(warp / warpgroup_warps),
          stager_(shared_base() + slots_at + warp * WarpStager::bytes) {}

    TS_DEVICE void run() {
      Schedule<Config> schedule(parameters_.problem, parameters_.units);
      RowTile tile = schedule.next();
      grid_dependency_wait();
      start(tile);
      step<false>(tile, 0, false);

      while (true) {
#pragma unroll 1
        for (int key = tile_keys; key < tile.column_end; key += tile_keys) {
          step<true>(tile, key, key > tile_keys);
          weights_.rescale(sums_);
        }
        rings_.queries.release();
        rings_.queries.advance();

        // The sums still lack the last tile of values.
        const RowTile ending = tile;
        const bool has_sums = ending.column_end > tile_keys;
        float factors[2];
        weights_.softmax_finalize(parameters_.problem, ending, first_query(ending), factors);
        if (schedule.done()) {
          start_values(has_sums);
          finish_values();
          store(ending, factors);
          break;
        }
        tile = schedule.next();
        start(tile);
        step<true>(tile, 0, has_sums);
        store(ending, factors);
      }
      tma_store_wait<0>();
    }

   private:
    TS_DEVICE int first_query(const RowTile& tile) const { return tile.first_row + 16 * warp_; }

    TS_DEVICE void start(const RowTile& tile) {
      weights_.start(parameters_.problem, tile, first_query(tile));
      rings_.queries.wait();
    }

    /// PingPong one tile of keys into packed weights, and adds the last tile's values meanwhile.
    template <bool with_values>
    TS_DEVICE void step(const RowTile& tile, int key, bool accumulate) {
      const ScoreMask<Config> mask(parameters_.problem, tile.batch, tile.head, first_query(tile),
                                   key);
      float scores[tile_keys / 2];
      rings_.keys.wait();
      tensor_cores_.take();
      start_dots<typename Config::Dots, T, Config::tile_rows, Config::dim>(
          scores, rings_.queries.buffer(), warp_ / warpgroup_warps, rings_.keys.buffer());
      if constexpr (with_values) start_values(accumulate);
      tensor_cores_.pass();

      wgmma_wait<with_values ? 1 : 0>();
      fence_operand(scores);
      rings_.keys.release();
      rings_.keys.advance();
      weights_.softmax_update(parameters_.problem, mask, scores, key);
      fence_operand(scores);
      if constexpr (with_values) finish_values();
      fence_operand(scores);
      pack_weights<T>(packed_, scores);
    }

    TS_DEVICE void start_values(bool accumulate) {
      rings_.values.wait();
      start_rows<typename Config::ValueSums, T>(sums_, packed_, rings_.values.buffer(), accumulate);
    }

    TS_DEVICE void finish_values() {
      wgmma_wait<0>();
      fence_operand(sums_);
      rings_.values.release();
      rings_.values.advance();
    }

    TS_DEVICE void store(const RowTile& tile, const float (&factors)[2]) {
      parameters_.out.template store<Config>(stager_, sums_, factors, tile, first_query(tile));
    }

    const Parameters& parameters_;
    Rings& rings_;
    int warp_;
    PingPong<consumers> tensor_cores_;
    WarpStager stager_;
    QueryWeights<Config> weights_;
    u32 packed_[tile_keys / 4];
    float sums_[Config::value_dim / 2];
  };
};

}  // namespace tenslet
