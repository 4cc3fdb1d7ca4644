// Attention. It uses split-KV where one pass would leave the device idle, as in decoding, or
// would loop too long. A last step then combines the parts.
#include "backends/webgpu/plan/attention.hpp"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// The shader compares keys with queries as signed integers.
constexpr std::int64_t max_length = std::int64_t{1} << 29;
/// A part shorter than this does not repay the step that joins the parts.
constexpr std::int64_t min_part_keys = 256;
constexpr std::int64_t max_useful_parts = 32;

std::int64_t part_keys_for(const Space& space, const AttentionTile& tile, const Target& target) {
  const std::int64_t keys = space.count("key");
  const std::int64_t groups = space.count("batch") * ceil_div(space.count("query"), tile.queries);
  const std::int64_t parts = useful_key_parts(groups, keys, target);
  const std::int64_t most_tiles =
      tile.max_key_tiles(space.count("dim"), space.count("value"), target);
  return std::min(round_up(ceil_div(keys, parts), tile.keys()), most_tiles * tile.keys());
}

/// Whether a group's heads serve as the queries of one tile, so that their keys are read once. It
/// is for one query that sees every key, as in decoding.
bool folds_groups(const ir::Attention& attention, const Planning& planning) {
  return planning.inputs[0].shape[2] == 1 &&
         diagonal_of(attention, planning.inputs) + 1 >= planning.inputs[1].shape[2];
}

Space space_of(const ir::Attention& attention, const Planning& planning) {
  const std::int64_t key_heads = planning.inputs[1].shape[1];
  const std::int64_t group = planning.inputs[0].shape[1] / key_heads;
  const auto input = [&](int at) { return grouped(planning.inputs[at], key_heads, group); };
  const Space::Run batch{"batch", 3};
  Space space;
  space.read("q", input(0), {batch, {"query"}, {"dim"}});
  space.read("k", input(1), {batch, {"key"}, {"dim"}});
  space.read("v", input(2), {batch, {"key"}, {"value"}});
  if (mask_kind(attention, planning.inputs) != "none") {
    space.read("mask", input(3), {batch, {"query"}, {"key"}}).along = "key";
  }
  const View y = grouped(planning.outputs.front(), key_heads, group);
  space.write("y", y, {batch, {"query"}, {"value"}}).along = "value";
  if (planning.outputs.size() > 1) {
    const View both = grouped(planning.outputs[1], key_heads, group);
    space.write("reference", statistic(both, 0), {batch, {"query"}});
    space.write("log_total", statistic(both, 1), {batch, {"query"}});
  }
  if (attention.dropout) {
    space.read("draw", planning.inputs.back(), {{"argument"}}).along = "argument";
    space.read("position", positions_in(y.shape.slice(0, -1)), {batch, {"query"}}).along = "query";
  }
  if (folds_groups(attention, planning)) {
    const std::size_t members = space.axes_of({"batch"}).back();
    std::swap(space.axis("query").label, space.axes[members].label);
  }
  orient(space, "q", "query", "dim");
  orient(space, "k", "key", "dim");
  orient(space, "v", "value", "key");
  return space;
}

}  // namespace

std::int64_t useful_key_parts(std::int64_t groups, std::int64_t keys, const Target& target) {
  return std::max<std::int64_t>(1, std::min({std::int64_t{2} * target.compute_units / groups,
                                             keys / min_part_keys, max_useful_parts}));
}

Space split_kv(Space& space, Labels rows, Label column, const Planning& planning) {
  std::vector<std::size_t> layout = space.axes_of(rows);
  layout.push_back(space.axes_of({"part"}).front());
  // A maximum and its total are neighbours, so that they share a binding.
  Operand row_max = scratch_operand(space, "row_max", uint64, layout, planning);
  row_max.dtype = float32;
  for (std::int64_t& stride : row_max.strides) stride *= 2;
  Operand total = row_max;
  total.name = "total";
  total.place.offset += 4;
  layout.push_back(space.axes_of({column}).front());
  const Operand sums = scratch_operand(space, "partial", float32, layout, planning);

  Space joined = space;
  std::erase_if(joined.operands, std::not_fn(&Operand::is_written));
  std::erase_if(space.operands, std::mem_fn(&Operand::is_written));
  for (Operand partial : {sums, row_max, total}) {
    partial.along = column;
    space.operands.push_back(partial);
    partial.is_written = false;
    joined.operands.push_back(partial);
  }
  for (std::size_t at = 0; at < space.axes.size(); ++at) {
    if (std::ranges::count(layout, at) == 0) joined.remove_axes(space.axes[at].label);
  }
  joined.relabel(rows, "row");
  joined.relabel({column}, "column");
  for (Operand& operand : joined.operands) operand.along = "column";
  return joined;
}

void add_combine(std::string_view operation, const Space& joined, bool has_statistics,
                 const Planning& planning) {
  for_each_piece(operation, joined, {"row"}, planning, [&](const Space& piece) {
    const std::int64_t teams = piece.count("row") * packets_in(piece.count("column"));
    const std::int64_t parts = piece.count("part");
    const std::int64_t members = power_of_two(
        std::min(parts, planning.target.saturating_threads() / teams), max_useful_parts);
    Step& step = add_step("attention_combine", "attention_combine.wgsl", piece, planning);
    step.define("is_split", 0);
    step.define("has_statistics", has_statistics);
    step.set_packets_per_thread(ceil_div(parts, members));
    step.set_teams(teams, {.members = members});
  });
}

std::int64_t AttentionTile::max_key_tiles(std::int64_t dim, std::int64_t values,
                                          const Target& target) const {
  const std::int64_t rounds_per_tile = 3 + ceil_div(dim + keys(), depth);
  return std::min(max_rounds / rounds_per_tile, max_rounds_of(work(dim + values), target));
}

void AttentionTile::define_in(Step& step) const {
  step.define("rows", rows);
  step.define("columns", 4);
  step.define("column_lanes", column_lanes);
  step.define("depth", depth);
  step.define("slab_padding", slab_padding(depth));
}

AttentionTile choose_attention_tile(std::int64_t queries, std::int64_t values, bool has_few_sums,
                                    const Target& target) {
  // The lanes share out the values as well as the keys, so narrow heads have fewer.
  const std::int64_t lanes = values <= 8 && target.is_software ? 2 : values <= 32 ? 8 : 16;
  const std::int64_t depth = target.is_software ? 4 : 16;
  if (queries <= 16) return {target.is_software ? 8 : 16, 4, lanes, depth};

  // Eight rows need a third fewer loads than four do, but twice the registers.
  const AttentionTile tall{64, 8, lanes, depth};
  const bool is_tall =
      !target.is_software && has_few_sums && queries > 32 && tall.bytes() <= target.workgroup_bytes;
  return is_tall ? tall : AttentionTile{32, 4, lanes, depth};
}

AttentionTile choose_forward_tile(std::int64_t queries, std::int64_t values, const Target& target) {
  // On an H200, four rows at a depth of 32 gave 27 TFLOP/s, and eight rows 19 to 22.
  const AttentionTile shallow = choose_attention_tile(queries, values, false, target);
  AttentionTile deep = shallow;
  deep.depth = 32;
  const bool is_deep = !target.is_software && queries > 16 && values > 16;
  return is_deep && deep.bytes() <= target.workgroup_bytes ? deep : shallow;
}

View grouped(View view, std::int64_t key_heads, std::int64_t group) {
  const bool is_shared = view.shape[1] != key_heads * group;
  const std::int64_t stride = view.strides[1];
  view.shape[1] = key_heads;
  view.strides[1] = is_shared ? stride : stride * group;
  view.shape.insert(2, group);
  view.strides.insert(2, is_shared ? 0 : stride);
  return view;
}

View statistic(View both, int number) {
  both.place.offset += std::int64_t{4} * number * both.strides[-1];
  both.alignment = 4;
  return both;
}

std::string mask_kind(const ir::Attention& attention, std::span<const View> inputs) {
  if (inputs.size() <= (attention.dropout ? 4 : 3)) return "none";
  return inputs[3].dtype == bool_ ? "bool" : "additive";
}

std::int64_t diagonal_of(const ir::Attention& attention, std::span<const View> inputs) {
  const std::int64_t queries = inputs[0].shape[2];
  const std::int64_t keys = inputs[1].shape[2];
  require<UnsupportedError>(
      std::max(queries, keys) <= max_length,
      "attention: {} queries and {} keys are past the limit of {} under WebGPU", queries, keys,
      max_length);
  return attention.causal ? std::clamp(attention.diagonal, -queries, keys) : keys;
}

void add_steps(const ir::Attention& attention, const Planning& planning) {
  Space space = space_of(attention, planning);
  const std::int64_t diagonal = diagonal_of(attention, planning.inputs);
  const std::int64_t keys = space.count("key");
  const std::int64_t values = space.count("value");
  const AttentionTile tile = choose_forward_tile(space.count("query"), values, planning.target);
  const std::int64_t part_keys = part_keys_for(space, tile, planning.target);
  space.add_axis("part", ceil_div(keys, part_keys));
  const bool has_statistics = planning.outputs.size() > 1;
  const bool is_split = space.count("part") > 1;
  const Space joined = is_split ? split_kv(space, {"batch", "query"}, "value", planning) : Space();

  for_each_piece("attention", space, {"batch", "query"}, planning, [&](const Space& piece) {
    const std::int64_t query_tiles = ceil_div(piece.count("query"), tile.queries);
    Step& step = add_step(fmt::format("attention_{}x{}", tile.queries, tile.keys()),
                          "attention.wgsl", piece, planning);
    step.define("tile_queries", tile.queries);
    tile.define_in(step);
    step.define("value_tiles", ceil_div(piece.count("value"), tile.keys()));
    step.define("mask_kind", mask_kind(attention, planning.inputs));
    step.define("has_dropout", attention.dropout);
    step.define("has_statistics", has_statistics && !is_split);
    step.define("is_split", is_split);
    step.add_scalars(attention.dropout ? 3 : 1);
    step.add_parameter("diagonal", diagonal + piece.axis("query").first);
    step.add_parameter("query_tiles", query_tiles);
    step.add_parameter("part_keys", part_keys);
    const std::int64_t key_tiles = part_keys / tile.keys();
    step.set_main_loop_work(tile.work(piece.count("dim") + values) *
                            static_cast<double>(key_tiles));
    step.set_grid(piece.count("batch") * query_tiles * piece.count("part"), tile.threads(),
                  tile.bytes());
  });
  if (is_split) add_combine("attention", joined, has_statistics, planning);
}

}  // namespace tenslet::webgpu
