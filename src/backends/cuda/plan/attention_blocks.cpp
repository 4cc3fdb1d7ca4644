// Plans kernels/attention_blocks.cuh.
#include "backends/cuda/plan/attention.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

struct Tile {
  int rows;
  int columns;
  int warp_rows;
  /// Its rate on a large problem, as a share of the best tile's. Measured on an H200 for the `mma`
  /// path's forward pass, and estimated for the rest.
  double efficiency;
  /// Of columns, in a pass for gradients.
  int stages = 1;
};

/// The last of each list fits the largest heads on the smallest card of its path.
std::vector<Tile> tiles_of(const AttentionPass& pass, KernelPath path) {
  if (path == KernelPath::mma) {
    if (pass.terms) return {{64, 64, 16, 1, 2}, {64, 32, 16, 0.85, 2}, {64, 32, 16, 0.7}};
    return {{128, 64, 32, 1}, {128, 32, 32, 0.79}, {64, 64, 16, 0.75}, {64, 32, 16, 0.62}};
  }
  if (pass.terms) return {{64, 32, 16, 1}, {32, 16, 16, 0.5}, {16, 8, 16, 0.2}};
  return {{128, 64, 32, 1}, {64, 64, 16, 0.7}, {64, 32, 16, 0.6}, {32, 8, 16, 0.3}};
}

int shared_bytes(const AttentionPass& pass, KernelPath path, const Tile& tile) {
  const auto row_bytes = [&](int dim) { return path == KernelPath::mma ? 2 * dim : 4 * (dim + 4); };
  const int both = row_bytes(pass.dim()) + row_bytes(pass.value_dim());
  return tile.rows * (pass.terms ? both : row_bytes(pass.dim())) +
         tile.stages * tile.columns * both;
}

/// Whether a thread can hold its sums and scores, beside what its engine needs.
bool fits_registers(const AttentionPass& pass, KernelPath path, const Tile& tile) {
  const int scores = tile.columns * ((pass.terms ? 4 : 2) + (pass.has_costly_mask() ? 1 : 0)) / 2;
  return tile.warp_rows * (scores + pass.sums()) / warp_threads <=
         (path == KernelPath::mma ? 192 : 152);
}

}  // namespace

void add_attention_blocks(const AttentionPass& pass, KernelPath path, const Planning& planning) {
  const Target& target = planning.target;
  std::vector<Tile> candidates = tiles_of(pass, path);
  // Where double buffering does not fit, the widest tile does without, as the last of its list
  // does.
  if (Tile& widest = candidates.front();
      widest.stages == 2 && shared_bytes(pass, path, widest) > target.shared_bytes) {
    widest.stages = 1;
    widest.efficiency *= 0.82;
  }
  std::erase_if(candidates, [&](const Tile& tile) {
    return shared_bytes(pass, path, tile) > target.shared_bytes ||
           !fits_registers(pass, path, tile);
  });
  const auto blocks = [&](const Tile& tile) {
    return pass.sequences() * ceil_div(pass.rows(), tile.rows);
  };
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    // Blocks that share a multiprocessor hide one another's loads.
    const bool alone = shared_bytes(pass, path, candidate) > shared_budget(target, 2);
    const std::int64_t work = ceil_div(blocks(candidate), target.multiprocessors) * candidate.rows *
                              round_up(pass.columns(), candidate.columns);
    return static_cast<double>(work) / candidate.efficiency * (alone ? 1.3 : 1);
  });

  const bool is_mma = path == KernelPath::mma;
  const bool dense = std::ranges::all_of(
      pass.operands, [](const View& view) { return has_aligned_runs(view, 4); });
  ConfigPrinter config = attention_config(pass, tile.rows, tile.columns);
  config.number("warp_rows", tile.warp_rows)
      .number("stages", tile.stages)
      .flag("dense", dense && !is_mma)
      .number("shared_bytes", shared_bytes(pass, path, tile))
      .type("Engine", is_mma ? "MmaEngine<Config>" : "SimtEngine<Config>");
  std::int64_t grid = blocks(tile);
  if (pass.paging) {
    add_cache_write(pass, tile.rows, planning);
    config.number("page_rows", pass.page_rows(tile.columns));
    // Each sequence may add a tile, but few do, and a block that finds no work still takes time.
    grid = std::min(pass.paging->most_tiles(tile.rows) * pass.sequences(),
                    grid + std::int64_t{2} * target.multiprocessors);
  }
  Step step{
      .name = attention_name(pass, is_mma ? "mma" : "simt", tile.rows, tile.columns),
      .header = "attention_blocks.cuh",
      .definitions = config.instantiate(pass.terms ? "AttentionGradientBlocks" : "AttentionBlocks"),
      .grid = {grid, 1, 1},
      .threads = tile.rows / tile.warp_rows * warp_threads,
      .resident_blocks = 2,
      .shared_bytes = shared_bytes(pass, path, tile)};
  for (const View& view : pass.operands) add_heads(step.parameters, view);
  add_problem(step.parameters, pass, ceil_div(pass.rows(), tile.rows));
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
