// Hopper's Tensor Memory Accelerator (TMA): one thread starts the copy of a whole tile between
// global and shared memory.
#pragma once

#include "pipeline.cuh"
#include "tile.cuh"

namespace tenslet {

/// A corner of a box, innermost axis first: column, row, then up to three batch axes.
struct Coordinates {
  int at[5];
};

// Runs `before` + the rank + `middle` + the coordinates + `after`, as the instructions differ only
// in those. Operands 0 to 4 are the coordinates, and the rest follow.
#define TS_TENSOR_COPY_RANK(before, dimensions, middle, list, after, ...)                  \
  asm volatile(before dimensions middle list after ::"r"(corner.at[0]), "r"(corner.at[1]), \
               "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4]), __VA_ARGS__        \
               : "memory")
#define TS_TENSOR_COPY(before, middle, after, ...)                                          \
  if constexpr (rank == 2) {                                                                \
    TS_TENSOR_COPY_RANK(before, ".2d", middle, "{%0, %1}", after, __VA_ARGS__);             \
  } else if constexpr (rank == 3) {                                                         \
    TS_TENSOR_COPY_RANK(before, ".3d", middle, "{%0, %1, %2}", after, __VA_ARGS__);         \
  } else if constexpr (rank == 4) {                                                         \
    TS_TENSOR_COPY_RANK(before, ".4d", middle, "{%0, %1, %2, %3}", after, __VA_ARGS__);     \
  } else {                                                                                  \
    TS_TENSOR_COPY_RANK(before, ".5d", middle, "{%0, %1, %2, %3, %4}", after, __VA_ARGS__); \
  }

/// The driver's description of a tensor and a box. It must lie in the kernel's parameters.
template <int rank>
struct alignas(64) TensorMap {
  u64 opaque[16];

  TS_DEVICE void prefetch_descriptor() const {
    asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory");
  }

  TS_DEVICE void load(u32 to, const Coordinates& corner, Barrier done) const {
      TS_TENSOR_COPY("cp.async.bulk.tensor",
                     ".shared::cluster.global.mbarrier::complete_tx::bytes [%5], [%6, ", "], [%7];",
                     "r"(to), "l"(this), "r"(done.address))}

  /// The same for a box that nothing will read again, and that L2 is therefore to evict first.
  TS_DEVICE void load_once(u32 to, const Coordinates& corner, Barrier done) const {
      TS_TENSOR_COPY("cp.async.bulk.tensor",
                     ".shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                     " [%5], [%6, ",
                     "], [%7], %8;", "r"(to), "l"(this), "r"(done.address), "l"(evict_first()))}

  /// Loads to the same address, and signals the same barrier, in each block of `blocks`' bits.
  TS_DEVICE void multicast(u32 to, const Coordinates& corner, Barrier done, u16 blocks) const {
      TS_TENSOR_COPY("cp.async.bulk.tensor",
                     ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                     " [%5], [%6, ",
                     "], [%7], %8;", "r"(to), "l"(this), "r"(done.address), "h"(blocks))}

  /// For a map of patches: loads its box of consecutive pixels, starting at the window whose corner
  /// is given, and taking from each window the tap at (x, y).
  TS_DEVICE void load_im2col(u32 to, const Coordinates& corner, u16 x, u16 y, Barrier done) const {
    static_assert(rank == 4);
    TS_TENSOR_COPY_RANK("cp.async.bulk.tensor", ".4d",
                        ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%5], [%6, ",
                        "{%0, %1, %2, %3}", "], [%7], {%8, %9};", "r"(to), "l"(this),
                        "r"(done.address), "h"(x), "h"(y));
  }

  /// Each store is a group of its own for `tma_store_wait`.
  TS_DEVICE void store(u32 from, const Coordinates& corner) const {
    TS_TENSOR_COPY("cp.async.bulk.tensor", ".global.shared::cta.bulk_group [%5, ",
                   "], [%6]; cp.async.bulk.commit_group;", "l"(this), "r"(from))
  }
};

#undef TS_TENSOR_COPY
#undef TS_TENSOR_COPY_RANK

/// Copies a multiple of 16 bytes, between addresses that are aligned likewise.
TS_DEVICE void bulk_load(u32 to, const void* from, u32 bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}

/// Waits until all but the thread's latest `pending` stores have read their shared memory.
template <int pending>
TS_DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// Fills a SharedTile, whose map's box is one panel.
template <class Tile, int rank>
TS_DEVICE void load_tile(u32 to, const TensorMap<rank>& map, Coordinates corner, Barrier done) {
#pragma unroll
  for (int panel = 0; panel < Tile::panels; ++panel) {
    map.load(to + panel * Tile::panel_bytes, corner, done);
    corner.at[0] += Tile::panel_columns;
  }
}

/// Moves pieces of 16 rows of halves, or on the way out of FP8, between one warp's
/// TensorCoreFragment and global memory, through a ring of slots that is the warp's own. So no warp
/// ever waits for another.
template <int columns, int slots>
class Stager {
 public:
  using Slot = SharedTile<f16, 16, columns>;
  static_assert(Slot::panels == 1);
  static constexpr int bytes = slots * Slot::bytes;

  /// Packed pairs: of the upper row and then the lower, for each group of eight columns.
  using Piece = u32[columns / 4];

  TS_DEVICE explicit Stager(u32 base)
      : base_(base), lane_offset_(Slot::offset(lane_index() % 16, lane_index() / 16 * 8)) {}

  TS_DEVICE u32 slot_address(int slot) const { return base_ + slot * Slot::bytes; }

  /// Reads what TMA has loaded into a slot.
  TS_DEVICE void read(int slot, Piece& piece) const {
#pragma unroll
    for (int part = 0; part < columns / 16; ++part) {
      ldmatrix(&piece[4 * part], address(slot, part));
    }
  }

  /// Stores through the ring's next slot.
  template <class T = f16, int rank>
  TS_DEVICE void store(const Piece& piece, const TensorMap<rank>& map, const Coordinates& corner) {
    tma_store_wait<slots - 1>();
    store_through<T>(next_, piece, map, corner);
    next_ = next_ + 1 == slots ? 0 : next_ + 1;
  }

  /// Stores through a slot that the caller knows no store is still reading.
  template <class T, int rank>
  TS_DEVICE void store_through(int slot, const Piece& piece, const TensorMap<rank>& map,
                               const Coordinates& corner) const {
    __syncwarp();
    if constexpr (is_fp8<T>) {
      write_bytes<T>(slot, piece);
    } else {
      write_halves(slot, piece);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (elect_one()) map.store(slot_address(slot), corner);
  }

 private:
  TS_DEVICE u32 address(int slot, int part) const {
    return slot_address(slot) + Slot::moved(lane_offset_, 0, 16 * part);
  }

  TS_DEVICE void write_halves(int slot, const Piece& piece) const {
#pragma unroll
    for (int part = 0; part < columns / 16; ++part) {
      const u32* from = &piece[4 * part];
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       address(slot, part)),
                   "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                   : "memory");
    }
  }

  /// Fills the first half of the slot, a pair at a time.
  template <class T>
  TS_DEVICE void write_bytes(int slot, const Piece& piece) const {
    using Bytes = SharedTile<T, 16, columns>;
    const u32 first = Bytes::offset(lane_index() / 4, lane_index() % 4 * 2);
#pragma unroll
    for (int pair = 0; pair < columns / 4; ++pair) {
      const u32 to = slot_address(slot) + Bytes::moved(first, pair % 2 * 8, pair / 2 * 8);
      asm volatile("st.shared.b16 [%0], %1;" ::"r"(to), "h"(static_cast<u16>(piece[pair]))
                   : "memory");
    }
  }

  u32 base_;
  u32 lane_offset_;
  int next_ = 0;
};

}  // namespace tenslet
