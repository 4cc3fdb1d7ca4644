// Plans kernels/gemm_sm90.cuh.
#include <bit>

#include "backends/cuda/plan/gemm.hpp"
#include "backends/cuda/plan/gemm_sm90_tiles.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

constexpr int min_stages = 3;
constexpr int max_stages = 16;

/// Which of the epilogue's operands go through shared memory, and what is left for the ring.
struct Layout {
  /// Bits over `Gemm::operands`.
  unsigned staged = 0;
  int staged_inputs = 0;
  int piece_n = 0;
  int slots = 0;
  int stages = 0;
  int shared_bytes = 0;
};

bool can_be_staged(const View& view) {
  return size_of(view.dtype) == 2 && view.shape[-1] >= 8 && view.strides[-2] != 0 &&
         has_aligned_rows(view);
}

Layout layout_of(const Gemm& gemm, const Sm90Tile& tile, const Target& target) {
  Layout layout{.piece_n = panel_bytes(std::int64_t{2} * tile.n) / 2};
  const int pieces = tile.slabs() * tile.n / layout.piece_n;
  const int warps = 4 * tile.consumers;

  // From a narrow tile, stores straight from the registers are done sooner.
  if (tile.splits == 1 && tile.n > 32) {
    for (std::size_t at = gemm.input_count; at < gemm.operands.size(); ++at) {
      const View& output = gemm.operands[at];
      const bool in_whole_vectors = is_fp8(output.dtype) && layout.piece_n >= 32 &&
                                    gemm.n() % 16 == 0 && has_aligned_rows(output);
      if (can_be_staged(output) || in_whole_vectors) layout.staged |= 1U << at;
    }
  }
  const int stage_bytes = (tile.m + tile.n) * sm90_step_bytes + 2 * barrier_bytes;
  const int slot_bytes = warps * 16 * layout.piece_n * 2;
  const int inbox_bytes = warps / tile.splits * (tile.splits - 1) * 16 * tile.n * 4;
  const int fixed_bytes = inbox_bytes + warps * barrier_bytes;
  const int room = shared_budget(target, tile.resident) - fixed_bytes;
  if (layout.staged != 0 && std::popcount(layout.staged) <= 2) {
    for (std::size_t at = 0; at < gemm.input_count; ++at) {
      // Past the first, an input is staged only if that leaves a ring.
      const int left = room - (layout.staged_inputs + 1) * pieces * slot_bytes;
      if (layout.staged_inputs > 0 && left < min_stages * stage_bytes) break;
      if (!can_be_staged(gemm.operands[at])) continue;
      layout.staged |= 1U << at;
      ++layout.staged_inputs;
    }
  }

  const int most_slots = std::max(layout.staged_inputs, 1) * pieces;
  const int least_slots = layout.staged_inputs > 0 ? most_slots
                          : layout.staged != 0     ? std::min(2, pieces)
                                                   : 0;
  layout.stages = std::min(max_stages, (room - least_slots * slot_bytes) / stage_bytes);
  if (layout.staged != 0) {
    layout.slots = std::min(most_slots, (room - layout.stages * stage_bytes) / slot_bytes);
  }
  layout.shared_bytes = layout.stages * stage_bytes + layout.slots * slot_bytes + fixed_bytes;
  return layout;
}

/// Panels narrower than 128 bytes are slow to fetch when many blocks want the same ones: a weight's
/// gradient of 3072 x 768 takes 65 us, and 54 us transposed. After a long k, it matters little that
/// the result is then stored down its columns.
bool is_better_flipped(const Gemm& gemm, const Sm90Tile& tile) {
  return !gemm.patches && !is_k_major(gemm.b) && tile.n % 64 != 0 && gemm.m() >= 2 * gemm.n() &&
         gemm.steps(sm90_step_depth(gemm)) >= 64;
}

/// Whether b is a large matrix that is read once, as the weights of a decoding step are. When they
/// and the KV cache are evicted first, a step of 64 sequences of an 8B Llama is 6% faster on an
/// H200.
bool streams_b(const Gemm& gemm, const Sm90Tile& tile, const Target& target) {
  return !gemm.patches && !tile.pair && gemm.batches() == 1 && gemm.m() <= tile.m &&
         gemm.b.extent_bytes() >= target.l2_bytes / 8;
}

std::string name_of(const Gemm& gemm, const Sm90Tile& tile) {
  return fmt::format("{}_sm90_{}x{}{}{}{}{}", gemm_kind(gemm), tile.m, tile.n,
                     tile.pingpong        ? "_pingpong"
                     : tile.consumers > 1 ? "_cooperative"
                                          : "",
                     tile.pair ? "_multicast" : "",
                     tile.splits > 1 ? fmt::format("_splitk{}", tile.splits) : "",
                     tile.resident > 1 ? "_occupancy2" : "");
}

void add_unused_map(Parameters& parameters) {
  parameters.add(std::array<std::byte, tensor_map_bytes>{});
}

/// Adds the `OperandMaps` of an operand with that `extent` of m or n, whose boxes have `rows` of
/// it.
template <class MapOf>
void add_k_major_maps(Parameters& parameters, std::int64_t extent, int rows, const MapOf& map_of) {
  parameters.add_tensor_map(map_of(rows));
  if (extent % rows == 0) return add_unused_map(parameters);
  parameters.add_tensor_map(map_of(static_cast<int>(extent % rows)));
}

/// The same for a matrix in tiles of `size` by `depth`, of which each of `shares` blocks fetches
/// one.
void add_matrix_maps(Parameters& parameters, const View& operand, bool k_major, int size, int depth,
                     int shares) {
  if (k_major) {
    return add_k_major_maps(parameters, operand.shape[-2], size / shares,
                            [&](int rows) { return tensor_map(operand, rows, depth); });
  }
  parameters.add_tensor_map(tensor_map(transposed(operand), depth / shares, size));
  add_unused_map(parameters);
}

void add_maps(Parameters& parameters, const Gemm& gemm, const Sm90Tile& tile) {
  const int depth = sm90_step_depth(gemm);
  const std::optional<Patches>& patches = gemm.patches;
  if (patches && patches->weights) {
    View weights = *patches->weights;
    weights.shape.erase(0);
    weights.strides.erase(0);
    add_k_major_maps(parameters, gemm.m(), tile.m, [&](int rows) { return patches->map(rows); });
    add_matrix_maps(parameters, weights, is_k_major(gemm.b), tile.n, depth, 1);
    return;
  }
  add_matrix_maps(parameters, gemm.a, is_k_major(gemm.a), tile.m, depth, 1);
  if (patches) {
    parameters.add_tensor_map(patches->map(depth));
    add_unused_map(parameters);
  } else {
    add_matrix_maps(parameters, gemm.b, is_k_major(gemm.b), tile.n, depth, tile.pair ? 2 : 1);
  }
}

}  // namespace

void add_gemm_sm90(const Gemm& gemm, const Planning& planning) {
  const Target& target = planning.target;
  std::vector<Sm90Tile> candidates = sm90_tiles(gemm, target);
  std::erase_if(candidates, [&](const Sm90Tile& tile) {
    return layout_of(gemm, tile, target).stages < min_stages;
  });
  const Sm90Tile tile = choose(candidates, planning, [&](const Sm90Tile& candidate) {
    return estimated_time(gemm, candidate, layout_of(gemm, candidate, target).stages, target);
  });
  if (is_better_flipped(gemm, tile)) return add_gemm_sm90(flipped(gemm), planning);
  const Layout layout = layout_of(gemm, tile, target);

  const WarpRoles roles{tile.consumers, tile.resident};
  const int multicast = tile.pair ? 2 : 1;
  const int cluster = multicast * tile.splits;
  const std::int64_t tiles = gemm.tiles(multicast * tile.m, tile.n);
  const std::int64_t clusters = std::min(tiles, tile.concurrent_clusters(target));

  ConfigPrinter config =
      gemm_config(gemm, {tile.m, tile.n, sm90_step_depth(gemm)}, 2, layout.staged);
  config
      .wgmma("Wgmma", {.dtype = gemm.a.dtype,
                       .b_dtype = gemm.b.dtype,
                       .n = tile.n,
                       .a_k_major = is_k_major(gemm.a),
                       .b_k_major = is_k_major(gemm.b)})
      .number("consumers", tile.consumers)
      .roles(roles)
      .flag("pingpong", tile.pingpong)
      .flag("pair", tile.pair)
      .flag("streams_b", streams_b(gemm, tile, target))
      .number("splits", tile.splits)
      .number("second_steps", gemm.second_steps(sm90_step_depth(gemm)))
      .number("stages", layout.stages)
      .number("piece_n", layout.piece_n)
      .number("slots", layout.slots)
      .number("staged_count", std::popcount(layout.staged))
      .flag("has_tail", layout.staged != 0 && gemm.n() % 8 != 0)
      .number("staged_inputs", layout.staged_inputs)
      .number("shared_bytes", layout.shared_bytes);
  Step step{.name = name_of(gemm, tile),
            .header = "gemm_sm90.cuh",
            .definitions = config.instantiate("GemmSm90"),
            .grid = {clusters * cluster, 1, 1},
            .threads = roles.threads(),
            .resident_blocks = tile.resident,
            .cluster = cluster,
            .shared_bytes = layout.shared_bytes};

  Parameters& parameters = step.parameters;
  add_maps(parameters, gemm, tile);
  if (gemm.second) {
    add_maps(parameters, {.a = gemm.second->front(), .b = gemm.second->back()}, tile);
  }
  for (std::size_t at = gemm.input_count; at < gemm.operands.size(); ++at) {
    if ((layout.staged >> at & 1) == 0) continue;
    View whole_vectors = gemm.operands[at];
    whole_vectors.shape[-1] -= gemm.n() % 8;
    parameters.add_tensor_map(tensor_map(whole_vectors, 16, layout.piece_n));
  }
  for (std::size_t at = 0; at < gemm.input_count; ++at) {
    if ((layout.staged >> at & 1) == 0) continue;
    parameters.add_tensor_map(tensor_map(gemm.operands[at], 16, layout.piece_n));
  }
  if (layout.staged == 0) add_unused_map(parameters);
  parameters.add_ready_flag(gemm.b.place);
  add_problem(parameters, gemm, {multicast * tile.m, tile.n, sm90_step_depth(gemm)}, clusters,
              target);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
