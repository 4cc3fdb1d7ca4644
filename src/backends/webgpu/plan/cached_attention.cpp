// CachedAttention: a step that writes the new tokens, those that attend, and perhaps one that
// combines the parts of split-KV. Lengths are known only on the device, so a grid and its estimated
// work are those of full sequences, and each workgroup then finds its share of the live keys.
#include <algorithm>
#include <bit>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "backends/webgpu/plan/attention.hpp"
#include "backends/webgpu/plan/fusion.hpp"
#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "ir/indexer.hpp"

namespace tenslet::webgpu {
namespace {

using Input = ir::CachedAttention::Input;

constexpr std::string_view name = "attention_with_kv_cache";

/// A thread of shaders/attention_decode.wgsl has registers for a group of this many heads.
constexpr std::int64_t max_decode_heads = 8;
constexpr std::int64_t max_decode_parts = 64;
/// The lengths, the page table, the new values, two caches, two partial results and the fault.
constexpr std::int64_t other_append_bindings = 8;
/// A step of fewer keys would spend much of its time on the results of the one before.
constexpr std::int64_t min_step_keys = 1024;
constexpr std::int64_t max_useful_steps = 256;

bool has_starts(const Planning& planning) { return planning.inputs.size() > Input::starts; }

/// The most tokens that a sequence's pages hold.
std::int64_t capacity_of(const Space& space) { return space.count("entry") * space.count("slot"); }

/// What shaders/sequences.wgsl reads.
Space sequences_of(const Planning& planning) {
  Space space;
  space.read("lengths", planning.inputs[Input::lengths], {{"sequence"}});
  space.read("page_table", planning.inputs[Input::page_table], {{"sequence"}, {"entry"}});
  if (has_starts(planning)) space.read("starts", planning.inputs[Input::starts], {{"boundary"}});
  space.add_axis("single");
  for (Operand& operand : space.operands) operand.along = "single";
  return space;
}

/// Any page may be needed by any workgroup, so a cache cannot be cut.
Operand& add_cache(Space& space, std::string operand, const View& cache, const Target& target) {
  require_bindable(name, "each cache", cache.extent_bytes(), target);
  Operand& added = space.read(std::move(operand), cache, {{"page"}, {"head"}, {"slot"}, {"dim"}});
  added.along = "dim";
  return added;
}

/// Appends a step that is built on shaders/sequences.wgsl.
Step& add_sequence_step(std::string step_name, std::string_view shader, const Space& piece,
                        const Planning& planning) {
  Step& step = add_step(std::move(step_name), shader, piece, planning);
  step.define("has_starts", has_starts(planning));
  step.add_scalars(2);
  step.add_parameter("tokens", planning.inputs[Input::q].shape[0]);
  step.add_parameter("first_token", piece.axis("token").first);
  step.add_parameter("capacity", capacity_of(piece));
  const auto page_size = static_cast<std::uint64_t>(piece.count("slot"));
  step.add_parameter("page_bits", piece.count("entry") > 1 ? std::countr_zero(page_size) : 31);
  return step;
}

/// Gives a step what shaders/kv_cache_check.wgsl needs.
void add_checks(Step& step) {
  step.define("indexer", static_cast<std::int64_t>(ir::Indexer::kv_cache));
  step.add_fault();
}

void add_write(const Planning& planning) {
  Space space = sequences_of(planning);
  space.read("k", planning.inputs[Input::k], {{"token"}, {"head"}, {"dim"}}).along = "dim";
  space.read("v", planning.inputs[Input::v], {{"token"}, {"head"}, {"dim"}}).along = "dim";
  add_cache(space, "key_cache", planning.outputs[1], planning.target).is_written = true;
  add_cache(space, "value_cache", planning.outputs[2], planning.target).is_written = true;
  for_each_piece(name, space, {"token"}, planning, [&](const Space& piece) {
    Step& step = add_sequence_step("cached_attention", "kv_cache_write.wgsl", piece, planning);
    add_checks(step);
    const std::int64_t packets =
        piece.count("token") * piece.count("head") * packets_in(piece.count("dim"));
    const std::int64_t entries = piece.count("sequence") * piece.count("entry");
    step.set_grid(ceil_div(std::max(packets, entries), max_threads), max_threads);
  });
}

/// Query heads are a "head" of the caches and a "member" of its group.
Space attention_space(const Planning& planning) {
  const std::int64_t key_heads = planning.inputs[Input::k].shape[1];
  const std::int64_t group = planning.inputs[Input::q].shape[1] / key_heads;
  const Space::Runs runs{{"token"}, {"head"}, {"member"}, {"dim"}};
  Space space = sequences_of(planning);
  space.read("q", grouped(planning.inputs[Input::q], key_heads, group), runs).along = "dim";
  space.write("y", grouped(planning.outputs[0], key_heads, group), runs).along = "dim";
  add_cache(space, "k", planning.outputs[1], planning.target);
  add_cache(space, "v", planning.outputs[2], planning.target);
  return space;
}

/// Calls `visit` on each piece, with `parts` parts, and combines those if the problem `is_split`.
void add_parts(Space space, std::int64_t parts, bool is_split, const Planning& planning,
               const std::function<void(const Space&)>& visit) {
  space.add_axis("part", parts);
  const Space joined =
      is_split ? split_kv(space, {"token", "head", "member"}, "dim", planning) : Space();
  for_each_piece(name, space, {"token"}, planning, visit);
  if (is_split) add_combine(name, joined, false, planning);
}

/// Gives a step what shaders/key_ranges.wgsl and shaders/attention_result.wgsl need.
void define_keys(Step& step, const Space& piece, std::int64_t skipped, std::int64_t count,
                 bool is_split) {
  step.define("heads", piece.count("member"));
  step.define("is_split", is_split);
  step.define("has_statistics", 0);
  step.add_parameter("skipped_keys", skipped);
  step.add_parameter("step_keys", count);
}

/// Whether the step that attends can write the new token too, given so many operands for its
/// queries and keys. With several tokens, one workgroup might need what another writes.
bool can_append_token(const Planning& planning, std::int64_t operands) {
  const View& q = planning.inputs[Input::q];
  return q.shape[0] == 1 && !has_starts(planning) &&
         q.shape[1] <= max_decode_heads * planning.inputs[Input::k].shape[1] &&
         operands + other_append_bindings <= planning.target.storage_buffers;
}

/// For shaders/attention_new_token.wgsl.
Space appending_space(const Rotation* rotation, const Planning& planning) {
  Space space = attention_space(planning);
  const Space::Runs runs{{"token"}, {"head"}, {"dim"}};
  space.read("new_v", planning.inputs[Input::v], runs).along = "dim";
  if (rotation == nullptr) {
    space.read("new_k", planning.inputs[Input::k], runs).along = "dim";
    return space;
  }
  space.remove_operand("q");
  for (std::size_t at = 0; at < rotation->inputs.size(); ++at) {
    space.read(numbered("input", at), rotation->inputs[at], {{"rotated"}, {"pair"}}).along = "pair";
  }
  return space;
}

void add_decode(const Space& space, bool appends_token, const Rotation* rotation,
                const Planning& planning) {
  const Target& target = planning.target;
  const std::int64_t dim = space.count("dim");
  const std::int64_t heads = space.count("member");
  const std::int64_t threads = target.is_software ? 64 : max_threads;
  const std::int64_t tiles = ceil_div(capacity_of(space), threads / 4);
  const double tile_work = static_cast<double>(threads * ceil_div(dim, 16)) *
                           (2 * packet_access_work + 16 * static_cast<double>(heads));
  const std::int64_t groups = space.count("token") * space.count("head");
  const std::int64_t useful =
      std::min({std::int64_t{2} * target.compute_units / groups, tiles, max_decode_parts});
  const std::int64_t parts = std::max(useful, ceil_div(tiles, max_rounds_of(tile_work, target)));

  add_parts(space, parts, parts > 1, planning, [&](Space piece) {
    piece.operand("k").is_written = piece.operand("v").is_written = appends_token;
    Step& step = add_sequence_step("attention_decode", "attention_decode.wgsl", piece, planning);
    step.define("appends_token", appends_token);
    step.define("has_rotation", rotation != nullptr);
    if (appends_token) add_checks(step);
    if (rotation != nullptr) {
      step.define("first_half", rotation->first_half);
      add_expression(step, rotation->body);
    }
    define_keys(step, piece, 0, capacity_of(piece), parts > 1);
    step.define("dim", dim);
    step.define("value_lanes", power_of_two(std::max<std::int64_t>(packets_in(dim), 8), threads));
    step.set_main_loop_work(tile_work * static_cast<double>(ceil_div(tiles, parts)));
    step.set_grid(piece.count("token") * piece.count("head") * parts, threads,
                  4 * heads * round_up(dim, 16) + 16 * threads * packets_in(heads));
  });
}

/// Much work is cut along the keys, and not into ranges of workgroups. Each dispatch then fills the
/// device, and those past the live keys end at once.
void add_tiles(const Space& space, const Planning& planning) {
  const Target& target = planning.target;
  const std::int64_t dim = space.count("dim");
  const std::int64_t heads = space.count("member");
  const std::int64_t capacity = capacity_of(space);
  const AttentionTile tile =
      choose_forward_tile(heads * (has_starts(planning) ? space.count("token") : 1), dim, target);
  // As `first_tile_of` in shaders/sequences.wgsl counts them.
  const auto query_tiles = [&](const Space& piece) {
    return piece.count("token") * heads / tile.queries + piece.count("sequence") + 1;
  };
  const std::int64_t groups = query_tiles(space) * space.count("head");
  const std::int64_t parts = useful_key_parts(groups, capacity, target);

  // Half of a dispatch's work is left for what is not the main loop.
  const double tile_work = tile.work(2 * dim);
  const double affordable =
      target.max_dispatch_work() / 2 / (static_cast<double>(groups * parts) * tile_work);
  const std::int64_t all_tiles = ceil_div(capacity, parts * tile.keys());
  const std::int64_t wanted =
      std::max({static_cast<std::int64_t>(affordable), min_step_keys / (parts * tile.keys()),
                ceil_div(all_tiles, max_useful_steps)});
  const std::int64_t key_tiles =
      std::min({wanted, all_tiles, tile.max_key_tiles(dim, dim, target)});
  const std::int64_t step_keys = parts * key_tiles * tile.keys();
  const bool is_split = parts > 1 || step_keys < capacity;

  add_parts(space, parts, is_split, planning, [&](const Space& piece) {
    for (std::int64_t skipped = 0; skipped < capacity; skipped += step_keys) {
      Step& step = add_sequence_step(fmt::format("attention_{}x{}", tile.queries, tile.keys()),
                                     "attention_paged.wgsl", piece, planning);
      define_keys(step, piece, skipped, step_keys, is_split);
      tile.define_in(step);
      step.define("tile_queries", tile.queries);
      step.define("value_tiles", ceil_div(dim, tile.keys()));
      step.define("resumes", skipped > 0);
      step.add_parameter("query_tiles", query_tiles(piece));
      step.set_main_loop_work(tile_work * static_cast<double>(key_tiles));
      step.set_grid(query_tiles(piece) * piece.count("head") * parts, tile.threads(), tile.bytes());
    }
  });
}

}  // namespace

bool can_fuse(const Rotation& rotation, const Planning& attention) {
  // No packet lies in both halves of a head.
  return attention.inputs[Input::q].shape[2] % 8 == 0 &&
         can_append_token(attention, std::ssize(rotation.inputs));
}

void add_fused(const Rotation& rotation, const Planning& attention) {
  add_decode(appending_space(&rotation, attention), true, &rotation, attention);
}

void add_steps(const ir::CachedAttention& /*attention*/, const Planning& planning) {
  if (can_append_token(planning, 2)) {
    return add_decode(appending_space(nullptr, planning), true, nullptr, planning);
  }
  add_write(planning);
  const Space space = attention_space(planning);
  // A tile of a few queries would be mostly empty.
  const bool decodes = space.count("token") <= 2 * space.count("sequence") &&
                       space.count("member") <= max_decode_heads;
  decodes ? add_decode(space, false, nullptr, planning) : add_tiles(space, planning);
}

}  // namespace tenslet::webgpu
