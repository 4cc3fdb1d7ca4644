// Convolution of an image with few channels, whose rows of taps are folded into steps of 32 values
// of k. Blocks are persistent, and keep all the weights of tile_n filters in shared memory. Each
// warp works alone on tile_m pixels, and reads their patches straight into registers: neighbouring
// windows overlap, so L1 serves most of that, where a copy would fetch each window from L2.
//
// A lane reads eight adjacent values of k, of a and b alike, and gives four to each of two
// multiplies. That scrambles the order of k, which a sum does not mind.
//
// Requires f16 or bf16, k-major weights, and one group.
#pragma once

#include "epilogue_vectorized.cuh"
#include "gemm_operands.cuh"
#include "warp_mma.cuh"

namespace tenslet {

template <class Config>
struct ConvStem {
  using T = typename Config::ElementA;
  static constexpr int threads = Config::threads;
  static constexpr int warps = threads / warp_size;
  static constexpr int tile_n = Config::tile_n;
  static_assert(Config::tile_k == 32);

  using Weights = SharedTile<T, tile_n, Config::tile_k>;
  using Fragment = TensorCoreFragment<Config::tile_m / 16, 16, tile_n>;
  using Words = Vector<u32, 4>;

  struct Parameters {
    GemmSizes sizes;
    GemmOperands<Config> operands;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const GemmSizes& sizes = parameters.sizes;
    TilePlace place{.column = static_cast<int>(blockIdx.x % sizes.tiles_across) * tile_n};
    grid_dependency_wait();
    launch_dependents();
#pragma unroll 1
    for (int step = 0; step < sizes.steps; ++step) {
      TileCopy<Weights, threads>::template start_clipped<false>(
          weights_of(step), parameters.operands.b_lines(sizes, place, step));
    }
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();

    const u32 stride = gridDim.x / sizes.tiles_across * warps;
    for (u32 tile = blockIdx.x / sizes.tiles_across * warps + warp_index(); tile < sizes.tiles_down;
         tile += stride) {
      place.row = static_cast<int>(sizes.traversal.piece(tile, sizes.tiles_down)) * Config::tile_m;
      typename Fragment::Sums sums = {};
      multiply(sums, parameters, place);
      finish_warp<Fragment>(sums, parameters.epilogue, sizes, place);
    }
  }

 private:
  TS_DEVICE static u32 weights_of(int step) { return shared_base() + step * Weights::bytes; }
  TS_DEVICE static int own_k() { return lane_index() % 4 * 8; }

  /// The windows of a thread's pixels. A folded image is padded across, so only y needs a test.
  class Windows {
   public:
    TS_DEVICE Windows(const GemmOperands<Config>& operands, int first_pixel)
        : patches_(operands.patches) {
#pragma unroll
      for (int row = 0; row < Fragment::rows; ++row) {
        const int index = first_pixel + Fragment::first_row() + Fragment::row_offset(row);
        const Patches::Pixel pixel = patches_.pixel(min(index, patches_.pixels - 1));
        corners_[row] =
            static_cast<const T*>(operands.a.data) + patches_.offset_of(pixel) + own_k();
        tops_[row] = pixel.y;
        // Otherwise the compiler works them out again in every step.
        asm("" : "+l"(corners_[row]), "+r"(tops_[row]));
      }
    }

    /// Gives how many of this lane's values of k the window has, which may be more or less than a
    /// chunk.
    TS_DEVICE int read(Words (&to)[Fragment::rows], int step) const {
      const Patches::Chunk chunk = patches_.chunk(step, Config::tile_k);
      const int present = patches_.channels - chunk.channel - own_k();
      const u32 height = present > 0 ? patches_.size[0] : 0;
      const i64 offset = chunk.y * patches_.strides[1] + chunk.channel;
#pragma unroll
      for (int row = 0; row < Fragment::rows; ++row) {
        to[row] = {};
        asm volatile(
            "{.reg .pred inside; setp.lt.u32 inside, %5, %6;"
            " @inside ld.global.v4.u32 {%0, %1, %2, %3}, [%4];}"
            : "+r"(to[row][0]), "+r"(to[row][1]), "+r"(to[row][2]), "+r"(to[row][3])
            : "l"(corners_[row] + offset), "r"(tops_[row] + chunk.y), "r"(height));
      }
      return present;
    }

   private:
    const Patches& patches_;
    const T* corners_[Fragment::rows];
    int tops_[Fragment::rows];
  };

  TS_DEVICE static void multiply(typename Fragment::Sums& sums, const Parameters& parameters,
                                 const TilePlace& place) {
    const u32 weight_offset = Weights::offset(lane_index() / 4, own_k());
    const Windows windows(parameters.operands, place.row);
    Words next[Fragment::rows];
    int present = windows.read(next, 0);
#pragma unroll 1
    for (int step = 0; step < parameters.sizes.steps; ++step) {
      // A window's last chunk goes on into the next pixel, whose infinity must not meet a zero
      // weight.
      u32 a[2][Fragment::rows / 2][4];
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const u32 kept = __funnelshift_lc(~0U, 0, max(16 * present - 32 * word, 0));
#pragma unroll
        for (int row = 0; row < Fragment::rows; ++row) {
          a[word / 2][row / 2][word % 2 * 2 + row % 2] = next[row][word] & kept;
        }
      }
      present = windows.read(next, step + 1);
#pragma unroll
      for (int group = 0; group < Fragment::groups; ++group) {
        const u32 address = weights_of(step) + Weights::moved(weight_offset, 8 * group, 0);
        const Words b = *static_cast<const Words*>(__cvta_shared_to_generic(address));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
          for (int block = 0; block < Fragment::rows / 2; ++block) {
            mma_sync<T>(&sums[block][4 * group], a[half][block], &b[2 * half]);
          }
        }
      }
    }
  }
};

}  // namespace tenslet
