// Attention on Hopper, after FlashAttention-3, in tiles of tile_rows queries by tile_columns keys.
// Blocks are persistent.
//
// One thread has TMA fill a ring each of queries, keys and values. Each of one to three
// consumer warpgroups takes 64 queries. In its turn it issues two products, the next tile's scores
// and the last tile's weighted values, and then takes the softmax of those scores while the tensor
// cores work on. The pattern runs on from one tile of queries into the next, so short sequences
// fill the pipeline too.
//
// With a paged KV cache, TMA copies a tile of keys a page at a time. Slots that are not live come
// along and may hold NaN, which a weight of zero would not hide, so their values are zeroed.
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
    typename Config::Problem problem;
    /// For a paged KV cache, the result again: TMA would store past a sequence's last token.
    typename TypeList<Units, Heads>::template At<Config::is_paged> rest;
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
    if constexpr (Config::is_paged) {
      grid_dependency_wait();
      if (schedule_of(parameters).done()) return;
    }
    specialize_warps<Config>(
        warp, consumer_warps, [&] { produce(parameters, rings); },
        [&] { Consumer(parameters, rings, warp).run(); });
  }

 private:
  using Tile = typename TypeList<RowTile, PagedTile>::template At<Config::is_paged>;

  struct Rings {
    QueryRing queries{shared_base(), shared_base() + query_barriers};
    KeyRing keys{shared_base() + keys_at, shared_base() + key_barriers};
    ValueRing values{shared_base() + values_at, shared_base() + value_barriers};
  };

  template <class Buffer, class Ring>
  TS_DEVICE static void fill(Ring& ring, const HeadMap& from, int batch, int head, int row) {
    from.load<Buffer>(ring.buffer(), batch, head, row, ring.acquire());
    ring.advance();
  }

  TS_DEVICE static auto schedule_of(const Parameters& parameters) {
    if constexpr (Config::is_paged) {
      return PagedSchedule<Config>(parameters.problem);
    } else {
      return Schedule<Config>(parameters.problem, parameters.rest);
    }
  }

  /// The row of q and of the result.
  TS_DEVICE static int token_of(const RowTile&, int row) { return row; }
  TS_DEVICE static int token_of(const PagedTile& tile, int row) { return row + tile.token_offset; }

  TS_DEVICE static void fill_columns(const Parameters& parameters, Rings& rings, const Tile& tile,
                                     int key) {
    if constexpr (Config::is_paged) {
      constexpr int parts = tile_keys / Config::page_rows;
      int pages[parts];
#pragma unroll
      for (int part = 0; part < parts; ++part) {
        pages[part] = parameters.problem.page_near(tile, key + part * Config::page_rows);
      }
      // Keys and values have one dim, and a tile of several pages starts where a page does.
      const auto fill_parts = [&](auto& ring, const HeadMap& from) {
        const Barrier done = ring.acquire();
#pragma unroll
        for (int part = 0; part < parts; ++part) {
          from.load<Keys>(ring.buffer() + Keys::plain_offset(part * Config::page_rows, 0),
                          pages[part], tile.column_head, parameters.problem.cache.slot(key), done);
        }
        ring.advance();
      };
      fill_parts(rings.keys, parameters.k);
      fill_parts(rings.values, parameters.v);
    } else {
      fill<Keys>(rings.keys, parameters.k, tile.batch, tile.column_head, key);
      fill<Values>(rings.values, parameters.v, tile.batch, tile.column_head, key);
    }
  }

  TS_DEVICE static void produce(const Parameters& parameters, Rings& rings) {
    auto schedule = schedule_of(parameters);
    Tile tile = schedule.next();
    grid_dependency_wait();
    launch_dependents();
    while (true) {
      fill<Queries>(rings.queries, parameters.q, tile.batch, tile.head,
                    token_of(tile, tile.first_row));
#pragma unroll 1
      for (int key = tile.first_column; key < tile.column_end; key += tile_keys) {
        fill_columns(parameters, rings, tile, key);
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
      auto schedule = schedule_of(parameters_);
      Tile tile = schedule.next();
      grid_dependency_wait();
      start(tile);
      step<false>(tile, tile.first_column, false);

      while (true) {
#pragma unroll 1
        for (int key = second_key(tile); key < tile.column_end; key += tile_keys) {
          step<true>(tile, key, key > second_key(tile));
          weights_.rescale(sums_);
        }
        rings_.queries.release();
        rings_.queries.advance();

        // The sums still lack the last tile of values.
        const Tile ending = tile;
        const bool has_sums = ending.column_end > second_key(ending);
        float factors[2];
        weights_.softmax_finalize(parameters_.problem, ending, first_query(ending), factors);
        if (schedule.done()) {
          clear_dead_values();
          start_values(has_sums);
          finish_values();
          store(ending, factors);
          break;
        }
        tile = schedule.next();
        start(tile);
        step<true>(tile, tile.first_column, has_sums);
        store(ending, factors);
      }
      tma_store_wait<0>();
    }

   private:
    TS_DEVICE int first_query(const RowTile& tile) const { return tile.first_row + 16 * warp_; }

    TS_DEVICE static int second_key(const RowTile& tile) { return tile.first_column + tile_keys; }

    TS_DEVICE void start(const RowTile& tile) {
      weights_.start(parameters_.problem, tile, first_query(tile));
      rings_.queries.wait();
    }

    /// Turns one tile of keys into packed weights, and adds the last tile's values meanwhile.
    template <bool with_values>
    TS_DEVICE void step(const Tile& tile, int key, bool accumulate) {
      if constexpr (with_values) clear_dead_values();
      if constexpr (Config::is_paged) {
        live_begin_ = tile.first_key - key;
        live_end_ = tile.key_end - key;
      }
      const ScoreMask<Config> mask(parameters_.problem, tile, first_query(tile), key);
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

    TS_DEVICE void clear_dead_values() {
      if constexpr (Config::is_paged) {
        if (live_begin_ <= 0 && live_end_ >= tile_keys) [[likely]]
          return;
        rings_.values.wait();
        keep_rows<Values>(rings_.values.buffer(), live_begin_, live_end_, warp_ / warpgroup_warps);
      }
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

    TS_DEVICE void store(const Tile& tile, const float (&factors)[2]) {
      const int first_token = token_of(tile, first_query(tile));
      if constexpr (Config::is_paged) {
        if (const int rows = tile.key_end - first_query(tile); rows < 16) {
#pragma unroll
          for (int row = 0; row < 2; ++row) {
            if (own_row(row) >= rows) continue;
            T* to = parameters_.rest.template row_of<T>(0, tile.head, first_token + own_row(row));
            store_halves<Config>(sums_, row, factors[row], to, parameters_.problem.value_dim);
          }
          return;
        }
      }
      parameters_.out.template store<Config>(stager_, sums_, factors, tile, first_token);
    }

    const Parameters& parameters_;
    Rings& rings_;
    int warp_;
    PingPong<consumers> tensor_cores_;
    WarpStager stager_;
    QueryWeights<Config> weights_;
    /// The rows of the last tile of keys that are live, in a paged KV cache.
    int live_begin_;
    int live_end_;
    u32 packed_[tile_keys / 4];
    float sums_[Config::value_dim / 2];
  };
};

}  // namespace tenslet
