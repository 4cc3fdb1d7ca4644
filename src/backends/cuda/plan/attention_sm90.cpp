// Plans kernels/attention_sm90.cuh and attention_gradient_sm90.cuh.
#include <bit>

#include "backends/cuda/plan/attention.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

struct Tile {
  int rows;
  int columns;
  /// Blocks to a multiprocessor.
  int resident;
  /// What a score costs on an H200, in picoseconds of a multiprocessor, with a head size of 64.
  double score_time;

  int consumers() const { return rows / 64; }
  WarpRoles roles() const { return {consumers(), resident}; }
};

std::vector<Tile> tiles_of(const AttentionPass& pass) {
  if (pass.terms) {
    return {{128, 128, 1, 95}, {128, 64, 1, 102}, {128, 32, 1, 128}, {64, 64, 2, 102}};
  }
  return {{192, 128, 1, 68}, {128, 128, 1, 81}, {128, 96, 1, 85}, {128, 64, 1, 96},
          {128, 32, 1, 130}, {64, 128, 2, 77},  {64, 64, 3, 82}};
}

/// How shared memory is divided.
struct Layout {
  int row_stages = 1;
  int stages = 2;
  int slots = 1;
};

/// The width of the pieces that results are stored in.
int piece_columns(const AttentionPass& pass) {
  const int rows = pass.wants_rows ? pass.dim() : 0;
  const int values = pass.wants_values ? pass.value_dim() : 0;
  return rows % 64 == 0 && values % 64 == 0 ? 64 : 32;
}

int shared_bytes(const AttentionPass& pass, const Tile& tile, const Layout& layout) {
  const int both = 2 * (pass.dim() + pass.value_dim());
  const int row_stage = tile.rows * (pass.terms ? both : 2 * pass.dim()) + 2 * barrier_bytes;
  const int terms =
      pass.keys_as_rows ? static_cast<int>(round_up(std::int64_t{16} * tile.columns, 1024)) : 0;
  const int stage = tile.columns * both + terms + (pass.terms ? 2 : 4) * barrier_bytes;
  return layout.row_stages * row_stage + layout.stages * stage +
         layout.slots * 2 * tile.rows * piece_columns(pass);
}

/// Spends what memory the least layout leaves, on what gains most first.
Layout layout_of(const AttentionPass& pass, const Tile& tile, const Target& target) {
  Layout layout;
  const auto grow = [&](int Layout::*member, int most) {
    while (layout.*member < most) {
      Layout larger = layout;
      ++(larger.*member);
      if (shared_bytes(pass, tile, larger) > shared_budget(target, tile.resident)) return;
      layout = larger;
    }
  };
  // A pass for gradients holds its stage until the last product, so it needs one more to run ahead.
  if (pass.terms) grow(&Layout::stages, 3);
  grow(&Layout::row_stages, 2);
  grow(&Layout::slots, std::min(2, pass.sums() / piece_columns(pass)));
  grow(&Layout::stages, 4);
  return layout;
}

bool fits(const AttentionPass& pass, const Tile& tile, const Target& target) {
  // Tiles and pages must nest.
  if (pass.paging && !std::has_single_bit(static_cast<unsigned>(tile.columns))) return false;
  // Scores and their gradient or packed weights, sums, and then addresses and other state.
  const int scores = pass.terms ? tile.columns : tile.columns * 3 / 4;
  const int mask = pass.has_paired_mask()    ? tile.columns / 4
                   : !pass.has_costly_mask() ? 0
                   : pass.terms              ? 16
                                             : tile.columns / 2;
  const int rest = 32 + mask + (pass.primitive.dropout ? 8 : 0);
  return scores + pass.sums() / 2 + rest <= tile.roles().consumer_registers() &&
         shared_bytes(pass, tile, {}) <= shared_budget(target, tile.resident);
}

struct Schedule {
  std::int64_t tiles;
  std::int64_t units_per_head;
  std::int64_t units;
  std::int64_t blocks;
};

Schedule schedule_of(const AttentionPass& pass, const Tile& tile, const Target& target) {
  const std::int64_t tiles = ceil_div(pass.rows(), tile.rows);
  const std::int64_t places = std::int64_t{target.multiprocessors} * tile.resident;
  const bool pairs = pass.primitive.causal && pass.sequences() * tiles > places;
  const std::int64_t units_per_head = pairs ? ceil_div(tiles, 2) : tiles;
  const std::int64_t units = pass.sequences() * units_per_head;
  const std::int64_t most =
      pass.paging ? pass.sequences() * pass.paging->most_tiles(tile.rows) : units;
  return {tiles, units_per_head, units, std::min(most, places)};
}

/// Good for comparing tiles. Starting and storing a tile of rows costs as much as 48 columns.
double estimated_time(const AttentionPass& pass, const Tile& tile, const Target& target) {
  const Schedule schedule = schedule_of(pass, tile, target);
  const auto visit = [&](std::int64_t rank) {
    return static_cast<double>(pass.steps(rank, tile.rows, tile.columns) * tile.columns + 48);
  };
  const bool pairs = schedule.units_per_head < schedule.tiles;
  const double unit = visit(schedule.tiles - 1) + (pairs ? visit(0) : 0);
  const auto rounds = static_cast<double>(ceil_div(schedule.units, target.multiprocessors));
  return rounds * unit * tile.rows * tile.score_time;
}

void add_head_map(Parameters& parameters, const View& view, int rows, int columns) {
  const TensorMap map = tensor_map(view, rows, columns);
  parameters.add_tensor_map(map);
  parameters.add(static_cast<std::int32_t>(map.sizes[2] - 1));
  parameters.add(static_cast<std::int32_t>(map.sizes[3] - 1));
  parameters.align(tensor_map_alignment);
}

}  // namespace

void add_attention_sm90(const AttentionPass& pass, const Planning& planning) {
  const Target& target = planning.target;
  std::vector<Tile> candidates = tiles_of(pass);
  std::erase_if(candidates, [&](const Tile& tile) { return !fits(pass, tile, target); });
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    return estimated_time(pass, candidate, target);
  });
  const Layout layout = layout_of(pass, tile, target);
  const Schedule schedule = schedule_of(pass, tile, target);

  ConfigPrinter config = attention_config(pass, tile.rows, tile.columns);
  const auto sum_of_rows = [&](int dim) {
    return Wgmma{.dtype = pass.dtype(), .n = dim, .a_in_registers = true, .b_k_major = false};
  };
  config.wgmma("Dots", {.dtype = pass.dtype(), .n = tile.columns});
  if (pass.wants_rows) config.wgmma("RowSums", sum_of_rows(pass.dim()));
  if (pass.wants_values) config.wgmma("ValueSums", sum_of_rows(pass.value_dim()));
  config.roles(tile.roles())
      .number("row_stages", layout.row_stages)
      .number("stages", layout.stages)
      .number("piece_columns", piece_columns(pass))
      .number("slots", layout.slots)
      .number("shared_bytes", shared_bytes(pass, tile, layout));
  const int page_rows = pass.page_rows(tile.columns);
  if (pass.paging) {
    add_cache_write(pass, tile.rows, planning);
    config.number("page_rows", page_rows);
  }
  Step step{
      .name = attention_name(pass, "sm90", tile.rows, tile.columns),
      .header = pass.terms ? "attention_gradient_sm90.cuh" : "attention_sm90.cuh",
      .definitions = config.instantiate(pass.terms ? "AttentionGradientSm90" : "AttentionSm90"),
      .grid = {schedule.blocks, 1, 1},
      .threads = tile.roles().threads(),
      .resident_blocks = tile.resident,
      .shared_bytes = shared_bytes(pass, tile, layout)};

  auto operand = pass.operands.begin();
  add_head_map(step.parameters, *operand++, tile.rows, pass.dim());
  if (pass.terms) add_head_map(step.parameters, *operand++, tile.rows, pass.value_dim());
  add_head_map(step.parameters, *operand++, page_rows, pass.dim());
  add_head_map(step.parameters, *operand++, page_rows, pass.value_dim());
  while (operand != pass.operands.end())
    add_head_map(step.parameters, *operand++, 16, piece_columns(pass));
  add_problem(step.parameters, pass, schedule.tiles);
  if (pass.paging) {
    add_heads(step.parameters, pass.operands.back());
  } else {
    step.parameters.add(static_cast<std::uint32_t>(schedule.units_per_head));
    step.parameters.add(static_cast<std::uint32_t>(schedule.units));
  }
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
