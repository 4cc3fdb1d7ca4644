// Plans kernels/gemm_mma.cuh.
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
  /// Of the blocks that share a multiprocessor, if its shared memory allows.
  int resident;
  /// Roughly its rate on a large problem on an H200, as a share of the best tile's.
  double efficiency;

  int shared_bytes() const { return stages * (m + n) * step_bytes; }
};

constexpr std::array<Tile, 6> all_tiles{{
    {128, 128, 64, 64, 128, 3, 2, 1},
    {128, 128, 64, 64, 64, 3, 2, 0.88},
    {128, 64, 64, 32, 128, 3, 2, 0.88},
    {128, 64, 64, 32, 64, 4, 3, 0.75},
    {64, 64, 32, 32, 128, 3, 2, 0.75},
    {32, 32, 16, 16, 128, 6, 2, 0.4},
}};

}  // namespace

void add_gemm_mma(const Gemm& gemm, const Planning& planning) {
  const Target& target = planning.target;
  const auto element_bytes = static_cast<int>(size_of(gemm.a.dtype));
  std::vector<Tile> candidates(all_tiles.begin(), all_tiles.end());
  std::erase_if(candidates, [&](const Tile& tile) {
    // Patches' addresses take the registers that the widest tiles would need.
    return tile.shared_bytes() > shared_budget(target, tile.resident) ||
           (gemm.patches && tile.n > Patches::panel);
  });
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    const auto rounds = ceil_div(gemm.tiles(candidate.m, candidate.n), target.multiprocessors);
    const std::int64_t depth = round_up(gemm.k() * element_bytes, candidate.step_bytes);
    return static_cast<double>(rounds * candidate.m * candidate.n * depth) / candidate.efficiency;
  });

  const int tile_k = tile.step_bytes / element_bytes;
  ConfigPrinter config = gemm_config(gemm, {tile.m, tile.n, tile_k}, 2);
  config.number("warp_m", tile.warp_m)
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
