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
    {.m = 256, .n = 128},
});

constexpr int most_stages = 4;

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
  const int registers = std::min(255, tile.warp_tiles * tile.m / 2 + tile.m + 64);
  const int room = std::max(1, 65536 / (tile.warps() * warp_threads * registers));
  for (tile.resident = std::min(tile.resident, room); tile.resident > 0; --tile.resident) {
    const int budget = shared_budget(target, tile.resident) - barriers;
    tile.stages = std::min(most_stages, budget / bytes);
    tile.shared_bytes = std::max(tile.stages * bytes, sums_bytes(tile)) + barriers;
    if (tile.stages >= (tile.resident > 1 ? 3 : 2) && sums_bytes(tile) <= budget) return tile;
  }
  return std::nullopt;
}

std::vector<Tile> tensor_core_tiles(const Gemm& gemm, KernelPath path) {
  std::vector<Tile> tiles;
  const std::int64_t rows = ceil_div(gemm.m(), ceil_div(gemm.m(), 64));
  for (Tile tile : mma_tiles) {
    tile.m = rows <= 8 ? 8 : static_cast<int>(round_up(rows, 16));
    tiles.push_back(tile);
  }
  if (path != KernelPath::sm90 || gemm.m() <= 16 || gemm.k() % slice_columns != 0) return tiles;
  if (gemm.m() > 64) tiles.clear();
  for (Tile tile : sm90_tiles) {
    tile.kernel = KernelPath::sm90;
    if (tile.m < 2 * gemm.m() && (tile.m > 32 || gemm.m() <= 32)) tiles.push_back(tile);
  }
  return tiles;
}

double estimated_time(const Gemm& gemm, const Tile& tile, std::int64_t block_bytes,
                      bool has_clusters, const Target& target) {
  const bool is_sm90 = tile.kernel == KernelPath::sm90;
  const std::int64_t blocks = gemm.tiles(tile.m, tile.n) * tile.splits;
  const int usable = has_clusters && tile.splits > 2 && tile.resident == 1
                         ? target.multiprocessors * 10 / 11
                         : target.multiprocessors;
  const auto rounds = static_cast<double>(ceil_div(blocks, usable));
  const double together = std::min<double>(rounds, tile.resident);
  const auto steps = static_cast<double>(
      ceil_div(gemm.steps(slice_columns), std::int64_t{tile.splits} * tile.layers));
  const double word =
      is_sm90 ? std::max(12.0, 0.3 * tile.m) : std::max(11 + 0.1 * tile.m, 0.48 * tile.m);
  const double step = std::max({tile.layers * tile.n / 8.0 * word,
                                tile.layers * stage_bytes(tile, block_bytes) / 70.0,
                                750.0 / (tile.stages - 1) / together});
  const double memory =
      static_cast<double>(ceil_div(gemm.n(), tile_rows) * gemm.steps(slice_columns) * block_bytes) /
      (32.0 * target.multiprocessors);
  const double split = tile.splits == 1 ? 0 : has_clusters ? 500 : 1500;
  return std::max(rounds * steps * step, memory) + 0.1 * rounds * steps * step +
         std::ceil(rounds / together) * (1000 + tile.m * tile.n * 0.08) + split +
         (is_sm90 ? 1500 : 0);
}

}  // namespace

Tile choose_quantized_tile(const Gemm& gemm, WeightFormat format, KernelPath path,
                           const Planning& planning) {
  if (path == KernelPath::simt) {
    Tile tile{.kernel = path, .m = gemm.m() == 1 ? 1 : gemm.m() <= 4 ? 4 : 8, .n = 16, .layers = 8};
    tile.resident = 2;
    tile.shared_bytes = sums_bytes(tile);
    return tile;
  }
  const std::int64_t block_bytes = ir::quantized::layout_of(format).block_bytes();
  std::vector<Tile> candidates;
  for (const Tile& wanted : tensor_core_tiles(gemm, path)) {
    std::optional<Tile> tile = fitted(wanted, block_bytes, planning.target);
    if (!tile) continue;
    for (const int splits : {1, 2, 4, 8}) {
      tile->splits = splits;
      // Each layer of each split has a slice, and splits stop once they have filled the card twice.
      const bool is_useful = std::int64_t{splits} * tile->layers <= gemm.steps(slice_columns) &&
                             gemm.tiles(tile->m, tile->n) * splits <=
                                 std::int64_t{2} * planning.target.multiprocessors * tile->resident;
      if (splits == 1 || is_useful) candidates.push_back(*tile);
    }
  }
  return choose(candidates, planning, [&](const Tile& tile) {
    return estimated_time(gemm, tile, block_bytes, path == KernelPath::sm90, planning.target);
  });
}

}  // namespace tenslet::cuda
