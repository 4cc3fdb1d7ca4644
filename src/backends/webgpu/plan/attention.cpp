// Attention. The keys are split where one pass would leave the device idle, as in decoding, or
// would loop too long. A last step then joins the parts.
#include <algorithm>
#include <functional>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "backends/webgpu/plan/tiles.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

/// The shader compares keys with queries as signed integers.
constexpr std::int64_t max_length = std::int64_t{1} << 29;
/// A part shorter than this does not repay the step that joins the parts.
constexpr std::int64_t min_part_keys = 256;
constexpr std::int64_t max_useful_parts = 32;

/// A configuration of shaders/attention.wgsl.
struct Tile {
  std::int64_t queries;
  /// The queries of one thread.
  std::int64_t rows;
  std::int64_t column_lanes;
  std::int64_t depth;

  std::int64_t keys() const { return 4 * column_lanes; }
  std::int64_t threads() const { return queries / rows * column_lanes; }
  std::int64_t bytes() const {
    const std::int64_t padding = slab_padding(depth);
    return tile_bytes(queries, depth + keys(), padding) + tile_bytes(keys(), depth, padding);
  }
};

Tile choose_tile(const Space& space, const Target& target) {
  const std::int64_t queries = space.count("query");
  const std::int64_t values = space.count("value");
  // The lanes share out the values as well as the keys, so narrow heads have fewer.
  const std::int64_t lanes = values <= 8 && target.is_software ? 2 : values <= 32 ? 8 : 16;
  const std::int64_t depth = target.is_software ? 4 : 16;
  if (queries <= 16) return {target.is_software ? 8 : 16, 4, lanes, depth};

  // Eight rows need a third fewer loads than four do, but twice the registers.
  const Tile tall{64, 8, lanes, depth};
  const bool is_tall = !target.is_software && values <= 128 && queries > 32 &&
                       tall.bytes() <= target.workgroup_bytes;
  return is_tall ? tall : Tile{32, 4, lanes, depth};
}

std::int64_t part_keys_for(const Space& space, const Tile& tile, const Target& target) {
  const std::int64_t keys = space.count("key");
  const std::int64_t groups = space.count("batch") * ceil_div(space.count("query"), tile.queries);
  const std::int64_t parts = std::max<std::int64_t>(
      1, std::min({2 * target.compute_units / groups, keys / min_part_keys, max_useful_parts}));
  const std::int64_t rounds_per_tile = 3 + ceil_div(space.count("dim") + tile.keys(), tile.depth);
  return std::min(round_up(ceil_div(keys, parts), tile.keys()),
                  max_rounds / rounds_per_tile * tile.keys());
}

/// [batch, key_heads, group, ...], where the heads of a group share their keys and values.
View grouped(View view, std::int64_t key_heads, std::int64_t group) {
  const bool is_shared = view.shape[1] != key_heads * group;
  const std::int64_t stride = view.strides[1];
  view.shape[1] = key_heads;
  view.strides[1] = is_shared ? stride : stride * group;
  view.shape.insert(2, group);
  view.strides.insert(2, is_shared ? 0 : stride);
  return view;
}

bool has_mask(const ir::Attention& attention, const Planning& planning) {
  return planning.inputs.size() > (attention.dropout ? 4 : 3);
}

/// One of the two statistics of each row.
View statistic(View both, int number) {
  both.place.offset += 4 * number * both.strides[-1];
  both.alignment = 4;
  return both;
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
  if (has_mask(attention, planning)) {
    space.read("mask", input(3), {batch, {"query"}, {"key"}}).along = "key";
  }
  const View y = grouped(planning.outputs.front(), key_heads, group);
  space.write("y", y, {batch, {"query"}, {"value"}}).along = "value";
  if (planning.outputs.size() > 1) {
    const View both = grouped(planning.outputs[1], key_heads, group);
    space.write("level", statistic(both, 0), {batch, {"query"}});
    space.write("log_total", statistic(both, 1), {batch, {"query"}});
  }
  if (attention.dropout) {
    space.read("draw", planning.inputs.back(), {{"argument"}}).along = "argument";
    space.read("position", positions_in(y.shape.slice(0, -1)), {batch, {"query"}}).along = "query";
  }
  orient(space, "q", "query", "dim");
  orient(space, "k", "key", "dim");
  orient(space, "v", "value", "key");
  return space;
}

/// Puts partial results in the place of the outputs, and returns the space in which they are
/// joined.
Space divert_to_parts(Space& space, const Planning& planning) {
  Space joined = space;
  std::erase_if(joined.operands, std::not_fn(&Operand::is_written));
  std::erase_if(space.operands, std::mem_fn(&Operand::is_written));
  const auto add = [&](const char* name, Labels layout) {
    Operand& partial =
        space.operands.emplace_back(planning.scratch(space, name, float32, space.axes_of(layout)));
    partial.along = "value";
    joined.operands.push_back(partial);
    joined.operands.back().is_written = false;
  };
  add("partial", {"batch", "query", "part", "value"});
  add("peak", {"batch", "query", "part"});
  add("total", {"batch", "query", "part"});

  for (const Label label : {"key", "dim", "argument"}) joined.remove_axes(label);
  joined.relabel({"batch", "query"}, "row");
  joined.relabel({"value"}, "column");
  for (Operand& operand : joined.operands) operand.along = "column";
  return joined;
}

std::string mask_kind(const ir::Attention& attention, const Planning& planning) {
  if (!has_mask(attention, planning)) return "none";
  return planning.inputs[3].dtype == bool_ ? "bool" : "additive";
}

}  // namespace

void add_steps(const ir::Attention& attention, const Planning& planning) {
  Space space = space_of(attention, planning);
  const std::int64_t queries = space.count("query");
  const std::int64_t keys = space.count("key");
  require<UnsupportedError>(
      std::max(queries, keys) <= max_length,
      "attention: {} queries and {} keys are past the limit of {} under WebGPU", queries, keys,
      max_length);
  const Tile tile = choose_tile(space, planning.target);
  const std::int64_t part_keys = part_keys_for(space, tile, planning.target);
  space.add_axis("part", ceil_div(keys, part_keys));
  const bool has_statistics = planning.outputs.size() > 1;
  const bool is_split = space.count("part") > 1;
  const Space joined = is_split ? divert_to_parts(space, planning) : Space();

  const std::int64_t diagonal =
      attention.causal ? std::clamp(attention.diagonal, -queries, keys) : keys;
  for_each_piece("attention", space, {"batch", "query"}, planning, [&](const Space& piece) {
    const std::int64_t query_tiles = ceil_div(piece.count("query"), tile.queries);
    Step& step = planning.add_step(fmt::format("attention_{}x{}", tile.queries, tile.keys()),
                                   "attention.wgsl", piece);
    step.define("tile_queries", tile.queries);
    step.define("rows", tile.rows);
    step.define("columns", 4);
    step.define("column_lanes", tile.column_lanes);
    step.define("depth", tile.depth);
    step.define("slab_padding", slab_padding(tile.depth));
    step.define("value_tiles", ceil_div(piece.count("value"), tile.keys()));
    step.define("mask_kind", mask_kind(attention, planning));
    step.define("has_dropout", attention.dropout);
    step.define("has_statistics", has_statistics && !is_split);
    step.define("is_split", is_split);
    step.add_scalars(attention.dropout ? 3 : 1);
    step.add_parameter("diagonal", diagonal + piece.axis("query").first);
    step.add_parameter("query_tiles", query_tiles);
    step.add_parameter("part_keys", part_keys);
    step.set_grid(piece.count("batch") * query_tiles * piece.count("part"), tile.threads(),
                  tile.bytes());
  });
  if (!is_split) return;
  for_each_piece("attention", joined, {"row"}, planning, [&](const Space& piece) {
    add_element_step("attention_finish", "attention_finish.wgsl", piece, planning)
        .define("has_statistics", has_statistics);
  });
}

}  // namespace tenslet::webgpu
