// A convolution in narrow groups, as in ResNeXt, whose products are far smaller than a GEMM's tile.
// Blocks are persistent, and keep the weights of a slab of 32 channels in shared memory. A tile is
// eight runs of 16 pixels in a row, two to a warp. All threads copy the pixels that its windows
// cover, and each tap is an ldmatrix of those at an offset.
//
// One mma.sync takes eight channels by eight filters. No value meets a weight of another group, not
// even a zero, so an infinity stays in its own. Groups of under eight channels therefore take a
// pass each, which sees zeros for the other channels and has sums of its own.
//
// Requires f16 or bf16, aligned pixels of adjacent channels, and groups with as many filters as
// channels: 2, 4, 8, 16 or 32.
#pragma once

#include "conv_problem.cuh"
#include "epilogue_vectorized.cuh"
#include "warp_mma.cuh"

namespace tenslet {

template <class Config>
struct ConvGrouped {
  using T = typename Config::Element;
  using Problem = ConvProblem<T>;
  using Pixel = typename Problem::Pixel;
  static constexpr int slab = 32;
  static constexpr int threads = 128;
  static constexpr int warp_runs = 2;
  static constexpr int group = Config::group_channels;
  /// A group's channels take this many multiplies, and eight channels this many passes.
  static constexpr int depths = ceil_div(group, 8);
  static constexpr int passes = ceil_div(8, group);
  static constexpr int taps = Config::taps_down * Config::taps_across;
  using Fragment = TensorCoreFragment<1, 16, slab>;
  using Sums = typename Fragment::Sums[warp_runs][passes];

  /// In shared memory, a lane's registers of b for the slab's filters come first.
  using Weights = Vector<u32, Fragment::groups>[taps][depths][warp_size];
  /// The padding spreads eight pixels over all the banks.
  static constexpr int pixel_bytes = slab * sizeof(T) + 16;
  static constexpr int covered_pixels = Config::covered_height * Config::covered_width;
  static_assert(sizeof(Weights) + covered_pixels * pixel_bytes == Config::shared_bytes);

  struct Parameters {
    Problem problem;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const Problem& problem = parameters.problem;
    const u32 slabs = ceil_div(problem.channels, slab);
    const int channel = static_cast<int>(blockIdx.x % slabs) * slab;
    const u32 stride = gridDim.x / slabs;
    const auto corner_at = [&](u32 turn) {
      return problem.corner_of(problem.traversal.piece(turn, problem.tiles), Config::tile_height,
                               Config::tile_width);
    };
    grid_dependency_wait();
    launch_dependents();
    copy_pixels(problem, corner_at(blockIdx.x / slabs), channel);
    copy_weights(problem, channel);

    for (u32 turn = blockIdx.x / slabs; turn < problem.tiles; turn += stride) {
      cp_async_wait<0>();
      __syncthreads();
      Sums sums = {};
      multiply(sums);
      __syncthreads();
      if (turn + stride < problem.tiles) copy_pixels(problem, corner_at(turn + stride), channel);
      finish(parameters, sums, corner_at(turn), channel);
    }
  }

 private:
  TS_DEVICE static Weights& weights() {
    return *static_cast<Weights*>(__cvta_shared_to_generic(shared_base()));
  }
  TS_DEVICE static u32 pixel_address(int pixel) {
    return shared_base() + sizeof(Weights) + pixel * pixel_bytes;
  }

  /// Where one of this warp's runs starts in the tile.
  TS_DEVICE static Pixel start_of(int run) {
    const int first = 16 * (warp_index() * warp_runs + run);
    return {0, first / Config::tile_width, first % Config::tile_width};
  }

  /// The pass of this lane's pair of channels, and of its pair of filters.
  TS_DEVICE static int own_pass() { return Fragment::first_column() / group; }

  TS_DEVICE static void copy_pixels(const Problem& problem, const Pixel& corner, int channel) {
    const int piece = static_cast<int>(threadIdx.x % 4);
    const int top = corner.y * Config::stride_down - problem.padding[0];
    const int left = corner.x * Config::stride_across - problem.padding[1];
    const T* first = problem.element(corner.image, top, left, 0) + channel + 8 * piece;
    const bool exists = channel + 8 * piece < problem.channels;
#pragma unroll 2
    for (u32 pixel = threadIdx.x / 4; pixel < covered_pixels; pixel += threads / 4) {
      const u32 y = pixel / Config::covered_width;
      const u32 x = pixel % Config::covered_width;
      cp_async(pixel_address(pixel) + 16 * piece,
               first + y * problem.image_strides[1] + x * problem.image_strides[2],
               exists && problem.is_inside(top + y, left + x));
    }
    cp_async_commit();
  }

  /// Each warp copies eight filters.
  TS_DEVICE static void copy_weights(const Problem& problem, int first_filter) {
    const int column = static_cast<int>(threadIdx.x / warp_size);
    const int filter = first_filter + 8 * column + lane_index() / 4;
    const bool exists = filter < problem.filters && lane_index() / 4 / group == own_pass();
#pragma unroll 9
    for (int tap = 0; tap < taps; ++tap) {
#pragma unroll
      for (int depth = 0; depth < depths; ++depth) {
        Vector<T, 2> pair{};
#pragma unroll
        for (int at = 0; at < 2 && exists; ++at) {
          pair[at] =
              problem.weight(filter / group, tap / Config::taps_across, tap % Config::taps_across,
                             filter % group, 8 * depth + Fragment::first_column() % group + at);
        }
        weights()[tap][depth][lane_index()][column] = bit_cast<u32>(pair);
      }
    }
  }

  TS_DEVICE static void multiply(Sums& sums) {
#pragma unroll(taps* depths <= 9 ? Config::taps_down : 1)
    for (int y = 0; y < Config::taps_down; ++y) {
#pragma unroll(Config::taps_across <= 7 ? Config::taps_across : 1)
      for (int x = 0; x < Config::taps_across; ++x) {
        Vector<u32, Fragment::groups> b[depths];
#pragma unroll
        for (int depth = 0; depth < depths; ++depth) {
          b[depth] = weights()[y * Config::taps_across + x][depth][lane_index()];
        }
#pragma unroll
        for (int run = 0; run < warp_runs; ++run) {
          const Pixel start = start_of(run);
          const int row = start.y * Config::stride_down + y * Config::dilation_down;
          const int column =
              (start.x + lane_index() % 16) * Config::stride_across + x * Config::dilation_across;
          const u32 address = pixel_address(row * Config::covered_width + column);
          u32 a[slab / 4];
          ldmatrix(a, address + lane_index() / 16 * 16);
          ldmatrix(a + 4, address + lane_index() / 16 * 16 + 32);
          multiply_tap(sums[run], a, b);
        }
      }
    }
  }

  /// `a` has two registers for each eight channels.
  TS_DEVICE static void multiply_tap(typename Fragment::Sums (&sums)[passes], const u32* a,
                                     const Vector<u32, Fragment::groups>* b) {
#pragma unroll
    for (int depth = 0; depth < depths; ++depth) {
#pragma unroll
      for (int column = 0; column < Fragment::groups; ++column) {
        const u32* values = &a[2 * (column / depths * depths + depth)];
#pragma unroll
        for (int pass = 0; pass < passes; ++pass) {
          const bool is_seen = passes == 1 || pass == own_pass();
          const u32 seen[2] = {is_seen ? values[0] : 0, is_seen ? values[1] : 0};
          mma_sync_k8<T>(&sums[pass][0][4 * column], seen, b[depth][column]);
        }
      }
    }
  }

  TS_DEVICE static void finish(const Parameters& parameters, const Sums& sums, const Pixel& corner,
                               int filter) {
    const Problem& problem = parameters.problem;
    static_for<warp_runs>([&](auto run) {
      const Pixel first{corner.image, corner.y + start_of(run).y, corner.x + start_of(run).x};
      if (first.y >= problem.out[0]) return;
      typename Fragment::Sums own;
#pragma unroll
      for (int at = 0; at < 4 * Fragment::groups; ++at) {
        own[0][at] = sums[run][0][0][at];
#pragma unroll
        for (int pass = 1; pass < passes; ++pass) {
          const float other = sums[run][pass][0][at];
          own[0][at] = pass == own_pass() ? other : own[0][at];
        }
      }
      finish_warp<Fragment>(own, parameters.epilogue, problem.row_sizes(),
                            problem.place_of(first, filter));
    });
  }
};

}  // namespace tenslet
