// Attention on Hopper, in tiles of tile_queries x tile_keys. Blocks are persistent.
//
// One thread has the copy engine fill a ring each of queries, keys and values. Each of one to three
// consumer warpgroups takes 64 queries. In its turn it issues two products, the next tile's scores
// and the last tile's weighted values, and then takes the softmax of those scores while the tensor
// cores work on. The pattern runs on from one tile of queries into the next, so short sequences
// fill the pipeline too.
//
// Requires f16 or bf16, with 16-byte aligned rows. The copy engine pads heads with zeros to `dim`
// and `value_dim`.
#pragma once

#include "attention_problem.cuh"
#include "online_softmax.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

namespace tenslet {

template <class Config>
struct AttentionSm90 {
  using T = typename Config::Element;
  static constexpr int tile_keys = Config::tile_keys;
  static constexpr int dim = Config::dim;
  static constexpr int value_dim = Config::value_dim;
  static constexpr int consumers = Config::tile_queries / 64;
  static constexpr int consumer_warps = consumers * warpgroup_warps;

  using QueryBuffer = OperandTile<T, Config::tile_queries, dim, true>;
  using KeyBuffer = OperandTile<T, tile_keys, dim, true>;
  using ValueBuffer = OperandTile<T, value_dim, tile_keys, false>;
  using QueryRing = Pipeline<Config::query_stages, QueryBuffer::bytes>;
  using KeyRing = Pipeline<Config::stages, KeyBuffer::bytes>;
  using ValueRing = Pipeline<Config::stages, ValueBuffer::bytes>;
  static constexpr int piece_columns = ValueBuffer::panel_columns;
  using WarpStager = Stager<piece_columns, Config::slots>;

  // Shared memory: the three rings, each warp's slots, then the barriers.
  static constexpr int keys_at = QueryRing::buffer_bytes;
  static constexpr int values_at = keys_at + KeyRing::buffer_bytes;
  static constexpr int slots_at = values_at + ValueRing::buffer_bytes;
  static constexpr int query_barriers = slots_at + consumer_warps * WarpStager::bytes;
  static constexpr int key_barriers = query_barriers + QueryRing::barrier_bytes;
  static constexpr int value_barriers = key_barriers + KeyRing::barrier_bytes;
  static_assert(value_barriers + ValueRing::barrier_bytes == Config::shared_bytes);

  /// The last coordinates in an operand's map, which has size one along a broadcast axis.
  struct LastHead {
    int head;
    int batch;
  };

  struct Parameters {
    /// Their axes are dim, position, head and batch.
    TensorMap<4> q;
    TensorMap<4> k;
    TensorMap<4> v;
    TensorMap<4> out;
    AttentionProblem problem;
    LastHead q_last;
    LastHead k_last;
    LastHead v_last;
    /// Blocks take units of work in rotation. A unit is a tile of queries or, if a head has fewer
    /// units than tiles, a long causal tile and a short one, so that all units cost the same.
    u32 units_per_head;
    u32 units;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const int warp = warp_index();
    Rings rings;
    if (warp == consumer_warps && elect_one()) {
      parameters.q.prefetch_descriptor();
      parameters.k.prefetch_descriptor();
      parameters.v.prefetch_descriptor();
      parameters.out.prefetch_descriptor();
      rings.queries.initialize(consumer_warps);
      rings.keys.initialize(consumer_warps);
      rings.values.initialize(consumer_warps);
      Barrier::publish();
    }
    __syncthreads();

    if (warp >= consumer_warps) {
      if constexpr (Config::consumer_registers > 0) shrink_registers<Config::producer_registers>();
      if (warp == consumer_warps && elect_one()) produce(parameters, rings);
    } else {
      if constexpr (Config::consumer_registers > 0) grow_registers<Config::consumer_registers>();
      Consumer(parameters, rings, warp).run();
    }
  }

 private:
  struct Rings {
    QueryRing queries{shared_base(), shared_base() + query_barriers};
    KeyRing keys{shared_base() + keys_at, shared_base() + key_barriers};
    ValueRing values{shared_base() + values_at, shared_base() + value_barriers};
  };

  /// This block's tiles of queries, in order.
  class Schedule {
   public:
    TS_DEVICE explicit Schedule(const Parameters& parameters) : parameters_(parameters) {}

    TS_DEVICE bool done() const { return unit_ >= parameters_.units; }

    TS_DEVICE QueryTile next() {
      const u32 sequence = unit_ / parameters_.units_per_head;
      const u32 short_tile = unit_ - sequence * parameters_.units_per_head;
      const u32 long_tile = parameters_.problem.query_tiles - 1 - short_tile;
      const u32 query_tile = partner_is_due_ ? short_tile : long_tile;
      partner_is_due_ = Config::causal && !partner_is_due_ && short_tile < long_tile &&
                        parameters_.units_per_head < parameters_.problem.query_tiles;
      if (!partner_is_due_) unit_ += gridDim.x;
      return parameters_.problem.template tile<Config>(sequence, query_tile);
    }

   private:
    const Parameters& parameters_;
    u32 unit_ = blockIdx.x;
    bool partner_is_due_ = false;
  };

  template <class Buffer, class Ring>
  TS_DEVICE static void fill(Ring& ring, const TensorMap<4>& map, const LastHead& last, int row,
                             int head, int batch) {
    load_tile<Buffer>(ring.buffer(), map, {0, row, min(head, last.head), min(batch, last.batch)},
                      ring.acquire());
    ring.advance();
  }

  TS_DEVICE static void produce(const Parameters& parameters, Rings& rings) {
    Schedule schedule(parameters);
    QueryTile tile = schedule.next();
    await_predecessor();
    release_successor();
    while (true) {
      fill<QueryBuffer>(rings.queries, parameters.q, parameters.q_last, tile.first_query, tile.head,
                        tile.batch);
#pragma unroll 1
      for (int key = 0; key < tile.key_tiles * tile_keys; key += tile_keys) {
        fill<KeyBuffer>(rings.keys, parameters.k, parameters.k_last, key, tile.key_head,
                        tile.batch);
        fill<ValueBuffer>(rings.values, parameters.v, parameters.v_last, key, tile.key_head,
                          tile.batch);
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
      Schedule schedule(parameters_);
      QueryTile tile = schedule.next();
      await_predecessor();
      rings_.queries.wait();
      step<false>(tile, 0, false);
      pack_weights<T>(weights_, scores_);

      while (true) {
#pragma unroll 1
        for (int key_tile = 1; key_tile < tile.key_tiles; ++key_tile) {
          step<true>(tile, key_tile, key_tile > 1);
          pack_weights<T>(weights_, scores_);
          softmax_.rescale(sums_);
        }
        rings_.queries.release();
        rings_.queries.advance();

        // The sums still lack the last tile of values.
        const QueryTile ending = tile;
        const float normalizers[2] = {softmax_.normalizer(0), softmax_.normalizer(1)};
        if (schedule.done()) {
          start_values(ending.key_tiles > 1);
          finish_values();
          store(ending, normalizers);
          break;
        }
        tile = schedule.next();
        softmax_ = {};
        rings_.queries.wait();
        step<true>(tile, 0, ending.key_tiles > 1);
        pack_weights<T>(weights_, scores_);
        store(ending, normalizers);
      }
      wait_for_stores<0>();
    }

   private:
    /// Turns one tile of keys into weights, in `scores_`, and adds the last tile's values
    /// meanwhile.
    template <bool with_values>
    TS_DEVICE void step(const QueryTile& tile, int key_tile, bool accumulate) {
      const ScoreMask<Config> mask(parameters_.problem, tile, tile.first_query + 16 * warp_,
                                   key_tile * tile_keys);
      rings_.keys.wait();
      tensor_cores_.take();
      start_scores();
      if constexpr (with_values) start_values(accumulate);
      tensor_cores_.pass();

      wait_for_multiplies<with_values ? 1 : 0>();
      pin(scores_);
      rings_.keys.release();
      rings_.keys.advance();
      softmax_.weigh(scores_, mask.apply(scores_));
      pin(scores_);
      if constexpr (with_values) finish_values();
    }

    TS_DEVICE void start_scores() {
      const Descriptor<QueryBuffer> q(rings_.queries.buffer(), warp_ / warpgroup_warps * 64);
      const Descriptor<KeyBuffer> k(rings_.keys.buffer());
      begin_multiplies();
#pragma unroll
      for (int at = 0; at < dim; at += 16) {
        Config::Scores::multiply(scores_, q.at(0, at), k.at(0, at), at > 0);
      }
      end_multiplies();
    }

    TS_DEVICE void start_values(bool accumulate) {
      const Descriptor<ValueBuffer> v(rings_.values.buffer());
      rings_.values.wait();
      begin_multiplies();
#pragma unroll
      for (int key = 0; key < tile_keys; key += 16) {
        Config::Values::multiply(sums_, &weights_[key / 4], v.at(0, key), accumulate || key > 0);
      }
      end_multiplies();
    }

    TS_DEVICE void finish_values() {
      wait_for_multiplies<0>();
      pin(sums_);
      pin(scores_);
      rings_.values.release();
      rings_.values.advance();
    }

    TS_DEVICE void store(const QueryTile& tile, const float (&normalizers)[2]) {
#pragma unroll
      for (int column = 0; column < value_dim; column += piece_columns) {
        typename WarpStager::Piece piece;
#pragma unroll
        for (int pair = 0; pair < piece_columns / 4; ++pair) {
          const float* sums = &sums_[column / 2 + 2 * pair];
          piece[pair] =
              pack_pair<T>(sums[0] * normalizers[pair % 2], sums[1] * normalizers[pair % 2]);
        }
        stager_.store(piece, parameters_.out,
                      {column, tile.first_query + 16 * warp_, tile.head, tile.batch});
      }
    }

    const Parameters& parameters_;
    Rings& rings_;
    int warp_;
    Turns<consumers> tensor_cores_;
    WarpStager stager_;
    OnlineSoftmax softmax_;
    float scores_[tile_keys / 2];
    u32 weights_[tile_keys / 4];
    float sums_[value_dim / 2];
  };
};

}  // namespace tenslet
