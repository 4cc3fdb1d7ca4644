// GEMM in exact f32 arithmetic. A block takes one tile of tile_m x tile_n, and each thread
// thread_m x thread_n of it, in squares of 4 x 4. All threads load the next step of k into
// registers while they multiply this one, and then lay it in shared memory as f32, with k
// outermost.
//
// With several `slices` (sliced-K), the tile is one warp's. Each warp takes every so many steps of
// k through stages of its own, and at the end the warps add up their sums in a fixed order.
//
// Takes operands of any float type and any strides.
#pragma once

#include "epilogue.cuh"
#include "gemm_operands.cuh"
#include "outer_product.cuh"

namespace tenslet {

/// Carries one operand, [extent, k], from global to shared memory in vectors of four elements along
/// its faster axis. With `dense`, a vector is adjacent, aligned, and wholly inside or outside.
template <class T, int extent, int depth, int threads, bool k_major, bool dense, bool is_b>
class SimtLoader {
 public:
  struct alignas(16) Tile {
    float values[depth * extent + 32];

    /// The skew spreads the transposing stores of a k-major operand over all the banks.
    TS_DEVICE static int offset(int k) {
      return k * extent + (k_major ? k / 4 * (128 / depth) : 0);
    }
    TS_DEVICE const float* at(int k, int along) const { return values + along + offset(k); }
  };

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

  /// Fetches from an `own_part`, and moves that on by `steps`.
  TS_DEVICE void fetch_and_advance(MatrixLines<T>& part, int steps) {
    fetch_from(part, 0, 0);
    part.first += steps * depth * (k_major ? part.stride : part.pitch);
    (k_major ? part.length : part.count) -= steps * depth;
  }

  TS_DEVICE void deposit(Tile& tile) const {
    const int along = is_b && k_major ? exchanged(own_along()) : own_along();
    float* first = tile.values + opaque(Tile::offset(own_k()) + along);
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      Quad values;
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        values[at] = to_float(chunks_[pass][is_b && !k_major ? exchanged(at) : at]);
        if constexpr (k_major) first[at * extent + pass * lines_per_pass] = values[at];
      }
      if constexpr (!k_major)
        reinterpret_cast<Quad&>(first[pass * lines_per_pass * extent]) = values;
    }
  }

 private:
  using Chunk = Vector<T, 4>;
  static constexpr int chunks_per_line = (k_major ? depth : extent) / 4;
  static constexpr int lines_per_pass = threads / chunks_per_line;
  static constexpr int passes = (k_major ? extent : depth) / lines_per_pass;
  static_assert(passes * threads * 4 == extent * depth);

  TS_DEVICE static int own_line() {
    return static_cast<int>(threadIdx.x % threads / chunks_per_line);
  }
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
  static constexpr int slices = Config::slices;
  static constexpr int warps_down = tile_m / Fragment::warp_m;
  /// Of one slice.
  static constexpr int threads = warps_down * (tile_n / Fragment::warp_n) * warp_size;
  static_assert(slices == 1 || threads == warp_size);
  using LoaderA = SimtLoader<A, tile_m, tile_k, threads, Config::a_k_major, Config::a_dense, false>;
  using LoaderB = SimtLoader<B, tile_n, tile_k, threads, Config::b_k_major, Config::b_dense, true>;

  struct Stage {
    typename LoaderA::Tile a;
    typename LoaderB::Tile b;
  };
  union SliceMemory {
    Stage stages[2];
    Quad sums[slices > 1 ? Fragment::rows : 1][Fragment::groups][warp_size];
  };
  static_assert(slices * sizeof(SliceMemory) == Config::shared_bytes);

  struct Parameters {
    GemmSizes sizes;
    GemmOperands<Config> operands;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    extern __shared__ Quad slice_memory[];
    SliceMemory* memory = reinterpret_cast<SliceMemory*>(slice_memory);
    const GemmSizes& sizes = parameters.sizes;
    const TilePlace place = sizes.place<tile_m, tile_n, Config::batch_rank>(blockIdx.x);
    const int slice = slices > 1 ? warp_index() : 0;
    const int warp = static_cast<int>(threadIdx.x % threads / warp_size);
    const int row = opaque(warp % warps_down * Fragment::warp_m + Fragment::first_row());
    const int column = opaque(warp / warps_down * Fragment::warp_n + Fragment::first_column());
    Stage* stages = memory[slice].stages;
    LoaderA a;
    LoaderB b;
    auto fetch = make_fetch(parameters, place, slice, a, b);
    const auto deposit = [&](Stage& stage) {
      a.deposit(stage.a);
      b.deposit(stage.b);
      if constexpr (slices > 1) {
        __syncwarp();
      } else {
        __syncthreads();
      }
    };

    grid_dependency_wait();
    launch_dependents();
    fetch(slice);
    deposit(stages[0]);

    // The values of the next k are read while this k is multiplied, across steps too.
    typename Fragment::Sums sums = {};
    OuterProduct<Config::thread_m, Config::thread_n, 32> products[2];
    int stage = 0;
    const auto read = [&](int k) {
      products[k % 2].read(stages[stage].a.at(k, row), stages[stage].b.at(k, column));
    };
    read(0);
#pragma unroll 1
    for (int step = slice; step < sizes.steps; step += slices) {
      // What the last step fetches is never used, but a branch here would cost more.
      fetch(step + slices);
#pragma unroll
      for (int k = 0; k < tile_k; ++k) {
        // Otherwise ptxas puts the loads off until little of the step is left to hide them.
        if (k == 1) scheduling_fence();
        if (k + 1 == tile_k) deposit(stages[stage ^= 1]);
        read((k + 1) % tile_k);
        products[k % 2].add_to(sums);
      }
    }

    const TilePlace first{place.row + row, place.column + column, place.batch};
    if constexpr (slices > 1) {
      finish_slices(sums, parameters, first, memory, slice);
    } else {
      Epilogue<Config, Fragment>(parameters.epilogue, sizes, first)
          .template run<(Config::Inputs::size <= 2 ? 4 : 1)>(sums);
    }
  }

 private:
  /// A function that starts the loads of each of a slice's steps in turn. Plain matrices keep a
  /// pointer each, since working it out afresh would take a tenth of the time.
  TS_DEVICE static auto make_fetch(const Parameters& parameters, const TilePlace& place, int slice,
                                   LoaderA& a, LoaderB& b) {
    const GemmOperands<Config>& operands = parameters.operands;
    const GemmSizes& sizes = parameters.sizes;
    if constexpr (Config::a_is_patches || Config::b_is_patches) {
      return [&](int step) {
        a.fetch(operands.a_lines(sizes, place, step));
        b.fetch(operands.b_lines(sizes, place, step));
      };
    } else {
      return [&a, &b, a_part = LoaderA::own_part(operands.a_lines(sizes, place, slice)),
              b_part = LoaderB::own_part(operands.b_lines(sizes, place, slice))](int) mutable {
        a.fetch_and_advance(a_part, slices);
        b.fetch_and_advance(b_part, slices);
      };
    }
  }

  /// Each warp adds up some of the fragment's rows over all the slices, and runs their epilogue.
  TS_DEVICE static void finish_slices(const typename Fragment::Sums& sums,
                                      const Parameters& parameters, TilePlace first,
                                      SliceMemory* memory, int slice) {
    using Part = SimtFragment<ceil_div(Fragment::rows, slices), Config::thread_n>;
#pragma unroll
    for (int row = 0; row < Fragment::rows; ++row) {
#pragma unroll
      for (int group = 0; group < Fragment::groups; ++group) {
        memory[slice].sums[row][group][lane_index()] = quad_of(Fragment::at(sums, row, group));
      }
    }
    const int first_row = slice * Part::rows;
    first.row += Fragment::row_offset(first_row);
    Epilogue<Config, Part> epilogue(parameters.epilogue, parameters.sizes, first);
    if (first_row < Fragment::rows) {
      epilogue.load_broadcasts();
      epilogue.load_elements();
    }
    __syncthreads();
    if (first_row >= Fragment::rows) return;

    typename Part::Sums totals = {};
#pragma unroll
    for (int row = 0; row < Part::rows; ++row) {
#pragma unroll
      for (int group = 0; group < Part::groups; ++group) {
#pragma unroll
        for (int other = 0; other < slices; ++other) {
          const Quad part = memory[other].sums[first_row + row][group][lane_index()];
#pragma unroll
          for (int at = 0; at < 4; ++at) totals[row][4 * group + at] += part[at];
        }
        typename decltype(epilogue)::Results results;
        epilogue.evaluate(totals, row, group, results);
      }
    }
  }
};

}  // namespace tenslet
