// Matmul. It uses split-K where one pass would leave the device idle, loop too long or outgrow a
// binding. The parts then go to the workspace, and a last step adds them and runs the epilogue.
#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "backends/webgpu/plan/fusion.hpp"
#include "backends/webgpu/plan/planning.hpp"
#include "backends/webgpu/plan/tiles.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

using Tile = GemmTile;

/// The efficiencies are estimates, from the loads of workgroup memory for each multiplication. On
/// an H200, tiles of 128x64 and of 64x64 ran at about 0.9.
constexpr std::array<Tile, 6> hardware_tiles{{{128, 128, 16, 8, 8, 2, 1.0},
                                              {128, 128, 8, 8, 8, 1, 0.85},
                                              {128, 64, 16, 8, 8, 1, 0.85},
                                              {64, 64, 16, 8, 4, 1, 0.8},
                                              {32, 32, 16, 4, 4, 1, 0.4},
                                              {16, 64, 16, 4, 4, 1, 0.35}}};
constexpr std::array<Tile, 1> software_tiles{{{32, 32, 8, 4, 4, 1, 1.0}}};

/// A part shorter than this does not repay the step that adds the parts up.
constexpr std::int64_t min_part_depth = 256;
/// The last step loops over the parts.
constexpr std::int64_t max_useful_parts = 32;

// Costs in multiplications, as on an H200: a tile's start and end, in lines of its depth, another
// dispatch for each compute unit, and a partial sum's way through memory.
constexpr std::int64_t edge_lines = 64;
constexpr std::int64_t dispatch_time = 400'000;
constexpr std::int64_t partial_sum_time = 16;

std::int64_t tile_count(const Space& space, const Tile& tile) {
  return tile.count(space.count("batch"), space.count("row"), space.count("column"));
}

std::span<const Tile> tiles_for(const Target& target) {
  return target.is_software ? std::span<const Tile>(software_tiles) : hardware_tiles;
}

std::int64_t most_parts(const Space& space) {
  return std::clamp<std::int64_t>(space.count("depth") / min_part_depth, 1, max_useful_parts);
}

/// How many parts give each compute unit a workgroup, as far as the depth allows.
std::int64_t useful_parts(const Space& space, std::int64_t groups, const Target& target) {
  return std::clamp<std::int64_t>(target.compute_units / groups, 1, most_parts(space));
}

struct Tiling {
  Tile tile;
  std::int64_t parts;
};

/// An estimate, in the multiplications that the device could do meanwhile.
double time_of(const Tiling& tiling, const Space& space, const Target& target) {
  const auto& [tile, parts] = tiling;
  const std::int64_t units = target.compute_units;
  // A compute unit needs two workgroups, so that one multiplies while the other waits.
  const std::int64_t busy = std::max(round_up(tile_count(space, tile) * parts, units), 2 * units);
  const auto lines = static_cast<double>(ceil_div(space.count("depth"), parts) + edge_lines);
  const double time =
      static_cast<double>(busy * tile.rows * tile.columns) * lines / tile.efficiency;
  if (parts == 1) return time;
  const std::int64_t sums = space.count("batch") * space.count("row") * space.count("column");
  return time + static_cast<double>(units * dispatch_time + sums * parts * partial_sum_time);
}

/// Large tiles with split-K may beat small ones without it, so the two are chosen together.
Tiling best_tiling(const Space& space, const Target& target) {
  std::vector<Tiling> tilings;
  for (Tile tile : tiles_for(target)) {
    // On an H200, GEMM's largest tile gave 44 TFLOP/s with one stage, and 42 with two.
    tile.stages = 1;
    if (tile.bytes() > target.workgroup_bytes) continue;
    const bool fills_device = tile_count(space, tile) >= std::int64_t{2} * target.compute_units;
    for (std::int64_t parts = 1; parts <= (fills_device ? 1 : most_parts(space)); ++parts) {
      tilings.push_back({tile, parts});
    }
  }
  return std::ranges::min(tilings, {},
                          [&](const Tiling& tiling) { return time_of(tiling, space, target); });
}

/// How many rows a team of shaders/gemm_skinny.wgsl takes.
std::int64_t strip_rows(const Space& space) {
  const std::int64_t rows = space.count("row");
  return rows == 1 ? 1 : rows > 4 && rows <= max_few_rows ? max_few_rows : 4;
}

std::int64_t team_count(const Space& space) {
  return space.count("batch") * ceil_div(space.count("row"), strip_rows(space)) *
         packets_in(space.count("column"));
}

/// What it costs a workgroup when each member multiplies one packet of k.
double team_round_work(const Space& space) {
  return max_threads * packet_access_work * static_cast<double>(4 + strip_rows(space));
}

Step& add_team_step(const Space& piece, Teams teams, std::int64_t part_depth,
                    const Planning& planning) {
  Step& step = add_step("gemm_skinny", "gemm_skinny.wgsl", piece, planning);
  step.define("rows", strip_rows(piece));
  step.add_parameter("strips", ceil_div(piece.count("row"), strip_rows(piece)));
  step.add_parameter("part_depth", part_depth);
  step.set_main_loop_work(team_round_work(piece) *
                          static_cast<double>(ceil_div(part_depth, 4 * teams.members)));
  step.set_teams(team_count(piece) * piece.count("part"), teams);
  return step;
}

ProductMethod by_teams(const Space& space, const Planning& planning) {
  const Target& target = planning.target;
  const std::int64_t teams = team_count(space);
  const std::int64_t depth = space.count("depth");
  // Neighbours read at least a 32-byte sector together, and a cache line if there is work enough.
  const bool is_wide = teams >= std::int64_t{8} * target.compute_units;
  const std::int64_t spacing = space.operand("b").along == "depth" ? 1 : is_wide ? 8 : 2;
  const std::int64_t wanted = std::max(target.saturating_threads() / teams, 8 / spacing);
  const std::int64_t members =
      power_of_two(std::min(wanted, packets_in(depth) / 2), max_threads / spacing);
  const std::int64_t round = 4 * members;
  const std::int64_t groups = ceil_div(teams * members, max_threads);
  const std::int64_t parts =
      std::min(useful_parts(space, groups, target), ceil_div(depth, 16 * round));
  const std::int64_t most_rounds = max_rounds_of(team_round_work(space), target);
  const std::int64_t part_depth =
      std::min(round_up(ceil_div(depth, parts), round), most_rounds * round);
  const auto add = [=, &planning](const Space& piece) -> Step& {
    return add_team_step(piece, {members, spacing}, part_depth, planning);
  };
  return {part_depth, add};
}

/// Whether it is an operand of the epilogue, and not a factor.
bool is_epilogues(const Operand& operand) {
  return operand.is_written || operand.name.starts_with("input");
}

}  // namespace

Space matmul_space(const Planning& planning) {
  const View& output = planning.outputs.front();
  const Space::Run batch{"batch", output.rank() - 2};
  // Packets of results lie along the columns, so a column-major result is computed transposed.
  const bool is_transposed = output.shape[-2] > max_few_rows && output.strides[-2] == 1;
  const Space::Run m{is_transposed ? "column" : "row"};
  const Space::Run n{is_transposed ? "row" : "column"};
  Space space;
  space.read(is_transposed ? "b" : "a", planning.inputs[0], {batch, m, {"depth"}});
  space.read(is_transposed ? "a" : "b", planning.inputs[1], {batch, {"depth"}, n});
  for (std::size_t at = 2; at < planning.inputs.size(); ++at) {
    space.read(numbered("input", at - 1), planning.inputs[at], {batch, m, n});
  }
  for (std::size_t at = 0; at < planning.outputs.size(); ++at) {
    space.write(numbered("output", at), planning.outputs[at], {batch, m, n});
  }
  space.simplify("batch", "output0");
  space.add_axis("part");
  return space;
}

GemmTile best_tile(std::int64_t products, std::int64_t rows, std::int64_t columns,
                   const Target& target) {
  const auto time_of = [&](const Tile& tile) {
    // A compute unit needs two workgroups, so that one multiplies while the other waits.
    const std::int64_t busy = std::max<std::int64_t>(tile.count(products, rows, columns),
                                                     std::int64_t{2} * target.compute_units);
    const double time = static_cast<double>(busy * tile.rows * tile.columns) / tile.efficiency;
    return std::pair(tile.bytes() > target.workgroup_bytes, time);
  };
  return std::ranges::min(tiles_for(target), {}, time_of);
}

void use_tile(Step& step, const GemmTile& tile, std::int64_t products, std::int64_t rows,
              std::int64_t columns, std::int64_t part_depth) {
  step.define("tile_rows", tile.rows);
  step.define("tile_columns", tile.columns);
  step.define("depth", tile.depth);
  step.define("rows", tile.thread_rows);
  step.define("columns", tile.thread_columns);
  step.define("stages", tile.stages);
  step.define("slab_padding", slab_padding(tile.depth));
  step.add_parameter("tiles_down", ceil_div(rows, tile.rows));
  step.add_parameter("tiles_across", ceil_div(columns, tile.columns));
  step.add_parameter("part_depth", part_depth);
  step.set_main_loop_work(tile.round_work() *
                          static_cast<double>(ceil_div(part_depth, tile.depth)));
  step.set_packets_per_thread(tile.thread_rows * tile.thread_columns / 4);
  step.set_grid(tile.count(products, rows, columns), tile.threads(), tile.bytes());
}

void add_split_k_reduce(Space space, Operand partial, const ir::Expr& epilogue,
                        const Planning& planning) {
  partial.name = "partial";
  partial.is_written = false;
  std::erase_if(space.operands, std::not_fn(is_epilogues));
  space.operands.push_back(std::move(partial));
  space.remove_axes("depth");
  space.relabel({"batch"}, "row");
  space.simplify("row", "partial");
  for_each_piece("matmul", space, {"row", "column"}, planning, [&](const Space& piece) {
    Step& step =
        add_element_step("gemm_split_k_reduce", "gemm_split_k_reduce.wgsl", piece, planning);
    step.set_main_loop_work(max_threads * packet_access_work *
                            static_cast<double>(piece.count("part")));
    add_expression(step, epilogue, true);
  });
}

ProductMethod by_tiles(std::string_view stem, const Space& space, const Planning& planning) {
  const Target& target = planning.target;
  const Tiling tiling = best_tiling(space, target);
  const Tile tile = tiling.tile;
  const std::int64_t part_depth = std::min(
      round_up(ceil_div(space.count("depth"), tiling.parts), tile.depth), tile.max_depth(target));
  const auto add = [=, &planning](const Space& piece) -> Step& {
    Step& step = add_step(fmt::format("{}_{}x{}", stem, tile.rows, tile.columns),
                          fmt::format("{}.wgsl", stem), piece, planning);
    use_tile(step, tile, piece.count("batch") * piece.count("part"), piece.count("row"),
             piece.count("column"), part_depth);
    return step;
  };
  return {part_depth, add};
}

void add_matmul(std::string_view operation, Space space, std::vector<ProductSlice> slices,
                Labels free, const ir::Expr& epilogue, const Planning& planning) {
  const auto add_slice = [&](const ProductSlice& slice, const ir::Expr& own_epilogue) {
    for_each_piece(operation, slice.space, free, planning, [&](const Space& piece) {
      add_expression(slice.method.add_step(piece), own_epilogue, true, slice.method.products);
    });
  };
  std::int64_t parts = 0;
  for (ProductSlice& slice : slices) {
    const std::int64_t own = ceil_div(slice.space.count("depth"), slice.method.part_depth);
    slice.space.axis("part") = {.label = "part", .size = own, .first = parts};
    parts += own;
  }
  if (parts == 1) return add_slice(slices.front(), epilogue);

  require<UnsupportedError>(parts <= max_rounds, "{}: an inner size of {} is too long for WebGPU",
                            operation, space.count("depth"));
  space.axis("part").size = parts;
  const Operand partial = scratch_operand(
      space, "output0", float32, space.axes_of({"batch", "row", "part", "column"}), planning);
  for (ProductSlice& slice : slices) {
    std::erase_if(slice.space.operands, is_epilogues);
    slice.space.operands.push_back(partial);
    add_slice(slice, ir::Expr::identity(ir::Type::f32));
  }
  add_split_k_reduce(std::move(space), partial, epilogue, planning);
}

void add_steps(const ir::Matmul& matmul, const Planning& planning) {
  if (can_fuse(matmul, planning)) return add_fused(matmul, {}, planning);
  Space space = matmul_space(planning);
  const bool is_skinny = space.count("row") <= max_few_rows || space.count("column") <= 4;
  orient(space, "a", "row", "depth");
  orient(space, "b", "column", "depth");
  if (is_skinny) space.operand("a").along = "depth";

  std::vector<ProductSlice> slices;
  for (const Space& slice : slices_of("matmul", space, {"depth"}, planning.target)) {
    slices.push_back(
        {slice, is_skinny ? by_teams(slice, planning) : by_tiles("gemm", slice, planning)});
  }
  add_matmul("matmul", std::move(space), std::move(slices), {"batch", "row", "column"},
             matmul.epilogue, planning);
}

}  // namespace tenslet::webgpu
