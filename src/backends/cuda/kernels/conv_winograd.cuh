// A 3x3 convolution in f32 by Winograd's F(2x2, 3x3), which takes 16 multiplies for a tile of 2x2
// pixels where the direct sum takes 36. Unlike in the larger tiles, each pixel is still made of its
// own window alone, and the only factors are halves.
//
// A first kernel transforms the weights. A block of the second takes 32 tiles by up to 64 filters,
// in steps of 8 channels. Each thread transforms one channel of one tile's 4x4 patch into 16
// points, and each half of a warp multiplies one of the points. At the end, the points of each tile
// meet in shared memory and are transformed back.
//
// Requires one group, and a stride and a dilation of one. Takes any layout.
#pragma once

#include "conv_problem.cuh"
#include "epilogue.cuh"
#include "outer_product.cuh"
#include "warp_mma.cuh"

namespace tenslet {
namespace winograd {

inline constexpr int points = 16;
inline constexpr int block_tiles = 32;
inline constexpr int depth = 8;

using Problem = ConvProblem<float>;

/// The transformed weights of one step of one block. Those that do not exist are zero.
template <int filters>
struct alignas(16) Weights {
  /// A warp multiplies two points that are eight apart. Interleaved, they share no bank.
  float values[depth][points / 2][filters / 16][2][16];

  TS_DEVICE float& at(int channel, int point, int filter) {
    return values[channel][point % 8][filter / 16][point / 8][filter % 16];
  }
};

/// Applies a transform of `from` values into `to` down each column, and then along each row.
template <int from, int to, class Transform>
TS_DEVICE void transform_square(const float (&square)[from][from], float (&result)[to][to],
                                Transform transform) {
  Vector<float, to> columns[from];
#pragma unroll
  for (int x = 0; x < from; ++x) columns[x] = transform([&](int y) { return square[y][x]; });
#pragma unroll
  for (int y = 0; y < to; ++y) {
    const Vector<float, to> row = transform([&](int x) { return columns[x][y]; });
#pragma unroll
    for (int x = 0; x < to; ++x) result[y][x] = row[x];
  }
}

}  // namespace winograd

/// A block makes one `Weights`, and a thread the points of one channel of one filter.
template <int block_filters>
struct WinogradWeights {
  struct Parameters {
    winograd::Problem problem;
    /// [blocks of filters, steps].
    winograd::Weights<block_filters>* transformed;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    using namespace winograd;
    launch_dependents();
    const Problem& problem = parameters.problem;
    const u32 steps = ceil_div(problem.channels, depth);
    const u32 own_filter = threadIdx.x % block_filters;
    const u32 own_channel = threadIdx.x / block_filters;
    const int filter = static_cast<int>(blockIdx.x / steps * block_filters + own_filter);
    const int channel = static_cast<int>(blockIdx.x % steps * depth + own_channel);
    grid_dependency_wait();

    float taps[3][3] = {};
    if (filter < problem.filters && channel < problem.channels) {
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) {
        taps[tap / 3][tap % 3] = problem.weight(0, tap / 3, tap % 3, filter, channel);
      }
    }
    float values[4][4];
    transform_square(taps, values, [](auto g) {
      return Quad{g(0), (g(0) + g(2) + g(1)) / 2, (g(0) + g(2) - g(1)) / 2, g(2)};
    });
#pragma unroll
    for (int point = 0; point < points; ++point) {
      parameters.transformed[blockIdx.x].at(own_channel, point, exchanged(own_filter)) =
          values[point / 4][point % 4];
    }
  }
};

template <class Config>
struct ConvWinograd {
  using Problem = winograd::Problem;
  static constexpr int block_filters = Config::block_filters;
  using Weights = winograd::Weights<block_filters>;
  static constexpr int points = winograd::points;
  static constexpr int block_tiles = winograd::block_tiles;
  static constexpr int depth = winograd::depth;
  static constexpr int threads = block_tiles * depth;
  /// Half a warp is 4 threads down by 4 across.
  using Sums = float[block_tiles / 4][block_filters / 4];
  /// How many filters' sums fit shared memory at a time.
  static constexpr int round_filters = 32;

  // The paddings spread the accesses over the banks.
  struct Stage {
    Weights weights;
    float patches[depth][points * block_tiles + 16 + 4];

    TS_DEVICE float& patch(int channel, int point, int tile) {
      return patches[channel][point * block_tiles + point / 8 * 16 + tile];
    }
  };
  union Memory {
    Stage stages[2];
    float sums[points][block_tiles][round_filters + 4];
  };
  static_assert(sizeof(Memory) == Config::shared_bytes);

  struct Parameters {
    Problem problem;
    const Weights* transformed;
    Divisor<u32> filter_blocks;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    extern __shared__ Quad winograd_memory[];
    Memory& memory = *reinterpret_cast<Memory*>(winograd_memory);
    const Problem& problem = parameters.problem;
    u32 tile_block = problem.traversal.piece(blockIdx.x, gridDim.x);
    const u32 filter_block = parameters.filter_blocks.split(tile_block);
    const int steps = ceil_div(problem.channels, depth);
    const Weights* weights = parameters.transformed + i64{filter_block} * steps;
    PatchLoader patch(problem, tile_block * block_tiles);
    const auto fetch = [&](Stage& stage, int step) {
      patch.fetch(problem, step);
      copy(weights[min(step, steps - 1)], stage.weights);
    };
    const auto deposit = [&](Stage& stage) {
      patch.deposit(stage);
      cp_async_wait<0>();
      __syncthreads();
    };

    grid_dependency_wait();
    launch_dependents();
    fetch(memory.stages[0], 0);
    deposit(memory.stages[0]);

    Sums sums = {};
    OuterProduct<block_tiles / 4, block_filters / 4, 32> products[2];
    int stage = 0;
    const auto read = [&](int k) {
      Stage& from = memory.stages[stage];
      products[k % 2].read(&from.patch(k, own_point(), own_tile()),
                           &from.weights.at(k, own_point(), own_filter()));
    };
    read(0);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      fetch(memory.stages[stage ^ 1], step + 1);
#pragma unroll
      for (int k = 0; k < depth; ++k) {
        // Otherwise ptxas moves the loads down and the transform up, until it waits for them.
        if (k > 0) scheduling_fence();
        if (k + 1 == depth) deposit(memory.stages[stage ^= 1]);
        read((k + 1) % depth);
        products[k % 2].add_to(sums);
      }
    }

#pragma unroll
    for (int first = 0; first < block_filters; first += round_filters) {
      if (first > 0) __syncthreads();
      share(sums, first, memory);
      __syncthreads();
      finish(parameters, memory, tile_block * block_tiles,
             static_cast<int>(filter_block) * block_filters + first, block_filters - first);
    }
  }

 private:
  // Where a thread's sums start. Its quads lie 16 tiles and 16 filters apart.
  TS_DEVICE static int own_point() {
    return static_cast<int>(threadIdx.x / warp_size) + lane_index() / 16 * 8;
  }
  TS_DEVICE static int own_tile() { return (lane_index() / 8 % 2 * 2 + lane_index() % 2) * 4; }
  TS_DEVICE static int own_filter() { return lane_index() / 2 % 4 * 4; }

  /// Carries one channel of one patch. Neighbouring lanes go along the image's faster axis.
  class PatchLoader {
   public:
    TS_DEVICE PatchLoader(const Problem& problem, u32 first_tile) {
      const auto corner = problem.corner_of(min(first_tile + tile(), problem.tiles - 1), 2, 2);
      const int top = corner.y - problem.padding[0];
      const int left = corner.x - problem.padding[1];
      next_ = problem.element(corner.image, top, left, channel());
#pragma unroll
      for (int at = 0; at < points; ++at) {
        inside_ |= u32{problem.is_inside(top + at / 4, left + at % 4)} << at;
      }
    }

    /// Starts the loads of each step in turn.
    TS_DEVICE void fetch(const Problem& problem, int step) {
      if (step * depth + channel() >= problem.channels) inside_ = 0;
#pragma unroll
      for (int y = 0; y < 4; ++y) {
        const float* row = next_ + y * problem.image_strides[1];
        // Otherwise the compiler works it out again for each load.
        asm volatile("" : "+l"(row));
        __builtin_assume(__isGlobal(row));
#pragma unroll
        for (int x = 0; x < 4; ++x) {
          values_[y][x] = (inside_ >> (4 * y + x) & 1) != 0 ? row[x * Config::pixel_stride] : 0;
        }
      }
      next_ += depth * problem.image_strides[3];
    }

    TS_DEVICE void deposit(Stage& stage) const {
      float transformed[4][4];
      winograd::transform_square(values_, transformed, [](auto d) {
        return Quad{d(0) - d(2), d(1) + d(2), d(2) - d(1), d(1) - d(3)};
      });
#pragma unroll
      for (int point = 0; point < points; ++point) {
        stage.patch(channel(), point, tile()) = transformed[point / 4][point % 4];
      }
    }

   private:
    TS_DEVICE static int tile() {
      return static_cast<int>(Config::channels_last ? threadIdx.x / depth
                                                    : threadIdx.x % block_tiles);
    }
    TS_DEVICE static int channel() {
      return static_cast<int>(Config::channels_last ? threadIdx.x % depth
                                                    : threadIdx.x / block_tiles);
    }

    const float* next_;
    /// A bit for each element of the patch.
    u32 inside_ = 0;
    float values_[4][4];
  };

  TS_DEVICE static void copy(const Weights& from, Weights& to) {
    // A warp's part is contiguous, so that the offsets fit the instructions.
    constexpr int count = sizeof(Weights) / sizeof(Quad) / threads;
    const int first =
        opaque(static_cast<int>(threadIdx.x / warp_size) * count * warp_size + lane_index());
    const Quad* source = reinterpret_cast<const Quad*>(&from) + first;
    const auto target = static_cast<u32>(__cvta_generic_to_shared(&to) + first * sizeof(Quad));
#pragma unroll
    for (int at = 0; at < count * warp_size; at += warp_size) {
      cp_async(target + at * sizeof(Quad), source + at);
    }
    cp_async_commit();
  }

  /// Lays the sums of a round's filters in shared memory.
  TS_DEVICE static void share(const Sums& sums, int first_filter, Memory& memory) {
#pragma unroll
    for (int row = 0; row < block_tiles / 4; ++row) {
      float* to = &memory.sums[own_point()][own_tile() + row / 4 * 16 + row % 4][own_filter()];
#pragma unroll
      for (int filter = 0; filter < min(round_filters, block_filters - first_filter);
           filter += 16) {
        reinterpret_cast<Quad&>(to[filter]) = quad_of(&sums[row][(first_filter + filter) / 4]);
      }
    }
  }

  /// A thread makes the four pixels of one tile, for four filters.
  TS_DEVICE static void finish(const Parameters& parameters, const Memory& memory, u32 first_tile,
                               int first_filter, int filter_count) {
    const Problem& problem = parameters.problem;
    const u32 tile = threadIdx.x / (round_filters / 4);
    const int column = static_cast<int>(threadIdx.x % (round_filters / 4)) * 4;
    const int filter = first_filter + column;
    if (first_tile + tile >= problem.tiles || column >= filter_count || filter >= problem.filters)
      return;

    float sums[4][4][4];
#pragma unroll
    for (int point = 0; point < points; ++point) {
      const Quad quad = reinterpret_cast<const Quad&>(memory.sums[point][tile][column]);
#pragma unroll
      for (int at = 0; at < 4; ++at) sums[at][point / 4][point % 4] = quad[at];
    }
    float results[4][2][2];
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      winograd::transform_square(sums[at], results[at], [](auto m) {
        return Vector<float, 2>{m(0) + m(1) + m(2), m(1) - m(2) - m(3)};
      });
    }

    const auto corner = problem.corner_of(first_tile + tile, 2, 2);
#pragma unroll
    for (int y = 0; y < 2; ++y) {
      if (corner.y + y >= problem.out[0]) break;
      float row[2][4];
      float magnitude = 0;
#pragma unroll
      for (int at = 0; at < 8; ++at) {
        row[at / 4][at % 4] = results[at % 4][y][at / 4];
        magnitude += fabsf(row[at / 4][at % 4]);
      }
      if (!(magnitude < infinity()))
        sum_directly(problem, {corner.image, corner.y + y, corner.x}, filter, row);
      Epilogue<Config, SimtFragment<2, 4>>(
          parameters.epilogue, problem.row_sizes(),
          problem.place_of({corner.image, corner.y + y, corner.x}, filter))
          .run(row);
    }
  }

  /// For results that are not all finite, since the transforms turn an infinity into NaN.
  TS_DEVICE static void sum_directly(const Problem& problem, const Problem::Pixel& first,
                                     int filter, float (&row)[2][4]) {
#pragma unroll 1
    for (int wanted = 0; wanted < 8; ++wanted) {
      const float sum = direct_sum(problem, {first.image, first.y, first.x + wanted / 4},
                                   min(filter + wanted % 4, problem.filters - 1));
#pragma unroll
      for (int at = 0; at < 8; ++at) {
        if (at == wanted) row[at / 4][at % 4] = sum;
      }
    }
  }

  TS_DEVICE static float direct_sum(const Problem& problem, const Problem::Pixel& pixel,
                                    int filter) {
    float sum = 0;
#pragma unroll 1
    for (int channel = 0; channel < problem.channels && sum == sum; ++channel) {
#pragma unroll 1
      for (int tap = 0; tap < 9; ++tap) {
        const int y = pixel.y - problem.padding[0] + tap / 3;
        const int x = pixel.x - problem.padding[1] + tap % 3;
        const float value =
            problem.is_inside(y, x) ? *problem.element(pixel.image, y, x, channel) : 0;
        sum = fmaf(value, problem.weight(0, tap / 3, tap % 3, filter, channel), sum);
      }
    }
    return sum;
  }
};

}  // namespace tenslet
