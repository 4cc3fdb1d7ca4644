// The tensor cores of sm_80 and later, a warp at a time, and the asynchronous copies that feed
// them.
#pragma once

#include "lines.cuh"
#include "tile.cuh"

namespace tenslet {

/// Starts a copy of 16 aligned bytes.
TS_DEVICE void cp_async(u32 to, const void* from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(from)
               : "memory");
}

/// The same, or zeros if the bytes do not exist.
TS_DEVICE void cp_async(u32 to, const void* from, bool exists) {
  asm volatile(
      "{.reg .pred absent; setp.eq.u32 absent, %2, 0;"
      " cp.async.cg.shared.global.L2::128B [%0], [%1], 16, absent;}" ::"r"(to),
      "l"(from), "r"(u32{exists})
      : "memory");
}

/// Copies are issued in groups. This ends one, which may be empty.
TS_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's latest `pending` groups.
template <int pending>
TS_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/// `widen_pair` of a register's lower or upper half, which unlike a shift takes no instruction.
template <class T>
TS_DEVICE u32 widen_half(u32 word, int half) {
  u16 halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  return widen_pair<T>(halves[half]);
}

/// The block's copy into a SharedTile, from MatrixLines or PatchLines that are contiguous and
/// 16-byte aligned. What they lack of the tile becomes zero.
template <class Tile, int threads>
class TileCopy {
 public:
  /// Takes no branch. It is cheaper with `whole_pieces`: lines end on a multiple of 16 bytes.
  template <bool whole_pieces, class Lines>
  TS_DEVICE static void start_clipped(u32 to, const Lines& lines) {
#pragma unroll
    for (int down = 0; down < Tile::rows; down += rows_per_pass) {
      const Line<T> line = lines.line(row() + down);
#pragma unroll
      for (int across = 0; across < Tile::columns; across += Tile::panel_columns) {
        const u32 target = address(to, down, across);
        const T* source = line.first + column() + across;
        const int left = lines.length - column() - across;
        if constexpr (whole_pieces) {
          cp_async(target, source, line.exists && left > 0);
        } else {
          asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                       "r"(line.exists ? min(max(left, 0), piece) * Tile::element_bytes : 0)
                       : "memory");
        }
      }
    }
  }

  /// For a tile of halves and lines of FP8, which end on a multiple of 8 bytes. Each piece is
  /// copied into the place that it will fill, and its thread must `widen` it once it has arrived.
  template <class Lines>
  TS_DEVICE static void start_narrow(u32 to, const Lines& lines) {
#pragma unroll
    for (int down = 0; down < Tile::rows; down += rows_per_pass) {
      const auto line = lines.line(row() + down);
#pragma unroll
      for (int across = 0; across < Tile::columns; across += Tile::panel_columns) {
        asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 8, %2;" ::"r"(
                         address(to, down, across)),
                     "l"(line.first + column() + across),
                     "r"(line.exists && column() + across < lines.length ? 8 : 0)
                     : "memory");
      }
    }
  }

  template <class Narrow>
  TS_DEVICE static void widen(u32 tile) {
    constexpr int passes = Tile::rows / rows_per_pass;
#pragma unroll
    for (int across = 0; across < Tile::columns; across += Tile::panel_columns) {
      u32 bytes[passes][2];
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                     : "=r"(bytes[pass][0]), "=r"(bytes[pass][1])
                     : "r"(address(tile, pass * rows_per_pass, across))
                     : "memory");
      }
#pragma unroll
      for (int pass = 0; pass < passes; ++pass) {
        const auto pair = [&](int at) {
          const u32 halves = widen_half<Narrow>(bytes[pass][at / 2], at % 2);
          if constexpr (is_same<T, f16>) return halves;
          const auto both = bit_cast<Vector<f16, 2>>(halves);
          return pack_pair<T>(to_float(both[0]), to_float(both[1]));
        };
        store_shared(address(tile, pass * rows_per_pass, across),
                     {pair(0), pair(1), pair(2), pair(3)});
      }
    }
  }

  /// Takes the fewest instructions for a tile that lies wholly inside its matrix.
  TS_DEVICE static void start(u32 to, const MatrixLines<typename Tile::Element>& lines) {
    if (lines.count >= Tile::rows && lines.length >= Tile::columns) {
      start_whole(to, lines);
    } else {
      start_clipped<false>(to, lines);
    }
  }

 private:
  using T = typename Tile::Element;
  static constexpr int piece = 16 / sizeof(T);
  static constexpr int threads_per_row = Tile::panel_columns / piece;
  static constexpr int rows_per_pass = threads / threads_per_row;
  static_assert(Tile::rows % rows_per_pass == 0 && rows_per_pass % 8 == 0);

  TS_DEVICE static int row() { return static_cast<int>(threadIdx.x / threads_per_row); }
  TS_DEVICE static int column() { return static_cast<int>(threadIdx.x % threads_per_row) * piece; }
  TS_DEVICE static u32 address(u32 tile, int down, int across) {
    return tile + Tile::moved(Tile::offset(row(), column()), down, across);
  }

  TS_DEVICE static void start_whole(u32 to, const MatrixLines<T>& lines) {
    const T* source = lines.line(row()).first + column();
#pragma unroll
    for (int down = 0; down < Tile::rows; down += rows_per_pass) {
#pragma unroll
      for (int across = 0; across < Tile::columns; across += Tile::panel_columns) {
        cp_async(address(to, down, across), source + across);
      }
      source += rows_per_pass * lines.pitch;
    }
  }
};

enum class Side { a, b };

/// Reads blocks of an OperandTile, of 16 along m or n by one instruction's depth, in the registers
/// that `mma_sync` takes: one a, or two b.
template <class Tile, Side side>
class FragmentReader {
 public:
  /// `first` is where the warp's part starts along m or n.
  TS_DEVICE explicit FragmentReader(int first) {
    const int line = lane_index() % 8;
    const int minor = lane_index() / 8 % 2;
    const int major = lane_index() / 16;
    const int along = first + 8 * (side == Side::a ? minor : major);
    const int k = Tile::instruction_depth / 2 * (side == Side::a ? major : minor);
    offset_ = Tile::k_major ? Tile::offset(along + line, k) : Tile::offset(k + line, along);
  }

  TS_DEVICE void read(u32 (&to)[4], u32 tile, int along, int k) const {
    const u32 offset =
        Tile::k_major ? Tile::moved(offset_, along, k) : Tile::moved(offset_, k, along);
    ldmatrix<!Tile::k_major>(to, tile + offset);
    if constexpr (is_same<typename Tile::Element, float>) {
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(to[at]) : "f"(__uint_as_float(to[at])));
      }
    }
  }

 private:
  u32 offset_;
};

/// Adds a product of 16 rows by 8 columns to four sums a thread. Floats multiply as TF32.
template <class T>
TS_DEVICE void mma_sync(float* sums, const u32* a, const u32* b) {
#define TS_MMA(shape, type)                                                  \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (is_same<T, f16>) {
    TS_MMA("m16n8k16", "f16");
  } else if constexpr (is_same<T, bf16>) {
    TS_MMA("m16n8k16", "bf16");
  } else {
    TS_MMA("m16n8k8", "tf32");
  }
#undef TS_MMA
}

/// The same for halves and half the depth: two registers of a, and one of b.
template <class T>
TS_DEVICE void mma_sync_k8(float* sums, const u32* a, u32 b) {
#define TS_MMA(type)                                               \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type        \
      ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"   \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(b))
  if constexpr (is_same<T, f16>) {
    TS_MMA("f16");
  } else {
    TS_MMA("bf16");
  }
#undef TS_MMA
}

/// `mma_sync` for FP8, as two multiplies of f16. A register's four values of k become the two pairs
/// that a lane supplies: the order of k is scrambled, but alike in a and b.
template <class A, class B>
TS_DEVICE void mma_sync_fp8(float* sums, const u32* a, const u32* b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32* rows = &a[2 * half];
    const u32 wide_a[4] = {widen_pair<A>(rows[0]), widen_pair<A>(rows[1]),
                           widen_pair<A>(rows[0] >> 16), widen_pair<A>(rows[1] >> 16)};
    const u32 wide_b[2] = {widen_pair<B>(b[half]), widen_pair<B>(b[half] >> 16)};
    mma_sync<f16>(sums, wide_a, wide_b);
  }
}

/// Multiplies `blocks` blocks of a by sixteen columns of b: the sums' `pair`-th pair of groups.
template <class A, class B, int blocks, int count>
TS_DEVICE void multiply_pair(float (&sums)[blocks][count], const u32 (&a)[blocks][4],
                             const u32 (&b)[4], int pair) {
#pragma unroll
  for (int block = 0; block < blocks; ++block) {
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      float* to = &sums[block][8 * pair + 4 * group];
      if constexpr (is_fp8<A>) {
        mma_sync_fp8<A, B>(to, a[block], &b[2 * group]);
      } else {
        mma_sync<A>(to, a[block], &b[2 * group]);
      }
    }
  }
}

/// Multiplies `blocks` blocks of a, already in registers, by a warp's columns of b at depth `k`.
template <class A, class Tile, int blocks, int count>
TS_DEVICE void multiply_blocks(float (&sums)[blocks][count], const u32 (&a)[blocks][4],
                               const FragmentReader<Tile, Side::b>& reader, u32 tile, int k) {
#pragma unroll
  for (int pair = 0; pair < count / 8; ++pair) {
    u32 b[4];
    reader.read(b, tile, 16 * pair, k);
    multiply_pair<A, typename Tile::Element>(sums, a, b, pair);
  }
}

/// Adds the product of a warp's parts of two tiles, over `depth` of k.
template <int depth, class TileA, class TileB, int blocks, int count>
TS_DEVICE void multiply_tiles(float (&sums)[blocks][count],
                              const FragmentReader<TileA, Side::a>& a_reader, u32 a_tile,
                              const FragmentReader<TileB, Side::b>& b_reader, u32 b_tile) {
#pragma unroll
  for (int k = 0; k < depth; k += TileA::instruction_depth) {
    u32 a[blocks][4];
#pragma unroll
    for (int block = 0; block < blocks; ++block) a_reader.read(a[block], a_tile, 16 * block, k);
    multiply_blocks<typename TileA::Element>(sums, a, b_reader, b_tile, k);
  }
}

}  // namespace tenslet
