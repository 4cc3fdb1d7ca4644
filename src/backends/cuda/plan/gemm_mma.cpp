// Plans the two kernels that multiply with mma.sync: kernels/gemm_mma.cuh and conv_stem.cuh.
#include "backends/cuda/plan/gemm.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

struct Tile {
  int m;
  int n;
  int warp_m;
  int warp_n;
  /// Of k in one stage.
  int step_bytes;
  int stages;
  /// Blocks to a multiprocessor.
  int resident;
  /// Roughly its rate on a large problem on Hopper, beside the 128 x 128 tile's.
  double efficiency;

  int shared_bytes() const { return stages * (m + n) * step_bytes; }
};

constexpr auto all_tiles = std::to_array<Tile>({
    {128, 256, 64, 64, 128, 3, 1, 1.1},
    {128, 128, 64, 64, 128, 3, 2, 1},
    {128, 128, 64, 64, 64, 3, 2, 0.91},
    {128, 64, 64, 32, 128, 3, 2, 0.72},
    {128, 64, 32, 64, 64, 3, 3, 0.7},
    {64, 64, 32, 32, 128, 3, 2, 0.62},
    {32, 32, 16, 16, 128, 6, 2, 0.32},
});

/// The tile with as many stages and blocks as the card's shared memory holds: sm_86, sm_89 and
/// sm_120 have 99 KiB to Hopper's 227. What each loss costs is an estimate, and errs high.
std::optional<Tile> fitted(Tile tile, const Target& target) {
  // Two short stages would leave a copy no multiplies to hide behind.
  const int least_stages = tile.step_bytes >= 128 ? 2 : 3;
  const int stage_bytes = tile.shared_bytes() / tile.stages;
  for (; tile.resident > 0; --tile.resident, tile.efficiency *= 0.85) {
    const int stages = shared_budget(target, tile.resident) / stage_bytes;
    if (stages < least_stages) continue;
    tile.stages = std::min(tile.stages, stages);
    if (tile.stages == 2) tile.efficiency *= 0.8;
    return tile;
  }
  return std::nullopt;
}

constexpr int stem_filters = 64;
constexpr int stem_depth = 32;

std::int64_t stem_shared_bytes(const Gemm& gemm) {
  return gemm.steps(stem_depth) * stem_filters * stem_depth * 2;
}

/// Whether the image is folded, and the weights leave most of L1 to them.
bool is_stem(const Gemm& gemm) {
  constexpr std::int64_t most_bytes = 48 << 10;
  return gemm.patches && gemm.a_is_patches() && gemm.patches->is_folded && gemm.batches() == 1 &&
         size_of(gemm.a.dtype) == 2 && is_k_major(gemm.b) && stem_shared_bytes(gemm) <= most_bytes;
}

void add_stem(const Gemm& gemm, const Planning& planning) {
  constexpr int warps = 4;
  constexpr int threads = warps * warp_threads;
  const Target& target = planning.target;
  const int resident = stem_shared_bytes(gemm) <= shared_budget(target, 3) ? 3 : 2;
  // More pixels to a warp are no faster, and 16 are a tenth slower.
  const GemmTile tile{32, stem_filters, stem_depth};
  const std::int64_t across = ceil_div(gemm.n(), tile.n);
  const std::int64_t down =
      std::min(ceil_div(gemm.m(), std::int64_t{warps} * tile.m),
               std::max<std::int64_t>(1, std::int64_t{target.multiprocessors} * resident / across));

  const unsigned vectorized = vectorized_outputs(*gemm.epilogue, gemm.operands);
  ConfigPrinter config = gemm_config(gemm, tile, 2, vectorized);
  config.flag("vectorized_stores", vectorized != 0).number("threads", threads);
  Step step{.name = "conv_stem",
            .header = "conv_stem.cuh",
            .definitions = config.instantiate("ConvStem"),
            .grid = {down * across, 1, 1},
            .threads = threads,
            .resident_blocks = resident,
            .shared_bytes = static_cast<int>(stem_shared_bytes(gemm))};
  add_problem(step.parameters, gemm, tile, down * across, target);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace

void add_gemm_mma(const Gemm& gemm, const Planning& planning) {
  if (is_stem(gemm)) return add_stem(gemm, planning);
  const Target& target = planning.target;
  const auto element_bytes = static_cast<int>(size_of(gemm.a.dtype));
  std::vector<Tile> candidates;
  for (const Tile& wanted : all_tiles) {
    // Patches' addresses take the registers that the widest tiles would need.
    if (gemm.patches && wanted.n > Patches::panel) continue;
    if (const std::optional<Tile> tile = fitted(wanted, target)) candidates.push_back(*tile);
  }
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    const auto rounds = ceil_div(gemm.tiles(candidate.m, candidate.n), target.multiprocessors);
    // A block that is alone has none to hide its start and end, which cost 300 bytes of k.
    const std::int64_t depth = round_up(gemm.k() * element_bytes, candidate.step_bytes) +
                               (candidate.resident == 1 ? 300 : 0);
    return static_cast<double>(rounds * candidate.m * candidate.n * depth) / candidate.efficiency;
  });

  const int tile_k = tile.step_bytes / element_bytes;
  const unsigned vectorized =
      tile.warp_n >= 32 ? vectorized_outputs(*gemm.epilogue, gemm.operands) : 0;
  ConfigPrinter config = gemm_config(gemm, {tile.m, tile.n, tile_k}, 2, vectorized);
  const auto ends_on_piece = [&](const View& operand) {
    return as_stored(operand).shape[-1] * element_bytes % 16 == 0;
  };
  const bool whole_pieces =
      ends_on_piece(gemm.a) && ends_on_piece(gemm.b) &&
      (!gemm.patches || gemm.patches->image.shape[4] * element_bytes % 16 == 0);
  config.flag("whole_pieces", whole_pieces)
      .flag("vectorized_stores", vectorized != 0)
      .number("warp_m", tile.warp_m)
      .number("warp_n", tile.warp_n)
      .number("stages", tile.stages)
      .number("shared_bytes", tile.shared_bytes());
  Step step{.name = fmt::format("{}_mma_{}x{}x{}", gemm_kind(gemm), tile.m, tile.n, tile_k),
            .header = "gemm_mma.cuh",
            .definitions = config.instantiate("GemmMma"),
            .grid = {gemm.tiles(tile.m, tile.n), 1, 1},
            .threads = tile.m / tile.warp_m * (tile.n / tile.warp_n) * warp_threads,
            .resident_blocks = tile.resident,
            .shared_bytes = tile.shared_bytes()};
  add_problem(step.parameters, gemm, {tile.m, tile.n, tile_k},
              std::int64_t{target.multiprocessors} * tile.resident, target);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
