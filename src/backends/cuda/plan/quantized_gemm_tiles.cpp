#include "backends/cuda/plan/quantized_gemm_tiles.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "base/arithmetic.hpp"
#include "ir/quantized.hpp"

namespace tenslet::cuda {
namespace {

using ir::quantized::slice_columns;
using ir::quantized::tile_rows;
using Tile = QuantizedTile;

constexpr auto mma_tiles = std::to_array<Tile>({
    {.n = 128, .warp_tiles = 2, .layers = 2, .resident = 2},
    {.n = 64, .warp_tiles = 2, .layers = 4, .resident = 2},
    {.n = 32, .warp_tiles = 2, .layers = 8, .resident = 2},
    {.n = 128, .warp_tiles = 2, .layers = 1, .resident = 4},
    {.n = 256, .warp_tiles = 4, .layers = 1, .resident = 2},
});

constexpr auto sm90_tiles = std::to_array<Tile>({
    {.m = 32, .n = 256, .warp_tiles = 2},
    {.m = 64, .n = 128},
    {.m = 64, .n = 256, .warp_tiles = 2},
    {.m = 128, .n = 128},
    {.m = 128, .n = 256, .warp_tiles = 2},
    {.m = 192, .n = 128},
    {.m = 256, .n = 128},
});

constexpr int most_stages = 4;

// Nanoseconds on one multiprocessor, fitted to tenslet_sweep's times for 72 problems on an H200.
// Other cards' rates are in much the same proportions.
/// A quarter of it unpacks one word of each lane, and multiplies by each row of x.
constexpr double mma_word_time = 16;
constexpr double mma_row_time = 0.36;
constexpr double wgmma_word_time = 21;
constexpr double wgmma_row_time = 0.3;
/// What is lost when few tiles are under way, to hide one another's waits.
constexpr double stall_share = 1.7;
constexpr double wgmma_tile_time = 10;
/// Bytes a nanosecond.
constexpr double l2_rate = 72;
/// From asking for a stage to having it, out of DRAM.
constexpr double fetch_time = 720;
/// A block's start and end, and each of its sums.
constexpr double block_time = 1600;
constexpr double sum_time = 0.071;
/// Split-K in a cluster, or in two steps: once, and for each sum.
constexpr double cluster_time = 760;
constexpr double exchange_time = 0.049;
constexpr double launch_time = 1600;
constexpr double part_time = 0.18;
/// The copy of x that wgmma needs.
constexpr double copy_time = 650;

/// One slice of x and of the weights.
int stage_bytes(const Tile& tile, std::int64_t block_bytes) {
  return static_cast<int>(tile.m * slice_columns * 2 + tile.n / tile_rows * block_bytes);
}

int sums_bytes(const Tile& tile) { return tile.layers * tile.m * (tile.n + 4) * 4; }

/// The tile with as many blocks and stages as the card's registers and shared memory hold.
std::optional<Tile> fitted(Tile tile, std::int64_t block_bytes, const Target& target) {
  const bool is_sm90 = tile.kernel == KernelPath::sm90;
  const int bytes =
      tile.layers *
      static_cast<int>(round_up(std::int64_t{stage_bytes(tile, block_bytes)}, is_sm90 ? 1024 : 1));
  const int barriers = is_sm90 ? 2 * most_stages * barrier_bytes : 0;
  // The sums, half a slice of x, and the rest.
  const int registers = std::min(255, tile.warp_tiles * tile.m / 2 + tile.m + 64);
  const int room = std::max(1, 65536 / (tile.warps() * warp_threads * registers));
  for (tile.resident = std::min(tile.resident, room); tile.resident > 0; --tile.resident) {
    const int budget = shared_budget(target, tile.resident) - barriers;
    tile.stages = std::min(most_stages, budget / bytes);
    tile.shared_bytes = std::max(tile.stages * bytes, sums_bytes(tile)) + barriers;
    // With two stages, wgmma takes a quarter longer.
    const int least_stages = is_sm90 || tile.resident > 1 ? 3 : 2;
    if (tile.stages >= least_stages && sums_bytes(tile) <= budget) return tile;
  }
  return std::nullopt;
}

/// wgmma is the slower up to 16 rows, and mma.sync past 64.
std::vector<Tile> tensor_core_tiles(const Gemm& gemm, KernelPath path) {
  std::vector<Tile> tiles;
  const std::int64_t rows = ceil_div(gemm.m(), ceil_div(gemm.m(), 64));
  for (Tile tile : mma_tiles) {
    tile.m = rows <= 8 ? 8 : static_cast<int>(round_up(rows, 16));
    tiles.push_back(tile);
  }
  if (!suits_wgmma(path, gemm.k()) || gemm.m() <= 16) return tiles;
  if (gemm.m() > 64) tiles.clear();
  for (Tile tile : sm90_tiles) {
    tile.kernel = KernelPath::sm90;
    if (tile.m < 2 * gemm.m() && (tile.m > 32 || gemm.m() <= 32)) tiles.push_back(tile);
  }
  return tiles;
}

double estimated_time(const Gemm& gemm, const Tile& tile, std::int64_t block_bytes,
                      const Target& target) {
  const std::int64_t blocks = gemm.tiles(tile.m, tile.n) * tile.splits;
  const auto rounds = static_cast<double>(ceil_div(blocks, target.multiprocessors));
  const double together = std::min<double>(rounds, tile.resident);
  const bool is_sm90 = tile.kernel == KernelPath::sm90;

  const double word = is_sm90 ? std::hypot(wgmma_word_time + wgmma_tile_time / tile.warp_tiles,
                                           wgmma_row_time * tile.m)
                              : (mma_word_time + mma_row_time * tile.m) *
                                    (1 + stall_share / (together * tile.warps() * tile.warp_tiles));
  const double step = std::max({tile.layers * tile.n * word / 8,
                                tile.layers * stage_bytes(tile, block_bytes) / l2_rate,
                                fetch_time / (tile.stages - 1) / together});
  const std::int64_t slices = gemm.steps(slice_columns);
  const auto steps = static_cast<double>(ceil_div(slices, std::int64_t{tile.splits} * tile.layers));
  const double loop = rounds * steps * step;

  const double sums = tile.layers * tile.m * tile.n * sum_time;
  const double parts =
      static_cast<double>(tile.splits * gemm.m() * gemm.n()) * part_time / target.multiprocessors;
  const double splitting = tile.cluster > 1  ? cluster_time + tile.m * tile.n * exchange_time
                           : tile.splits > 1 ? launch_time + parts
                                             : 0;
  return loop + std::ceil(rounds / together) * block_time + rounds * sums + splitting +
         (is_sm90 ? copy_time : 0);
}

}  // namespace

bool suits_wgmma(KernelPath path, std::int64_t k) {
  return path == KernelPath::sm90 && k % slice_columns == 0;
}

Tile choose_quantized_tile(const Gemm& gemm, WeightFormat format, KernelPath path,
                           const Planning& planning) {
  if (path == KernelPath::simt) {
    Tile tile{.kernel = path, .m = gemm.m() == 1 ? 1 : gemm.m() <= 4 ? 4 : 8, .n = 16, .layers = 8};
    // Eight rows would spill with two blocks to a multiprocessor.
    tile.resident = tile.m < 8 ? 2 : 1;
    tile.shared_bytes = sums_bytes(tile);
    return tile;
  }
  const std::int64_t block_bytes = ir::quantized::layout_of(format).block_bytes();
  std::vector<Tile> candidates;
  for (const Tile& wanted : tensor_core_tiles(gemm, path)) {
    std::optional<Tile> tile = fitted(wanted, block_bytes, planning.target);
    if (!tile) continue;
    for (const int splits : {1, 2, 3, 4, 6, 8}) {
      tile->splits = splits;
      // Larger clusters pile up on few multiprocessors, and are slower than a second step.
      tile->cluster = path == KernelPath::sm90 && splits == 2 ? splits : 1;
      // Each layer of each split has a slice, and splits stop once they have filled the card twice.
      const bool is_useful = std::int64_t{splits} * tile->layers <= gemm.steps(slice_columns) &&
                             gemm.tiles(tile->m, tile->n) * splits <=
                                 std::int64_t{2} * planning.target.multiprocessors * tile->resident;
      if (splits == 1 || is_useful) candidates.push_back(*tile);
    }
  }
  return choose(candidates, planning, [&](const Tile& tile) {
    return estimated_time(gemm, tile, block_bytes, planning.target);
  });
}

}  // namespace tenslet::cuda
