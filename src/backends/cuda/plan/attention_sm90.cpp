// Plans kernels/attention_sm90.cuh.
#include "backends/cuda/plan/attention.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

struct Tile {
  int queries;
  int keys;
  /// Blocks to a multiprocessor.
  int resident;
  /// What a score costs on an H200, in picoseconds of a multiprocessor, with a head size of 64.
  double score_time;

  int consumers() const { return queries / 64; }
  /// Whether a whole warpgroup produces, and gives its registers to the consumers.
  bool rebalances() const { return consumers() > 1; }
  int consumer_registers() const {
    if (consumers() == 1) return resident == 2 ? 168 : 128;
    return consumers() == 2 ? 232 : 160;
  }
};

constexpr std::array<Tile, 6> all_tiles{{
    {192, 128, 1, 68},
    {128, 128, 1, 81},
    {128, 96, 1, 85},
    {128, 64, 1, 96},
    {64, 128, 2, 77},
    {64, 64, 3, 82},
}};

/// How shared memory is divided.
struct Layout {
  int query_stages = 1;
  int stages = 2;
  int slots = 1;
};

int piece_columns(const Attention& attention) {
  return panel_bytes(std::int64_t{2} * attention.value_dim()) / 2;
}

int shared_bytes(const Attention& attention, const Tile& tile, const Layout& layout) {
  const int query_stage = 2 * tile.queries * attention.dim() + 2 * barrier_bytes;
  const int stage = 2 * tile.keys * (attention.dim() + attention.value_dim()) + 4 * barrier_bytes;
  return layout.query_stages * query_stage + layout.stages * stage +
         layout.slots * 2 * tile.queries * piece_columns(attention);
}

/// Spends what memory the least layout leaves, on what gains most first.
Layout layout_of(const Attention& attention, const Tile& tile, const Target& target) {
  Layout layout;
  const auto grow = [&](int Layout::*member, int most) {
    while (layout.*member < most) {
      Layout larger = layout;
      ++(larger.*member);
      if (shared_bytes(attention, tile, larger) > shared_budget(target, tile.resident)) return;
      layout = larger;
    }
  };
  grow(&Layout::query_stages, 2);
  grow(&Layout::slots, std::min(2, attention.value_dim() / piece_columns(attention)));
  grow(&Layout::stages, 4);
  return layout;
}

bool fits(const Attention& attention, const Tile& tile, const Target& target) {
  // Scores, weights and sums, and then addresses, the softmax's state and a mask's loads.
  const int registers = tile.keys * 3 / 4 + attention.value_dim() / 2 + 32 +
                        (attention.mask && !attention.masks_padding() ? 16 : 0);
  return registers <= tile.consumer_registers() &&
         shared_bytes(attention, tile, {}) <= shared_budget(target, tile.resident);
}

struct Schedule {
  std::int64_t units_per_head;
  std::int64_t units;
  std::int64_t blocks;
};

Schedule schedule_of(const Attention& attention, const Tile& tile, const Target& target) {
  const std::int64_t tiles = ceil_div(attention.queries(), tile.queries);
  const std::int64_t places = std::int64_t{target.multiprocessors} * tile.resident;
  const bool pairs = attention.primitive.causal && attention.sequences() * tiles > places;
  const std::int64_t units_per_head = pairs ? ceil_div(tiles, 2) : tiles;
  const std::int64_t units = attention.sequences() * units_per_head;
  return {units_per_head, units, std::min(units, places)};
}

/// Good for comparing tiles. Starting and storing a tile of queries costs as much as 48 keys.
double estimated_time(const Attention& attention, const Tile& tile, const Target& target) {
  const Schedule schedule = schedule_of(attention, tile, target);
  const std::int64_t tiles = ceil_div(attention.queries(), tile.queries);
  const auto visit = [&](std::int64_t query_tile) {
    const std::int64_t steps = attention.key_tiles(query_tile, tile.queries, tile.keys);
    return static_cast<double>(steps * tile.keys + 48);
  };
  const double unit = visit(tiles - 1) + (schedule.units_per_head < tiles ? visit(0) : 0);
  const auto rounds = static_cast<double>(ceil_div(schedule.units, target.multiprocessors));
  return rounds * unit * tile.queries * tile.score_time;
}

}  // namespace

void add_attention_sm90(const Attention& attention, const Planning& planning) {
  const Target& target = planning.target;
  std::vector<Tile> candidates(std::begin(all_tiles), std::end(all_tiles));
  std::erase_if(candidates, [&](const Tile& tile) { return !fits(attention, tile, target); });
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    return estimated_time(attention, candidate, target);
  });
  const Layout layout = layout_of(attention, tile, target);
  const Schedule schedule = schedule_of(attention, tile, target);
  const DType dtype = attention.q.dtype;

  ConfigPrinter config = attention_config(attention, tile.queries, tile.keys);
  config.declare(print_wgmma("ScoreMultiplier", {.dtype = dtype, .n = tile.keys}))
      .declare(print_wgmma(
          "ValueMultiplier",
          {.dtype = dtype, .n = attention.value_dim(), .a_in_registers = true, .b_k_major = false}))
      .type("Scores", "ScoreMultiplier")
      .type("Values", "ValueMultiplier")

      .number("consumer_registers", tile.rebalances() ? tile.consumer_registers() : 0)
      .number("producer_registers", tile.consumers() == 2 ? 40 : 32)
      .number("query_stages", layout.query_stages)
      .number("stages", layout.stages)
      .number("slots", layout.slots)
      .number("shared_bytes", shared_bytes(attention, tile, layout));
  Step step{.name = fmt::format("attention_sm90_{}x{}", tile.queries, tile.keys),
            .header = "attention_sm90.cuh",
            .definitions = config.instantiate("AttentionSm90"),
            .grid = {schedule.blocks, 1, 1},
            .threads = tile.consumers() * warpgroup_threads +
                       (tile.rebalances() ? warpgroup_threads : warp_threads),
            .resident_blocks = tile.resident,
            .shared_bytes = shared_bytes(attention, tile, layout)};

  Parameters& parameters = step.parameters;
  const std::array maps{tensor_map(attention.q, tile.queries, attention.dim()),
                        tensor_map(attention.k, tile.keys, attention.dim()),
                        tensor_map(attention.v, tile.keys, attention.value_dim())};
  for (const TensorMap& map : maps) {
    parameters.add_tensor_map(map);
  }
  parameters.add_tensor_map(tensor_map(attention.out, 16, attention.value_dim()));
  add_problem(parameters, attention, tile.queries);
  for (const TensorMap& map : maps) {
    parameters.add(static_cast<std::int32_t>(map.sizes[2] - 1));
    parameters.add(static_cast<std::int32_t>(map.sizes[3] - 1));
  }
  parameters.add(static_cast<std::uint32_t>(schedule.units_per_head));
  parameters.add(static_cast<std::uint32_t>(schedule.units));
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
