// The engine of attention on the `mma` path: tiles of heads in shared memory, filled by cp.async
// and multiplied with mma.sync. Requires f16 or bf16, with 16-byte aligned rows.
#pragma once

#include "attention_paged.cuh"
#include "online_softmax.cuh"
#include "warp_mma.cuh"

namespace tenslet {

template <class Config>
struct MmaEngine {
  using T = typename Config::Element;
  static constexpr int blocks = Config::warp_rows / 16;
  static constexpr int threads = Config::tile_rows / Config::warp_rows * warp_size;

  template <int rows, int width>
  struct Buffer {
    using Copy = TileCopy<SharedTile<T, rows, width>, threads>;
    static constexpr int bytes = SharedTile<T, rows, width>::bytes;

    /// From the start of the block's shared memory.
    u32 offset;

    /// Starts a copy. What lies beyond the head's `row_count` or `dim` becomes zero.
    TS_DEVICE void load(const Heads& from, int batch, int head, int first_row, int row_count,
                        int dim) const {
      const MatrixLines<T> lines{from.row_of<T>(batch, head, first_row), from.row_stride, 1,
                                 row_count - first_row, dim};
      Copy::start(address(), lines);
      cp_async_commit();
    }

    /// The same for a KV cache, whose dim is a multiple of 8. Call `finish` before `await`.
    template <class Stored, int page_rows>
    TS_DEVICE void load(const PagedLines<Stored, rows, page_rows>& lines) const {
      if constexpr (is_fp8<Stored>) {
        Copy::start_narrow(address(), lines);
      } else {
        Copy::template start_clipped<true>(address(), lines);
      }
      cp_async_commit();
    }

    TS_DEVICE void finish() const {
      if constexpr (is_fp8<typename Config::Stored>) {
        cp_async_wait<0>();
        Copy::template widen<typename Config::Stored>(address());
      }
    }

    TS_DEVICE u32 address() const { return shared_base() + offset; }
  };

  /// Waits for the block's loads, and until it is done with what it has read.
  TS_DEVICE static void await() {
    cp_async_wait<0>();
    __syncthreads();
  }

  /// Adds the dot products of the warp's rows of `a`, from `first_row`, with every row of `b`.
  template <int rows, int columns, int width>
  TS_DEVICE static void add_dots(float (&dots)[blocks][columns / 2], const Buffer<rows, width>& a,
                                 int first_row, const Buffer<columns, width>& b) {
    const FragmentReader<OperandTile<T, rows, width, true>, Side::a> a_reader(first_row);
    const FragmentReader<OperandTile<T, columns, width, true>, Side::b> b_reader(0);
    multiply_tiles<width>(dots, a_reader, a.address(), b_reader, b.address());
  }

  /// Adds the rows of `b`, weighted.
  template <int columns, int width>
  TS_DEVICE static void add_rows(float (&sums)[blocks][width / 2],
                                 const float (&weights)[blocks][columns / 2],
                                 const Buffer<columns, width>& b) {
    const FragmentReader<OperandTile<T, width, columns, false>, Side::b> reader(0);
#pragma unroll
    for (int at = 0; at < columns; at += 16) {
      u32 packed[blocks][4];
#pragma unroll
      for (int block = 0; block < blocks; ++block)
        pack_weights<T>(packed[block], &weights[block][at / 2]);
      multiply_blocks<T>(sums, packed, reader, b.address(), at);
    }
  }

  /// Writes one of the thread's two rows of a block of sums, times `factor`.
  template <int count>
  TS_DEVICE static void store(const float (&sums)[count], int row, float factor, T* to, i64,
                              int dim) {
    store_halves<Config>(sums, row, factor, to, dim);
  }
};

}  // namespace tenslet
