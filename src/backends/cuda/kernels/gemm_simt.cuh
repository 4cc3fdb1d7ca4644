// GEMM in exact f32 arithmetic. A block takes one tile of tile_m x tile_n, and each thread
// thread_m x thread_n of it, in squares of 4 x 4. All threads load the next step of k into
// registers while they multiply this one, and then lay it in shared memory as f32, with k
// outermost.
//
// Takes operands of any float type and any strides.
#pragma once

#include "epilogue.cuh"
#include "gemm_operands.cuh"
#include "tile.cuh"

namespace tenslet {

/// A warp is 4 threads down by 8 across, so that its reads of one k are 64 and 128 adjacent bytes.
template <int thread_m, int thread_n>
struct SimtFragment {
  static constexpr int rows = thread_m;
  static constexpr int groups = thread_n / 4;
  static constexpr int width = 4;
  static constexpr int warp_m = 4 * thread_m;
  static constexpr int warp_n = 8 * thread_n;
  using Sums = float[thread_m][thread_n];

  TS_DEVICE static int first_row() { return (lane_index() / 16 * 2 + lane_index() % 2) * 4; }
  TS_DEVICE static int first_column() { return lane_index() / 2 % 8 * 4; }
  TS_DEVICE static constexpr int row_offset(int row) { return row / 4 * 16 + row % 4; }
  TS_DEVICE static constexpr int column_offset(int group) { return 32 * group; }
  TS_DEVICE static const float* at(const Sums& sums, int row, int group) {
    return &sums[row][4 * group];
  }
};

/// Carries one operand, [extent, k], from global to shared memory in vectors of four elements along
/// its faster axis. With `dense`, a vector is adjacent, aligned, and wholly inside or outside.
template <class T, int extent, int depth, int threads, bool k_major, bool dense>
class SimtLoader {
 public:
  /// The padding spreads the transposing stores of a k-major operand over the banks.
  static constexpr int pitch = extent + 4;
  using Tile = float[depth][pitch];

  /// Starts the loads of a step.
  template <class Lines>
  TS_DEVICE void fetch(const Lines& lines) {
    fetch_from(lines, own_line(), own_start());
  }

  /// The lines of a matrix's first step, seen from this thread's first element.
  TS_DEVICE static MatrixLines<T> own_part(const MatrixLines<T>& lines) {
    const i64 stride = dense ? 1 : lines.stride;
    return {lines.line(own_line()).first + own_start() * stride, lines.pitch, stride,
            lines.count - own_line(), lines.length - own_start()};
  }

  /// Fetches from an `own_part`, and moves that on by a step.
  TS_DEVICE void fetch_and_advance(MatrixLines<T>& part) {
    fetch_from(part, 0, 0);
    part.first += depth * (k_major ? part.stride : part.pitch);
    (k_major ? part.length : part.count) -= depth;
  }

  TS_DEVICE void deposit(Tile& tile) const {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      Vector<float, 4> values;
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        values[at] = to_float(chunks_[pass][at]);
        if constexpr (k_major) tile[own_k() + at][own_along() + pass * lines_per_pass] = values[at];
      }
      if constexpr (!k_major) {
        reinterpret_cast<Vector<float, 4>&>(tile[own_k() + pass * lines_per_pass][own_along()]) =
            values;
      }
    }
  }

 private:
  using Chunk = Vector<T, 4>;
  static constexpr int chunks_per_line = (k_major ? depth : extent) / 4;
  static constexpr int lines_per_pass = threads / chunks_per_line;
  static constexpr int passes = (k_major ? extent : depth) / lines_per_pass;
  static_assert(passes * threads * 4 == extent * depth);

  TS_DEVICE static int own_line() { return static_cast<int>(threadIdx.x / chunks_per_line); }
  TS_DEVICE static int own_start() { return static_cast<int>(threadIdx.x % chunks_per_line) * 4; }
  TS_DEVICE static int own_along() { return k_major ? own_line() : own_start(); }
  TS_DEVICE static int own_k() { return k_major ? own_start() : own_line(); }

  template <class Lines>
  TS_DEVICE void fetch_from(const Lines& lines, int first_line, int first) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const Line<T> line = lines.line(first_line + pass * lines_per_pass);
#pragma unroll
      for (int at = 0; at < (dense ? 1 : 4); ++at) {
        const bool inside = line.exists && first + at < lines.length;
        if constexpr (dense) {
          chunks_[pass] = inside ? reinterpret_cast<const Chunk&>(line.first[first]) : Chunk{};
        } else {
          chunks_[pass][at] = inside ? line.first[(first + at) * lines.stride] : T{};
        }
      }
    }
  }

  Chunk chunks_[passes];
};

template <class Config>
struct GemmSimt {
  using A = typename Config::ElementA;
  using B = typename Config::ElementB;
  using Fragment = SimtFragment<Config::thread_m, Config::thread_n>;
  static constexpr int tile_m = Config::tile_m;
  static constexpr int tile_n = Config::tile_n;
  static constexpr int tile_k = Config::tile_k;
  static constexpr int warps_down = tile_m / Fragment::warp_m;
  static constexpr int threads = warps_down * (tile_n / Fragment::warp_n) * warp_size;
  using LoaderA = SimtLoader<A, tile_m, tile_k, threads, Config::a_k_major, Config::a_dense>;
  using LoaderB = SimtLoader<B, tile_n, tile_k, threads, Config::b_k_major, Config::b_dense>;

  struct alignas(16) Stage {
    typename LoaderA::Tile a;
    typename LoaderB::Tile b;
  };
  static_assert(2 * sizeof(Stage) == Config::shared_bytes);

  struct Parameters {
    GemmSizes sizes;
    GemmOperands<Config> operands;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    extern __shared__ Vector<float, 4> stage_memory[];
    Stage* stages = reinterpret_cast<Stage*>(stage_memory);
    const GemmSizes& sizes = parameters.sizes;
    const TilePlace place = sizes.place<tile_m, tile_n, Config::batch_rank>(blockIdx.x);
    const int warp = static_cast<int>(threadIdx.x / warp_size);
    const int row = warp % warps_down * Fragment::warp_m + Fragment::first_row();
    const int column = warp / warps_down * Fragment::warp_n + Fragment::first_column();
    LoaderA a;
    LoaderB b;
    auto fetch = make_fetch(parameters, place, a, b);

    grid_dependency_wait();
    launch_dependents();
    fetch(0);
    a.deposit(stages[0].a);
    b.deposit(stages[0].b);
    __syncthreads();

    // The values of the next k are read while this k is multiplied, across steps too.
    typename Fragment::Sums sums = {};
    Slice slices[2];
    slices[0].read(stages[0], 0, row, column);
    int stage = 0;
#pragma unroll 1
    for (int step = 0; step < sizes.steps; ++step) {
      // What the last step fetches is never used, but a branch here would cost more.
      fetch(step + 1);
#pragma unroll
      for (int k = 0; k < tile_k; ++k) {
        if (k + 1 == tile_k) {
          stage ^= 1;
          a.deposit(stages[stage].a);
          b.deposit(stages[stage].b);
          __syncthreads();
        }
        slices[(k + 1) % 2].read(stages[stage], (k + 1) % tile_k, row, column);
        slices[k % 2].add_product(sums);
      }
    }

    Epilogue<Config, Fragment>(parameters.epilogue, sizes,
                               {place.row + row, place.column + column, place.batch})
        .run(sums);
  }

 private:
  /// A function that starts the loads of each step in turn. Plain matrices keep a pointer each,
  /// since working it out afresh would take a tenth of the time.
  TS_DEVICE static auto make_fetch(const Parameters& parameters, const TilePlace& place, LoaderA& a,
                                   LoaderB& b) {
    const GemmOperands<Config>& operands = parameters.operands;
    const GemmSizes& sizes = parameters.sizes;
    if constexpr (Config::a_is_patches || Config::b_is_patches) {
      return [&](int step) {
        a.fetch(operands.a_lines(sizes, place, step));
        b.fetch(operands.b_lines(sizes, place, step));
      };
    } else {
      return [&a, &b, a_part = LoaderA::own_part(operands.a_lines(sizes, place, 0)),
              b_part = LoaderB::own_part(operands.b_lines(sizes, place, 0))](int) mutable {
        a.fetch_and_advance(a_part);
        b.fetch_and_advance(b_part);
      };
    }
  }

  /// A thread's values of a and b at one k.
  struct Slice {
    using Quad = Vector<float, 4>;
    Quad a[Config::thread_m / 4];
    Quad b[Config::thread_n / 4];

    TS_DEVICE void read(const Stage& stage, int k, int row, int column) {
#pragma unroll
      for (int quad = 0; quad < Config::thread_m / 4; ++quad) {
        a[quad] = reinterpret_cast<const Quad&>(stage.a[k][row + Fragment::row_offset(4 * quad)]);
      }
#pragma unroll
      for (int quad = 0; quad < Config::thread_n / 4; ++quad) {
        b[quad] = reinterpret_cast<const Quad&>(stage.b[k][column + Fragment::column_offset(quad)]);
      }
    }

    /// Goes to and fro, so that each multiply shares an operand with the last, which the register
    /// file then need not deliver again.
    TS_DEVICE void add_product(typename Fragment::Sums& sums) const {
#pragma unroll
      for (int i = 0; i < Config::thread_m; ++i) {
#pragma unroll
        for (int step = 0; step < Config::thread_n; ++step) {
          const int j = i % 2 == 0 ? step : Config::thread_n - 1 - step;
          sums[i][j] = fmaf(a[i / 4][i % 4], b[j / 4][j % 4], sums[i][j]);
        }
      }
    }
  };
};

}  // namespace tenslet
