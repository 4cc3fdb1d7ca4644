#include "backends/cuda/plan/gemm_sm90_tiles.hpp"

#include <cmath>

#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

constexpr auto all_tiles = std::to_array<Sm90Tile>({
    {.m = 256, .n = 128, .consumers = 2, .pair = true, .only_to_promote = true},
    {.m = 256, .n = 128, .consumers = 2},
    {.m = 128, .n = 192, .consumers = 2, .pair = true, .only_to_promote = true},
    {.m = 128, .n = 128, .consumers = 2, .only_to_promote = true},
    {.m = 128, .n = 256, .consumers = 2, .pair = true},
    {.m = 192, .n = 128, .consumers = 3},
    {.m = 128, .n = 192, .consumers = 2},
    {.m = 192, .n = 96, .consumers = 3, .pair = true},
    {.m = 128, .n = 128, .consumers = 2, .pingpong = true},
    {.m = 128, .n = 128, .consumers = 2, .pingpong = true, .pair = true},
    {.m = 128, .n = 96, .consumers = 2, .pingpong = true},
    {.m = 128, .n = 64, .consumers = 2, .pingpong = true},
    {.m = 64, .n = 192, .consumers = 2, .pingpong = true},
    {.m = 64, .n = 128, .consumers = 2, .pingpong = true},
    {.m = 64, .n = 64},
    {.m = 64, .n = 96, .resident = 2},
    {.m = 64, .n = 64, .resident = 2},
    {.m = 64, .n = 48, .resident = 2},
    {.m = 64, .n = 16, .resident = 2},
    {.m = 64, .n = 32, .splits = 2, .resident = 2},
    {.m = 64, .n = 32, .splits = 4, .resident = 2},
    {.m = 64, .n = 64, .splits = 2},
    {.m = 64, .n = 96, .splits = 4},
    {.m = 128, .n = 64, .consumers = 2, .splits = 4},
    {.m = 128, .n = 128, .consumers = 2, .splits = 2},
});

// Nanoseconds, fitted so that the choice is good over tenslet_sweep's times for 274 problems, on an
// H100 and an H200.
/// The tensor cores, for one step of one element of a tile.
constexpr double multiply_time = 0.0165;
/// What the multiplies lose to each row of a stage, and to promoting a slab's sums.
constexpr double row_time = 0.065;
constexpr double promotion_time = 67;
/// No step is quicker, however small its tile: its barriers and multiplies wait for one another.
constexpr double least_step_time = 103;
/// TMA, for one line of L2 and for one pixel of patches.
constexpr double line_time = 0.455;
constexpr double pixel_time = 2.3;
/// The lines that a row costs if it does not start on one.
constexpr double straddle = 1.3;
/// For each block that wants a row of a at the same time, if that row does not start on a sector.
/// With 118 of them, a product of 58 x 1888 x 472 takes 3.8 us, and with 30 it takes 2.1.
constexpr double contention_time = 0.045;
/// From asking for a stage to having it, out of DRAM.
constexpr double fetch_time = 724;
/// The epilogue, for one element of a tile, and each instruction's share on top of that.
constexpr double store_time = 0.051;
constexpr double instruction_share = 0.186;
/// For each tile that a block takes.
constexpr double tile_time = 246;
/// Adding up the splits of a tile: once, and for each element.
constexpr double split_time = 300;
constexpr double exchange_time = 0.1;
/// A split tile too wide to load a whole input of its epilogue ahead waits for it piece by piece.
constexpr double late_input_time = 1500;
/// Once for a kernel: a pair's meeting, and the last epilogue of warpgroups that share tiles.
constexpr double pair_time = 617;
constexpr double cooperative_time = 850;
/// The setting up that a block cannot hide, if it leaves no room for the next kernel's.
constexpr double setup_time = 104;
/// Bytes a nanosecond, to all the multiprocessors together.
constexpr double l2_rate = 13400;

/// How many lines of L2 one step of `extent` rows or columns of an operand asks for.
double lines_of(const View& operand, int extent, bool is_patches) {
  if (is_patches) return extent;
  const View stored = as_stored(operand);
  const auto pitch = stored.strides[-2] * static_cast<std::int64_t>(size_of(stored.dtype));
  const int panels = is_k_major(operand) ? 1 : 128 / panel_bytes(std::int64_t{2} * extent);
  return extent * panels * (pitch % 128 == 0 ? 1 : straddle);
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

double splitting_time(const Gemm& gemm, const Sm90Tile& tile) {
  if (tile.splits == 1) return 0;
  const auto is_whole = [](const View& view) {
    return view.strides[-1] != 0 && view.strides[-2] != 0;
  };
  const bool loads_late = tile.n > 64 && std::ranges::any_of(gemm.inputs(), is_whole);
  return split_time + tile.m * tile.n * exchange_time + (loads_late ? late_input_time : 0);
}

/// Whether each step's sums are added up in f32, apart from the tensor cores.
bool promotes_sums(const Gemm& gemm) { return size_of(gemm.a.dtype) == 1; }

/// How many rows of a a block fetches for each tile.
int loaded_rows(const Gemm& gemm, const Sm90Tile& tile) {
  return is_k_major(gemm.a) ? static_cast<int>(std::min<std::int64_t>(tile.m, gemm.m())) : tile.m;
}

/// What one step waits for the other blocks that read its rows of a.
double contention_of(const Gemm& gemm, const Sm90Tile& tile, const Target& target) {
  constexpr int sector_bytes = 32;
  const std::int64_t pitch = gemm.a.strides[-2] * static_cast<std::int64_t>(size_of(gemm.a.dtype));
  if (gemm.patches || !is_k_major(gemm.a) || pitch % sector_bytes == 0) return 0;
  const auto readers =
      std::min(ceil_div(gemm.n(), tile.n),
               ceil_div(std::int64_t{target.multiprocessors}, ceil_div(gemm.m(), tile.m)));
  return static_cast<double>(readers * loaded_rows(gemm, tile)) * contention_time;
}

std::int64_t steps_of(const Gemm& gemm) { return gemm.steps(sm90_step_depth(gemm)); }

bool suits(const Gemm& gemm, const Sm90Tile& tile, const Target& target) {
  // A split tile is the only one that its blocks take, and each has a step of it.
  if (tile.splits > 1 && (steps_of(gemm) < tile.splits ||
                          gemm.tiles(tile.m, tile.n) > tile.concurrent_clusters(target))) {
    return false;
  }
  if (tile.pair && (gemm.m() <= tile.m || gemm.patches)) return false;
  // The tallest tile is a few percent slower than its estimate until k is long.
  if (tile.m == 256 && !promotes_sums(gemm) && (gemm.patches || steps_of(gemm) < 32)) return false;

  // Ping-pong warpgroups gain from a pair only where many tiles of a middling k read b.
  if (tile.pair && tile.pingpong && (gemm.n() < 1024 || steps_of(gemm) < 8 || steps_of(gemm) > 16))
    return false;
  if (gemm.b_is_patches() && tile.n % Patches::panel != 0) return false;
  // Promoting takes a slab's registers over again, and its pauses would waste a turn.
  if (promotes_sums(gemm))
    return !tile.pingpong && (tile.slabs() + 1) * tile.n <= (tile.consumers == 3 ? 256 : 384);
  return !tile.only_to_promote;
}

}  // namespace

std::vector<Sm90Tile> sm90_tiles(const Gemm& gemm, const Target& target) {
  std::vector<Sm90Tile> tiles(all_tiles.begin(), all_tiles.end());
  std::erase_if(tiles, [&](const Sm90Tile& tile) { return !suits(gemm, tile, target); });
  return tiles;
}

double estimated_time(const Gemm& gemm, const Sm90Tile& tile, int stages, const Target& target) {
  const int multicast = tile.pair ? 2 : 1;
  const std::int64_t blocks = gemm.tiles(multicast * tile.m, tile.n) * multicast * tile.splits;
  const auto busy = static_cast<double>(std::min<std::int64_t>(blocks, target.multiprocessors));
  const auto rounds = static_cast<double>(ceil_div(blocks, target.multiprocessors));
  // Blocks that share a multiprocessor hide one another's waits.
  const double together = std::min<double>(rounds, tile.resident);

  const int elements = tile.m * tile.n;
  const double lines = lines_of(gemm.a, loaded_rows(gemm, tile), gemm.a_is_patches()) +
                       lines_of(gemm.b, tile.n, gemm.b_is_patches()) / multicast;
  const int pixels = gemm.a_is_patches()   ? loaded_rows(gemm, tile)
                     : gemm.b_is_patches() ? tile.n
                                           : 0;

  const bool is_cooperative = tile.consumers > 1 && !tile.pingpong;
  const double multiplies = elements * multiply_time + (tile.m + tile.n) * row_time +
                            (promotes_sums(gemm) ? tile.slabs() * promotion_time : 0);
  const double step =
      soft_maximum({std::max(multiplies, pixels * pixel_time), lines * line_time,
                    busy * lines * sm90_step_bytes / l2_rate, contention_of(gemm, tile, target),
                    std::max(least_step_time, fetch_time / (stages - 1)) / together});
  const double loop = static_cast<double>(ceil_div(steps_of(gemm), tile.splits)) * step;

  const double share = instruction_share / (is_cooperative ? 2 : 1);
  const double epilogue = elements * store_time * (1 + share * instructions_of(*gemm.epilogue));

  const double work = tile.pingpong
                          ? loop + epilogue + (rounds - 1) * std::max(loop, (loop + epilogue) / 2)
                          : rounds * loop + std::ceil(rounds / together) * epilogue;
  return work + rounds * (tile_time + splitting_time(gemm, tile)) + (tile.pair ? pair_time : 0) +
         (is_cooperative ? cooperative_time : 0) + (tile.resident == 1 ? setup_time : 0);
}

}  // namespace tenslet::cuda
