// The end of a product made with mma.sync. A thread's own results are pairs, and stores of those
// fill only half of each sector. So staged outputs are traded among lanes, and go in 16-byte
// vectors.
#pragma once

#include "epilogue.cuh"
#include "tile.cuh"

namespace tenslet {

/// Lane i of each four gets word i of all four.
TS_DEVICE void transpose_in_quad(Vector<u32, 4>& words) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (lane_index() & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const u32 got = __shfl_xor_sync(all_lanes, upper ? words[low] : words[low | bit], bit);
      words[low] = upper ? got : words[low];
      words[low | bit] = upper ? words[low | bit] : got;
    }
  }
}

/// Runs the whole epilogue of a warp's TensorCoreFragment, whose corner is given.
template <class Fragment, class Config>
TS_DEVICE void finish_warp(const typename Fragment::Sums& sums,
                           const EpilogueParameters<Config>& parameters, const GemmSizes& sizes,
                           const TilePlace& corner) {
  Epilogue<Config, Fragment> epilogue(
      parameters, sizes,
      {corner.row + Fragment::first_row(), corner.column + Fragment::first_column(), corner.batch});
  if constexpr (!Config::vectorized_stores) {
    epilogue.run(sums);
  } else {
    const int lane = lane_index() % 4;
    epilogue.load_broadcasts();
#pragma unroll
    for (int row = 0; row < Fragment::rows; ++row) {
      epilogue.load_elements(row, row + 1);
#pragma unroll
      for (int first = 0; first < Fragment::groups; first += 4) {
        typename decltype(epilogue)::Results results[4];
#pragma unroll
        for (int at = 0; at < 4; ++at) epilogue.evaluate(sums, row, first + at, results[at]);
        static_for<Config::Outputs::size>([&](auto output) {
          using Output = typename Config::Outputs::template At<output.value>;
          if constexpr (Output::access == Access::staged) {
            Vector<u32, 4> vector;
#pragma unroll
            for (int at = 0; at < 4; ++at) {
              vector[at] = pack_words<typename Output::Element>(results[at][output]);
            }
            transpose_in_quad(vector);
            epilogue.template store_vector<output.value>(row, 8 * (first + lane) - 2 * lane,
                                                         vector);
          }
        });
      }
    }
  }
}

}  // namespace tenslet
