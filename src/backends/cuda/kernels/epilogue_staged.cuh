// One warp's epilogue on Hopper, where whole inputs and outputs pass through shared memory and TMA.
// It works through the warp's rows in pieces of 16 x piece_n. Each staged input has a slot for each
// piece, and the result then overwrites the first one's.
#pragma once

#include "epilogue.cuh"
#include "gemm_maps.cuh"

namespace tenslet {

template <class Config, int slabs>
class StagedEpilogue {
 public:
  using Fragment = TensorCoreFragment<slabs, 64, Config::tile_n>;
  using TileEpilogue = Epilogue<Config, Fragment>;
  using WarpStager = Stager<Config::piece_n, Config::slots>;
  /// The staged outputs', then the staged inputs'.
  using Maps = TensorMap<2 + Config::batch_rank>[at_least_one<Config::staged_count>];

  /// `slots` is the warp's own shared memory, and `arrived` counts the bytes of its inputs.
  TS_DEVICE StagedEpilogue(const Maps& maps, const EpilogueParameters<Config>& parameters,
                           u32 slots, Barrier arrived)
      : maps_(maps), parameters_(parameters), stager_(slots), arrived_(arrived) {
    if constexpr (Config::staged_count > 0) maps[0].prefetch_descriptor();
  }

  TS_DEVICE ~StagedEpilogue() {
    if constexpr (Config::staged_count > 0) tma_store_wait<0>();
  }

  /// Loads what it can before the sums are made. `place` is the corner of the warp's rows.
  TS_DEVICE void prepare(TileEpilogue& epilogue, const TilePlace& place) const {
    if constexpr (has_staged_input) load_staged_inputs(place);
    if constexpr (holds_broadcasts) epilogue.load_broadcasts();
    if constexpr (loads_ahead) epilogue.load_elements();
  }

  /// `n` is the width of the whole product.
  TS_DEVICE void finish(TileEpilogue& epilogue, const TilePlace& place,
                        const typename Fragment::Sums& sums, int n) {
    if constexpr (!holds_broadcasts) epilogue.load_broadcasts(0, groups);
    if constexpr (has_staged_input) arrived_.wait(parity_);
    parity_ ^= 1;
#pragma unroll
    for (int piece = 0; piece < pieces; ++piece) {
      load_piece(epilogue, piece);
      Results results;
#pragma unroll
      for (int pair = 0; pair < pairs; ++pair) {
        epilogue.evaluate(sums, row_of(piece, pair), group_of(piece, pair), results[pair]);
      }
      store_piece(epilogue, place, piece, results, n);
    }
  }

 private:
  static constexpr int tile_n = Config::tile_n;
  static constexpr int piece_n = Config::piece_n;
  static constexpr int pieces_across = tile_n / piece_n;
  static constexpr int pieces = slabs * pieces_across;
  /// A thread has a pair of columns in each group of eight, in each of two rows.
  static constexpr int groups = piece_n / 8;
  static constexpr int pairs = 2 * groups;
  using Results = typename TileEpilogue::Results[pairs];

  static constexpr bool has_staged_input = Config::staged_inputs > 0;
  static_assert(!has_staged_input || Config::slots == Config::staged_inputs * pieces);
  /// A small tile has the registers to load all its epilogue's inputs before it multiplies.
  static constexpr bool loads_ahead = slabs * tile_n <= 64;
  /// Where the rows of biases and scales would spill, each is loaded one piece before its use.
  /// Promoting FP8 sums takes the registers of one more slab.
  static constexpr bool holds_broadcasts =
      loads_ahead || (slabs + is_fp8<typename Config::ElementA>)*tile_n / 2 +
                             TileEpilogue::broadcast_registers() + 48 <=
                         (Config::consumer_registers > 0 ? Config::consumer_registers : 168);

  /// Where a piece's pair lies in the fragment.
  TS_DEVICE static int row_of(int piece, int pair = 0) {
    return piece / pieces_across * 2 + pair % 2;
  }
  TS_DEVICE static int group_of(int piece, int pair = 0) {
    return piece % pieces_across * groups + pair / 2;
  }

  TS_DEVICE Coordinates corner_of(int operand, const TilePlace& place, int piece) const {
    return corner_in<Config::batch_rank>(parameters_.operands[operand], place.batch,
                                         place.row + piece / pieces_across * 64,
                                         place.column + piece % pieces_across * piece_n);
  }

  /// Calls `visit(input, number)` for each staged input, where `number` counts those alone.
  template <class Visit>
  TS_DEVICE static void for_each_staged_input(Visit visit) {
    int number = 0;
    static_for<Config::Inputs::size>([&](auto input) {
      using Input = typename Config::Inputs::template At<input.value>;
      if constexpr (Input::access == Access::staged) visit(input.value, number++);
    });
  }

  TS_DEVICE void load_staged_inputs(const TilePlace& place) const {
    tma_store_wait<0>();
    if (!elect_one()) return;
    arrived_.arrive_expect_tx(WarpStager::bytes);
    for_each_staged_input([&](int input, int number) {
      const auto& map = maps_[Config::staged_count - Config::staged_inputs + number];
#pragma unroll
      for (int piece = 0; piece < pieces; ++piece) {
        map.load(stager_.slot_address(number * pieces + piece), corner_of(input, place, piece),
                 arrived_);
      }
    });
  }

  TS_DEVICE void load_piece(TileEpilogue& epilogue, int piece) const {
    if constexpr (!loads_ahead) {
      epilogue.load_elements(row_of(piece), row_of(piece) + 2, group_of(piece),
                             group_of(piece) + groups);
    }
    if (!holds_broadcasts && piece + 1 < pieces) {
      epilogue.load_broadcasts(group_of(piece + 1), group_of(piece + 1) + groups);
    }
    for_each_staged_input([&](int input, int number) {
      typename WarpStager::Piece packed;
      stager_.read(number * pieces + piece, packed);
#pragma unroll
      for (int pair = 0; pair < pairs; ++pair) {
        epilogue.supply(input, row_of(piece, pair), group_of(piece, pair), packed[pair]);
      }
    });
  }

  /// Beside a staged input, a piece's first output takes that input's slot. Its second takes the
  /// slot before, as soon as the store from there has read it.
  TS_DEVICE static int free_slot(int piece, int output) {
    if (output == 0) return piece;
    if (piece == 0) tma_store_wait<0>();
    if (piece == 1) tma_store_wait<1>();
    if (piece >= 2) tma_store_wait<2>();
    return max(piece - 1, 0);
  }

  TS_DEVICE void store_piece(const TileEpilogue& epilogue, const TilePlace& place, int piece,
                             const Results& results, int n) {
    int staged = 0;
    static_for<Config::Outputs::size>([&](auto output) {
      using Output = typename Config::Outputs::template At<output.value>;
      using T = typename Output::Element;
      if constexpr (Output::access == Access::staged) {
        typename WarpStager::Piece packed;
#pragma unroll
        for (int pair = 0; pair < pairs; ++pair)
          packed[pair] = pack_words<T>(results[pair][output]);
        const Coordinates corner = corner_of(Config::Inputs::size + output, place, piece);
        if constexpr (has_staged_input) {
          stager_.template store_through<T>(free_slot(piece, staged), packed, maps_[staged],
                                            corner);
        } else {
          stager_.template store<T>(packed, maps_[staged], corner);
        }
        ++staged;
        // TMA stores whole vectors of 16 bytes, so its map stops at the last of those.
        if (Config::has_tail && place.column + 8 * (group_of(piece) + groups) > n) {
#pragma unroll
          for (int pair = 0; pair < pairs; ++pair) {
            epilogue.template store_tail<output.value>(row_of(piece, pair), group_of(piece, pair),
                                                       results[pair][output], n % 8);
          }
        }
      }
    });
  }

  const Maps& maps_;
  const EpilogueParameters<Config>& parameters_;
  WarpStager stager_;
  Barrier arrived_;
  u32 parity_ = 0;
};

}  // namespace tenslet
