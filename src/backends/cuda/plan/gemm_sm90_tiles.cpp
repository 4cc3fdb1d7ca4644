#include "backends/cuda/plan/gemm_sm90_tiles.hpp"

#include <cmath>

#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

constexpr std::array<Sm90Tile, 18> all_tiles{{
    {.m = 256, .n = 128, .consumers = 2, .pair = true, .only_to_promote = true},
    {.m = 256, .n = 128, .consumers = 2, .only_to_promote = true},
    {.m = 128, .n = 192, .consumers = 2, .pair = true, .only_to_promote = true},
    {.m = 128, .n = 128, .consumers = 2, .only_to_promote = true},
    {.m = 128, .n = 64, .consumers = 2, .in_turns = true},
    {.m = 128, .n = 256, .consumers = 2, .pair = true},
    {.m = 128, .n = 192, .consumers = 2},
    {.m = 128, .n = 128, .consumers = 2, .in_turns = true},
    {.m = 128, .n = 96, .consumers = 2, .in_turns = true},
    {.m = 64, .n = 192, .consumers = 2, .in_turns = true},
    {.m = 64, .n = 128, .consumers = 2, .in_turns = true},
    {.m = 64, .n = 64},
    {.m = 64, .n = 96, .resident = 2},
    {.m = 64, .n = 64, .resident = 2},
    {.m = 64, .n = 48, .resident = 2},
    {.m = 64, .n = 16, .resident = 2},
    {.m = 64, .n = 32, .splits = 2, .resident = 2},
    {.m = 64, .n = 32, .splits = 4, .resident = 2},
}};

// Nanoseconds, fitted to tenslet_sweep's times for 57 problems on an H200.
/// The tensor cores, for one step of one element of a tile.
constexpr double multiply_time = 0.018;
/// What the multiplies lose to each row that a step fetches.
constexpr double row_time = 0.11;
/// No step is quicker, however small its tile.
constexpr double least_step_time = 110;
/// The copy engine, for one pixel of patches.
constexpr double pixel_time = 2.3;
/// From asking for a stage to having it, out of DRAM.
constexpr double fetch_time = 780;
/// The epilogue, for one element of a tile, and each instruction's share on top of that.
constexpr double store_time = 0.038;
constexpr double instruction_share = 0.11;
/// For each tile that a block takes.
constexpr double tile_time = 80;
constexpr double cluster_time = 650;
/// The setting up that a block cannot hide, if it leaves no room for the next kernel's.
constexpr double setup_time = 300;
/// Bytes a nanosecond, to all the multiprocessors together.
constexpr double l2_rate = 16000;

/// Like a maximum, but limits that are close to one another add up a little, as they do on a card.
double soft_maximum(double a, double b, double c) {
  return std::pow(std::pow(a, 6) + std::pow(b, 6) + std::pow(c, 6), 1.0 / 6);
}

/// Roughly how many instructions the epilogue takes for each element.
double instructions_of(const ir::Expr& expr) {
  double count = 0;
  for (const ir::Instruction& instruction : expr.code) {
    const bool is_function =
        instruction.op >= ir::Op::exp && instruction.op <= ir::Op::gelu_tanh_slope;
    count += is_function ? 9 : ir::arity(instruction.op) > 0 ? 1 : 0;
  }
  return count;
}

std::int64_t steps_of(const Gemm& gemm) { return gemm.steps(sm90_step_depth(gemm)); }

bool suits(const Gemm& gemm, const Sm90Tile& tile, const Target& target) {
  // A split tile is the only one that its blocks take, and each has a step of it.
  if (tile.splits > 1 && (steps_of(gemm) < tile.splits ||
                          gemm.tiles(tile.m, tile.n) > tile.concurrent_clusters(target))) {
    return false;
  }
  if (tile.pair && (gemm.m() <= tile.m || gemm.patches)) return false;
  if (gemm.b_is_patches() && tile.n % Patches::panel != 0) return false;
  // Promoting takes a slab's registers over again, and a second warpgroup to multiply meanwhile.
  if (promotes_sums(gemm)) return !tile.in_turns && (tile.slabs() + 1) * tile.n <= 384;
  return !tile.only_to_promote;
}

}  // namespace

bool promotes_sums(const Gemm& gemm) {
  constexpr std::int64_t short_k = 1024;
  const auto is_narrow = [](const View& view) { return size_of(view.dtype) <= 2; };
  return size_of(gemm.a.dtype) == 1 &&
         (gemm.k() > short_k || !std::ranges::all_of(gemm.outputs(), is_narrow));
}

std::vector<Sm90Tile> sm90_tiles(const Gemm& gemm, const Target& target) {
  std::vector<Sm90Tile> tiles(all_tiles.begin(), all_tiles.end());
  std::erase_if(tiles, [&](const Sm90Tile& tile) { return !suits(gemm, tile, target); });
  return tiles;
}

int loaded_rows(const Gemm& gemm, const Sm90Tile& tile) {
  if (!is_k_major(gemm.a)) return tile.m;
  return static_cast<int>(std::min<std::int64_t>(tile.m, round_up(gemm.m(), 8)));
}

double estimated_time(const Gemm& gemm, const Sm90Tile& tile, int stages, const Target& target) {
  const int multicast = tile.pair ? 2 : 1;
  const std::int64_t blocks = gemm.tiles(multicast * tile.m, tile.n) * multicast * tile.splits;
  const auto busy = static_cast<double>(std::min<std::int64_t>(blocks, target.multiprocessors));
  const auto rounds = static_cast<double>(ceil_div(blocks, target.multiprocessors));
  // Blocks that share a multiprocessor hide one another's waits.
  const double together = std::min<double>(rounds, tile.resident);

  const int elements = tile.m * tile.n;
  const int rows = loaded_rows(gemm, tile) + tile.n / multicast;
  const int pixels = gemm.a_is_patches()   ? loaded_rows(gemm, tile)
                     : gemm.b_is_patches() ? tile.n
                                           : 0;
  const double step =
      soft_maximum(std::max(elements * multiply_time + rows * row_time, pixels * pixel_time),
                   busy * rows * sm90_step_bytes / l2_rate,
                   std::max(least_step_time, fetch_time / (stages - 1)) / together);
  const double loop = static_cast<double>(ceil_div(steps_of(gemm), tile.splits)) * step;
  const double share = instruction_share / (tile.in_turns ? 1 : tile.consumers);
  const double epilogue = elements * store_time * (1 + share * instructions_of(*gemm.epilogue));

  const double work = tile.in_turns
                          ? loop + epilogue + (rounds - 1) * std::max(loop, (loop + epilogue) / 2)
                          : rounds * loop + std::ceil(rounds / together) * epilogue;
  const double clusters = tile.splits > 1 ? rounds : tile.pair ? 1 : 0;
  return work + rounds * tile_time + clusters * cluster_time +
         (tile.resident == 1 ? setup_time : 0);
}

}  // namespace tenslet::cuda
