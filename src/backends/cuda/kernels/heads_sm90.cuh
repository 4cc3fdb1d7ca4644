// What Hopper's attention kernels share: their order of work, and moving tiles of heads.
#pragma once

#include "attention_paged.cuh"
#include "tma.cuh"
#include "wgmma.cuh"

namespace tenslet {

/// A tensor map whose axes are dim, position, head and batch.
struct HeadMap {
  TensorMap<4> map;
  /// A map has size one along an axis that is broadcast.
  int last_head;
  int last_batch;

  template <class Tile>
  TS_DEVICE void load(u32 to, int batch, int head, int row, Barrier done) const {
    load_tile<Tile>(to, map, {0, row, min(head, last_head), min(batch, last_batch)}, done);
  }

  /// Writes a warp's 16 rows of sums, with a factor for each of the thread's two rows.
  template <class Config, int columns, int slots, int count>
  TS_DEVICE void store(Stager<columns, slots>& stager, const float (&sums)[count],
                       const float (&factors)[2], const RowTile& tile, int first_row) const {
#pragma unroll
    for (int column = 0; column < 2 * count; column += columns) {
      typename Stager<columns, slots>::Piece piece;
#pragma unroll
      for (int pair = 0; pair < columns / 4; ++pair) {
        const float* values = &sums[column / 2 + 2 * pair];
        piece[pair] =
            pack_pair<typename Config::Element>(weighted<Config>(values[0], factors[pair % 2]),
                                                weighted<Config>(values[1], factors[pair % 2]));
      }
      stager.store(piece, map, {column, first_row, tile.head, Config::is_paged ? 0 : tile.batch});
    }
  }
};

/// Persistent blocks take units of work in rotation. A unit is a tile of rows or, if a head has
/// fewer units than tiles, a long causal tile and a short one, so that all units cost the same.
struct Units {
  u32 per_head;
  u32 count;
};

/// This block's tiles of rows, in order.
template <class Config>
class Schedule {
 public:
  TS_DEVICE Schedule(const AttentionProblem& problem, const Units& units)
      : problem_(problem), units_(units) {}

  TS_DEVICE bool done() const { return unit_ >= units_.count; }

  TS_DEVICE RowTile next() {
    const u32 sequence = unit_ / units_.per_head;
    const u32 short_tile = unit_ - sequence * units_.per_head;
    const u32 long_tile = problem_.row_tiles - 1 - short_tile;
    const u32 rank = partner_is_due_ ? short_tile : long_tile;
    partner_is_due_ = Config::causal && !partner_is_due_ && short_tile < long_tile &&
                      units_.per_head < problem_.row_tiles;
    if (!partner_is_due_) unit_ += gridDim.x;
    return problem_.tile_at<Config>(sequence, rank);
  }

 private:
  const AttentionProblem& problem_;
  const Units& units_;
  u32 unit_ = blockIdx.x;
  bool partner_is_due_ = false;
};

/// The same for a paged KV cache, whose tiles are listed with the longest first. Each round deals
/// them out to the blocks in the opposite order to the last, which evens out their work.
template <class Config>
class PagedSchedule {
 public:
  TS_DEVICE explicit PagedSchedule(const PagedProblem& problem)
      : problem_(problem), count_(problem.tile_count()) {}

  TS_DEVICE bool done() const { return at_ >= count_; }

  TS_DEVICE PagedTile next() {
    const PagedTile tile = problem_.listed_tile<Config>(at_);
    at_ += 2 * (gridDim.x - at_ % gridDim.x) - 1;
    return tile;
  }

 private:
  const PagedProblem& problem_;
  u32 count_;
  u32 at_ = blockIdx.x;
};

/// For a warpgroup: zeros the rows of a tile that lie outside [begin, end), ahead of a multiply.
template <class Tile>
TS_DEVICE void keep_rows(u32 tile, int begin, int end, int warpgroup) {
#pragma unroll 4
  for (u32 at = threadIdx.x % warpgroup_size * 16; at < Tile::bytes; at += warpgroup_size * 16) {
    const int row = at % Tile::panel_bytes / Tile::swizzle;
    if (row < begin || row >= end) store_shared(tile + at, {});
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  // PingPong has the named barriers up to 3.
  asm volatile("bar.sync %0, %1;" ::"r"(4 + warpgroup), "n"(warpgroup_size) : "memory");
}

/// Issues, as one group, the dot products of the warpgroup's 64 rows of one tile with all the rows
/// of another.
template <class Wgmma, class T, int rows, int width, int count>
TS_DEVICE void start_dots(float (&dots)[count], u32 a_tile, int warpgroup, u32 b_tile) {
  const Descriptor<OperandTile<T, rows, width, true>> a(a_tile, 64 * warpgroup);
  const Descriptor<OperandTile<T, 2 * count, width, true>> b(b_tile);
  wgmma_fence();
#pragma unroll
  for (int at = 0; at < width; at += 16) Wgmma::multiply(dots, a.at(0, at), b.at(0, at), at > 0);
  wgmma_commit();
}

/// Issues, as one group, the sum of a tile's rows under packed weights.
template <class Wgmma, class T, int count, int pairs>
TS_DEVICE void start_rows(float (&sums)[count], const u32 (&weights)[pairs], u32 tile,
                          bool accumulate) {
  const Descriptor<OperandTile<T, 2 * count, 4 * pairs, false>> b(tile);
  wgmma_fence();
#pragma unroll
  for (int at = 0; at < 4 * pairs; at += 16) {
    Wgmma::multiply(sums, &weights[at / 4], b.at(0, at), accumulate || at > 0);
  }
  wgmma_commit();
}

}  // namespace tenslet
