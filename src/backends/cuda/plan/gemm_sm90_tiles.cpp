#include "backends/cuda/plan/gemm_sm90_tiles.hpp"

#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

constexpr Sm90Tile all_tiles[] = {
    {.m = 128, .n = 256, .consumers = 2, .pair = true},
    {.m = 128, .n = 256, .consumers = 2},
    {.m = 128, .n = 192, .consumers = 2, .pair = true},
    {.m = 128, .n = 192, .consumers = 2},
    {.m = 128, .n = 160, .consumers = 2},
    {.m = 128, .n = 128, .consumers = 2},
    {.m = 128, .n = 96, .consumers = 2},
    {.m = 128, .n = 64, .consumers = 2},
    {.m = 128, .n = 64, .consumers = 2, .pair = true},
    {.m = 128, .n = 192, .consumers = 2, .in_turns = true, .pair = true, .splits = 0},
    {.m = 128, .n = 128, .consumers = 2, .in_turns = true, .pair = true},
    {.m = 128, .n = 128, .consumers = 2, .in_turns = true},
    {.m = 128, .n = 96, .consumers = 2, .in_turns = true},
    {.m = 128, .n = 64, .consumers = 2, .in_turns = true},
    {.m = 64, .n = 256, .consumers = 2, .in_turns = true, .pair = true},
    {.m = 64, .n = 192, .consumers = 2, .in_turns = true, .pair = true},
    {.m = 64, .n = 192, .consumers = 2, .in_turns = true},
    {.m = 64, .n = 128, .consumers = 2, .in_turns = true},
    {.m = 128, .n = 64, .consumers = 2, .resident = 2},
    {.m = 64, .n = 128, .resident = 2},
    {.m = 64, .n = 96, .resident = 2},
    {.m = 64, .n = 80, .resident = 2},
    {.m = 64, .n = 64, .resident = 2},
    {.m = 64, .n = 48, .resident = 2},
    {.m = 64, .n = 32, .resident = 2},
    {.m = 64, .n = 16, .resident = 2},
    {.m = 64, .n = 128},
    {.m = 64, .n = 64},
    {.m = 64, .n = 48},
    {.m = 64, .n = 32},
    {.m = 64, .n = 96, .splits = 2, .resident = 2},
    {.m = 64, .n = 64, .splits = 2, .resident = 2},
    {.m = 64, .n = 32, .splits = 2, .resident = 2},
    {.m = 64, .n = 64, .splits = 4, .resident = 2},
    {.m = 64, .n = 48, .splits = 4, .resident = 2},
    {.m = 64, .n = 32, .splits = 4, .resident = 2},
};

std::int64_t steps_of(const Gemm& gemm) {
  return ceil_div(gemm.k() * static_cast<std::int64_t>(size_of(gemm.a.dtype)), sm90_step_bytes);
}

}  // namespace

std::vector<Sm90Tile> sm90_tiles(const Gemm& gemm, const Target& target) {
  std::vector<Sm90Tile> tiles;
  for (const Sm90Tile& tile : all_tiles) {
    if (tile.splits == 0) continue;
    // A split tile is the only one that its blocks take, and each has a step of it.
    if (tile.splits > 1 && (steps_of(gemm) < tile.splits ||
                            gemm.tiles(tile.m, tile.n) > tile.concurrent_clusters(target))) {
      continue;
    }
    if (tile.pair && gemm.m() <= tile.m) continue;
    tiles.push_back(tile);
  }
  return tiles;
}

int loaded_rows(const Gemm& gemm, const Sm90Tile& tile) {
  if (!is_k_major(gemm.a)) return tile.m;
  return static_cast<int>(std::min<std::int64_t>(tile.m, round_up(gemm.m(), 8)));
}

double estimated_time(const Gemm& gemm, const Sm90Tile& tile, int stages, const Target& target) {
  const int multicast = tile.pair ? 2 : 1;
  const std::int64_t blocks = gemm.tiles(multicast * tile.m, tile.n) * multicast * tile.splits;
  const auto rounds = static_cast<double>(ceil_div(blocks, target.multiprocessors));
  const auto steps = static_cast<double>(ceil_div(steps_of(gemm), tile.splits));
  const double multiply = tile.m * std::max(tile.n, 64) / 32.0 * (1 + 8.0 / tile.n + 4.0 / tile.m) *
                          (stages < 4 ? 1.05 : 1) * (tile.pair ? 0.99 : 1);
  const double load = (loaded_rows(gemm, tile) + tile.n * (tile.pair ? 0.75 : 1)) * 128 / 58.0;
  const double epilogue =
      300 + tile.m * tile.n / 20.0 * (1 + 0.1 * static_cast<double>(gemm.epilogue->code.size()));
  const double exposed = tile.in_turns ? 1 : rounds;
  return (rounds * steps * std::max(multiply, load) + exposed * epilogue +
          (tile.splits > 1 ? 900 : 0) + (tile.resident == 1 ? 900 : 0) + (tile.pair ? 600 : 0)) /
         1.7;
}

}  // namespace tenslet::cuda
