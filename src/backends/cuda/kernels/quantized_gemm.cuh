// What the products with quantized weights share. They compute the result's transpose: a warp's
// tile of 16 rows of weights is the tensor cores' A, so that it is unpacked in registers, and rows
// of x are B's columns, so that few of them waste little.
//
// A block takes tile_m rows of x by tile_n rows of weights, over its split of k. Its sums meet in
// shared memory, are added in a fixed order, and go through the epilogue along the result's rows.
#pragma once

#include "epilogue.cuh"
#include "gemm_operands.cuh"
#include "pipeline.cuh"
#include "quantized_block.cuh"
#include "tile.cuh"

namespace tenslet::quantized {

/// A step of k is a slice, and of b only the address counts.
template <class Config>
struct Problem {
  GemmSizes sizes;
  GemmOperands<Config> operands;
  EpilogueParameters<Config> epilogue;
  /// The blocks that share a tile by split-K. Unless they are a cluster, each stores its own sums.
  u32 splits;
  /// If so, the first weights are fetched while the last kernel still runs.
  u32 weights_are_ready;
};

TS_DEVICE u8* shared_pointer(u32 address) {
  return static_cast<u8*>(__cvta_shared_to_generic(address));
}

/// The part of the problem that falls to one of a block's `layers`: warps that share a range of k.
template <class Config, int layers>
struct Work {
  TilePlace place;
  int first_slice;
  int slices;

  TS_DEVICE Work(const Problem<Config>& problem, int layer) {
    const u32 splits = Config::cluster > 1 ? Config::cluster : problem.splits;
    place = problem.sizes.template place<Config::tile_m, Config::tile_n, 0>(blockIdx.x / splits);
    const u32 split = blockIdx.x % splits;
    if constexpr (Config::cluster == 1) place.batch.at[0] = static_cast<int>(split);
    const u32 part = split * layers + layer;
    const u32 steps = problem.sizes.steps;
    first_slice = static_cast<int>(steps * part / (splits * layers));
    slices = static_cast<int>(steps * (part + 1) / (splits * layers)) - first_slice;
  }

  /// The first block of one of its tiles of weights. Tiles past the edge repeat the last one.
  TS_DEVICE const u8* weights(const Problem<Config>& problem, int tile) const {
    const i64 index = min(place.column / tile_rows + tile, (problem.sizes.n - 1) / tile_rows);
    return static_cast<const u8*>(problem.operands.b.data) +
           (index * problem.sizes.steps + first_slice) * Config::Format::block_bytes;
  }
};

/// Turns 16 columns of a lane's two rows into operands A of halves. Each word of codes makes one,
/// so an instruction's k is four columns from each of a slice's four groups, and B must match.
///
/// Codes are centred exactly, and then scaled by one fused multiply-add. So a weight is rounded to
/// T, as are its scale and its group's centre before it.
template <class T, class Format>
class Unpacker {
 public:
  TS_DEVICE Unpacker(const u8* block, int half) : codes_(block, lane_index(), half * half_words) {
    const Scales<Format> scales(block, lane_index());
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const Group group = scales.group(row, half);
      const int centre = Format::has_offset ? Format::middle_code : group.zero_point;
      const float offset = fmaf(group.scale, Format::middle_code, group.offset);
      const float bias = static_cast<float>(-base - centre);
      biases_[row] = pack_pair<T>(bias, bias);
      scales_[row] = pack_pair<T>(group.scale, group.scale);
      offsets_[row] = Format::has_offset ? pack_pair<T>(offset, offset) : 0x80008000;
    }
  }

  TS_DEVICE void unpack(u32 (&a)[4], int word) const {
#pragma unroll
    for (int at = 0; at < 4; ++at) {
      const int row = at % 2;
      // With the constant as the first operand, this selector stays an immediate.
      const u32 bytes = at < 2 ? 0x0504 : 0x0706;
      u32 codes = codes_.word(row, word);
      u32 bias = biases_[row];
      if constexpr (Format::bits == 8 && is_same<T, bf16>) {
        // Only seven bits fit. The eighth chooses between taking away 128 and 256.
        bias = __byte_perm(sign | exponent, ~codes & 0x80808080, bytes);
        codes &= 0x7f7f7f7f;
      }
      const u32 centred = multiply_add(__byte_perm(exponent, codes, bytes), ones, bias);
      a[at] = multiply_add(centred, scales_[row], offsets_[row]);
    }
  }

 private:
  /// Under the upper byte `exponent`, a code is the half `base` + code.
  static constexpr int base = is_same<T, f16> ? 1024 : 128;
  static constexpr u32 exponent = is_same<T, f16> ? 0x64 : 0x43;
  static constexpr u32 sign = 0x80;
  static constexpr u32 ones = is_same<T, f16> ? 0x3c003c00 : 0x3f803f80;

  TS_DEVICE static u32 multiply_add(u32 a, u32 b, u32 c) {
    if constexpr (is_same<T, f16>) {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    } else {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    }
    return a;
  }

  Codes<Format, half_words> codes_;
  // For each row, a pair of equal halves.
  u32 biases_[2];
  u32 scales_[2];
  u32 offsets_[2];
};

/// Four adjacent results in each of some rows.
template <int row_count, int row_step>
struct RowVectors {
  static constexpr int rows = row_count;
  static constexpr int groups = 1;
  static constexpr int width = 4;
  using Sums = Vector<float, width>[rows];

  TS_DEVICE static constexpr int row_offset(int row) { return row * row_step; }
  TS_DEVICE static constexpr int column_offset(int) { return 0; }
  TS_DEVICE static const float* at(const Sums& sums, int row, int) { return sums[row].elements; }

  TS_DEVICE static void add(Vector<float, width>& sum, const float* from) {
    const auto part = *reinterpret_cast<const Vector<float, width>*>(from);
#pragma unroll
    for (int at = 0; at < width; ++at) sum[at] += part[at];
  }
};

/// A block's sums, as [layers, tile_m, tile_n] at the start of its shared memory. They belong to
/// its first `threads`.
template <class Config, int threads, int layers>
class SharedSums {
 public:
  TS_DEVICE static void synchronize() { asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory"); }

  TS_DEVICE static float& at(int layer, int row, int column) {
    auto* sums = reinterpret_cast<float*>(shared_pointer(shared_base()));
    return sums[(layer * tile_m + row) * pitch + column];
  }

  /// Takes what the tensor cores give for one tile of weights.
  TS_DEVICE static void put(const float* sums, int layer, int tile) {
    float* first = &at(layer, lane_index() % 4 * 2, tile * tile_rows + lane_index() / 4);
#pragma unroll
    for (int index = 0; index < tile_m / 2; ++index) {
      first[(index / 4 * 8 + index % 2) * pitch + index / 2 % 2 * 8] = sums[index];
    }
  }

  /// Adds up the layers of every block of the cluster, which share the rows, and runs the epilogue.
  TS_DEVICE static void finish(const Problem<Config>& problem, const TilePlace& place) {
    if constexpr (cluster > 1) {
      asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
    } else {
      synchronize();
    }
    const int rows = min(problem.sizes.m - place.row, tile_m);
    const GemmSizes ends{.m = place.row + rows, .n = problem.sizes.n};
    const int column = static_cast<int>(threadIdx.x % row_threads) * Fragment::width;
#pragma unroll 1
    for (int first = static_cast<int>(threadIdx.x / row_threads * cluster + blockIdx.x % cluster);
         first < rows; first += Fragment::rows * row_step) {
      Epilogue<Config, Fragment> epilogue(problem.epilogue, ends,
                                          {place.row + first, place.column + column, place.batch});
      epilogue.load_broadcasts();
      epilogue.load_elements();
      typename Fragment::Sums sums = {};
#pragma unroll
      for (int row = 0; row < Fragment::rows; ++row) {
        if (first + row * row_step >= rows) continue;
#pragma unroll
        for (int part = 0; part < cluster * layers; ++part) {
          const float* own = &at(part % layers, first + row * row_step, column);
          Fragment::add(sums[row], in_block(own, part / layers));
        }
      }
#pragma unroll
      for (int row = 0; row < Fragment::rows; ++row) {
        typename decltype(epilogue)::Results results;
        epilogue.evaluate(sums, row, 0, results);
      }
    }
    if constexpr (cluster > 1) {
      // A block must outlive the others' reads.
      cluster_arrive();
      cluster_wait();
    }
  }

 private:
  static constexpr int tile_m = Config::tile_m;
  static constexpr int cluster = Config::cluster;
  /// The padding spreads a warp's stores over all the banks.
  static constexpr int pitch = Config::tile_n + 4;
  static constexpr int row_threads = Config::tile_n / 4;
  static constexpr int row_step = threads / row_threads * cluster;
  /// A thread loads the epilogue's inputs for this many rows at once.
  static constexpr int most_rows = Config::Inputs::size <= 2 && tile_m >= 128 ? 8 : 4;
  static constexpr int own_rows = ceil_div(tile_m, row_step);
  using Fragment = RowVectors<(own_rows < most_rows ? own_rows : most_rows), row_step>;
  static_assert(threads % row_threads == 0);
  static_assert(layers * tile_m * pitch * sizeof(float) <= Config::shared_bytes);

  TS_DEVICE static const float* in_block(const float* own, u32 rank) {
    if constexpr (cluster > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
    return own;
  }
};

/// The second step of split-K without clusters: adds the splits' sums, and runs the epilogue. Its a
/// is the first split's sums, with aligned rows, and k counts the splits.
template <class Config>
struct CombineSplits {
  using Fragment = RowVectors<1, 0>;

  struct Parameters {
    GemmSizes sizes;
    GemmOperands<Config> operands;
    EpilogueParameters<Config> epilogue;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const GemmSizes& sizes = parameters.sizes;
    TilePlace place = sizes.place<1, Config::tile_n, 0>(blockIdx.x);
    place.column += static_cast<int>(threadIdx.x) * Fragment::width;
    launch_dependents();
    grid_dependency_wait();
    if (place.column >= sizes.n) return;

    const Matrix& parts = parameters.operands.a;
    const float* first = parts.of<float>({}) + place.row * parts.row_stride + place.column;
    Fragment::Sums sums = {};
#pragma unroll 4
    for (int split = 0; split < sizes.k; ++split) {
      Fragment::add(sums[0], first + split * parts.column_stride);
    }
    Epilogue<Config, Fragment>(parameters.epilogue, sizes, place).run(sums);
  }
};

}  // namespace tenslet::quantized
