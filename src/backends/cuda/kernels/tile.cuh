// Tiles in shared memory, in the one swizzled layout that TMA, wgmma and ldmatrix all
// understand.
#pragma once

#include "common.cuh"

namespace tenslet {

/// The address of the block's dynamic shared memory. The swizzle repeats every 1024 bytes.
TS_DEVICE u32 shared_base() {
  extern __shared__ __align__(1024) u8 tile_memory[];
  return static_cast<u32>(__cvta_generic_to_shared(tile_memory));
}

TS_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

/// The shuffle tells the compiler that the value is the same across the warp.
TS_DEVICE int warp_index() { return __shfl_sync(all_lanes, threadIdx.x / warp_size, 0); }

/// A [rows, columns] tile, cut into panels of all the rows and at most 128 bytes of columns. The
/// 16-byte pieces of a panel's row are permuted, so that eight rows of a column meet no bank twice.
template <class T, int row_count, int column_count>
struct SharedTile {
  using Element = T;
  static constexpr int rows = row_count;
  static constexpr int columns = column_count;
  static constexpr int element_bytes = sizeof(T);
  static constexpr int row_bytes = columns * element_bytes;
  static constexpr int swizzle = row_bytes % 128 == 0 ? 128 : row_bytes % 64 == 0 ? 64 : 32;
  static constexpr int panel_columns = swizzle / element_bytes;
  static constexpr int panels = columns / panel_columns;
  static constexpr int panel_bytes = rows * swizzle;
  static constexpr int bytes = panels * panel_bytes;
  static_assert(rows % 8 == 0 && row_bytes % 32 == 0);

  /// Where an element would lie without the permutation. wgmma applies that by itself.
  TS_DEVICE static constexpr u32 plain_offset(u32 row, u32 column) {
    return column / panel_columns * panel_bytes + row * swizzle +
           column % panel_columns * element_bytes;
  }

  TS_DEVICE static u32 offset(u32 row, u32 column) {
    return plain_offset(row, column) ^ (row * swizzle >> 3 & (swizzle - 16));
  }

  /// An `offset` moved by constants, at the cost of one XOR. `down` is a multiple of eight, and
  /// `across` shares no bit with the offset's column.
  TS_DEVICE static u32 moved(u32 offset, int down, int across) {
    const int within = across % panel_columns;
    return (offset ^ within * element_bytes) + plain_offset(down, across - within);
  }
};

/// One operand of a product: `extent` of m or n by `depth` of k, laid out as in global memory.
template <class T, int extent, int depth, bool is_k_major>
struct OperandTile : SharedTile<T, is_k_major ? extent : depth, is_k_major ? depth : extent> {
  static constexpr bool k_major = is_k_major;
  /// How much of k one tensor-core instruction takes.
  static constexpr int instruction_depth = 32 / sizeof(T);
  static_assert(k_major || is_half<T>, "tensor cores transpose only 16-bit elements");
};

TS_DEVICE void store_shared(u32 address, const Vector<u32, 4>& words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

/// Loads four 8 x 16-byte matrices. Lanes 8i to 8i + 7 give the rows of the i-th.
template <bool transposed = false>
TS_DEVICE void ldmatrix(u32* to, u32 address) {
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  }
}

/// Which elements of a product a thread holds, for mma.sync and wgmma alike. A warp has `blocks`
/// blocks of 16 rows, `block_stride` rows apart. In each, a thread has two rows, and in each of
/// those a pair out of every eight columns.
template <int blocks, int block_stride, int columns>
struct TensorCoreFragment {
  static constexpr int rows = 2 * blocks;
  static constexpr int groups = columns / 8;
  static constexpr int width = 2;
  using Sums = float[blocks][4 * groups];

  TS_DEVICE static int first_row() { return lane_index() / 4; }
  TS_DEVICE static int first_column() { return lane_index() % 4 * 2; }
  TS_DEVICE static constexpr int row_offset(int row) {
    return row / 2 * block_stride + row % 2 * 8;
  }
  TS_DEVICE static constexpr int column_offset(int group) { return 8 * group; }
  TS_DEVICE static const float* at(const Sums& sums, int row, int group) {
    return &sums[row / 2][4 * group + row % 2 * 2];
  }
};

}  // namespace tenslet
