// Picks attention's family of kernels, and plans those with a block to each tile of queries:
// kernels/attention_mma.cuh and attention_simt.cuh.
#include "backends/cuda/plan/attention.hpp"

#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

/// Kernels count positions and tiles in 32 bits, with room to step past the end.
constexpr std::int64_t max_count = std::int64_t{1} << 29;

int padded_dim(std::int64_t dim) { return static_cast<int>(round_up(dim, dim <= 128 ? 32 : 64)); }

bool has_one_row(const View& mask) { return mask.strides[2] == 0 || mask.shape[2] == 1; }

void add_heads(Parameters& parameters, const View& view) {
  parameters.add_address(view.place);
  for (const std::int64_t stride : view.strides) parameters.add(stride);
}

struct Tile {
  int queries;
  int keys;
  int warp_queries;
  /// Its rate on a large problem on an H200, as a share of the best tile's.
  double efficiency;
};

struct Family {
  std::string_view name;
  std::string_view kernel;
  std::vector<Tile> tiles;
  /// The most sums and scores that a thread can hold.
  int registers;
  int (*shared_bytes)(const Attention& attention, const Tile& tile);
};

Family mma_family() {
  return {"attention_mma",
          "AttentionMma",
          {{128, 64, 32, 1}, {128, 32, 32, 0.79}, {64, 64, 16, 0.75}, {64, 32, 16, 0.62}},
          192,
          [](const Attention& attention, const Tile& tile) {
            return 2 * ((tile.queries + tile.keys) * attention.dim() +
                        tile.keys * attention.value_dim());
          }};
}

Family simt_family() {
  return {"attention_simt",
          "AttentionSimt",
          {{128, 64, 32, 1}, {64, 64, 16, 0.7}, {64, 32, 16, 0.6}, {32, 16, 16, 0.3}},
          144,
          [](const Attention& attention, const Tile& tile) {
            const int pitch = std::max(attention.dim(), attention.value_dim()) + 4;
            return 4 * (tile.queries + tile.keys) * pitch;
          }};
}

void add_blocks(const Family& family, const Attention& attention, const Planning& planning) {
  const Target& target = planning.target;
  std::vector<Tile> candidates = family.tiles;
  std::erase_if(candidates, [&](const Tile& tile) {
    // A mask's loads need registers too.
    const int scores = attention.mask && !attention.masks_padding() ? tile.keys * 3 / 2 : tile.keys;
    return family.shared_bytes(attention, tile) > target.shared_bytes ||
           tile.warp_queries * (scores + attention.value_dim()) / warp_threads > family.registers;
  });
  const auto blocks = [&](const Tile& tile) {
    return attention.sequences() * ceil_div(attention.queries(), tile.queries);
  };
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    const bool alone = family.shared_bytes(attention, candidate) > shared_budget(target, 2);
    const std::int64_t work = ceil_div(blocks(candidate), target.multiprocessors) *
                              candidate.queries * round_up(attention.keys(), candidate.keys);
    return static_cast<double>(work) / candidate.efficiency * (alone ? 1.3 : 1);
  });

  const std::array operands{attention.q, attention.k, attention.v, attention.out};
  const bool dense = std::ranges::all_of(operands, [](const View& view) {
    return view.shape[-1] % 4 == 0 &&
           rows_align_to(view, 4 * static_cast<int>(size_of(view.dtype)));
  });
  const int shared_bytes = family.shared_bytes(attention, tile);
  ConfigPrinter config = attention_config(attention, tile.queries, tile.keys);
  config.number("warp_queries", tile.warp_queries)
      .flag("dense", dense)
      .number("shared_bytes", shared_bytes);
  Step step{.name = fmt::format("{}_{}x{}", family.name, tile.queries, tile.keys),
            .header = fmt::format("{}.cuh", family.name),
            .definitions = config.instantiate(family.kernel),
            .grid = {blocks(tile), 1, 1},
            .threads = tile.queries / tile.warp_queries * warp_threads,
            .resident_blocks = 2,
            .shared_bytes = shared_bytes};
  for (const View& view : operands) add_heads(step.parameters, view);
  add_problem(step.parameters, attention, tile.queries);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace

int Attention::dim() const { return padded_dim(q.shape[3]); }
int Attention::value_dim() const { return padded_dim(v.shape[3]); }

bool Attention::masks_padding() const { return mask && mask->dtype == bool_ && has_one_row(*mask); }

std::int64_t Attention::key_tiles(std::int64_t query_tile, int tile_queries, int tile_keys) const {
  const std::int64_t query_end = std::min((query_tile + 1) * tile_queries, queries());
  const std::int64_t limit = primitive.causal ? query_end + primitive.diagonal : keys();
  return ceil_div(std::clamp<std::int64_t>(limit, 1, keys()), tile_keys);
}

ConfigPrinter attention_config(const Attention& attention, int tile_queries, int tile_keys) {
  const std::optional<View>& mask = attention.mask;
  ConfigPrinter config;
  config.type("Element", type_name(attention.q.dtype))
      .number("dim", attention.dim())
      .number("value_dim", attention.value_dim())
      .number("tile_queries", tile_queries)
      .number("tile_keys", tile_keys)
      .flag("causal", attention.primitive.causal)
      .type("Mask", mask ? type_name(mask->dtype) : "void")
      .flag("mask_has_one_row", mask && has_one_row(*mask))
      .flag("mask_is_dense", mask && mask->strides[3] == 1);
  return config;
}

void add_problem(Parameters& parameters, const Attention& attention, int tile_queries) {
  if (attention.mask) {
    add_heads(parameters, *attention.mask);
  } else {
    parameters.add(std::array<std::int64_t, 5>{});
  }
  const Shape& q = attention.q.shape;
  for (const std::int64_t value :
       {q[1], q[1] / attention.k.shape[1], attention.queries(), attention.keys(), q[3],
        attention.v.shape[3], attention.primitive.diagonal, ceil_div(q[2], tile_queries)}) {
    parameters.add(static_cast<std::int32_t>(value));
  }
  parameters.add_scalar(0);
  parameters.align(alignof(std::int64_t));
}

void add_steps(const ir::Attention& primitive, const Planning& planning) {
  const std::span<const View> inputs = planning.inputs;
  const View& out = planning.outputs[0];
  Attention attention{primitive, inputs[0], inputs[1], inputs[2], out};
  if (inputs.size() > 3) attention.mask = inputs[3];
  require<UnsupportedError>(
      std::max({attention.queries(), attention.keys(),
                attention.sequences() * ceil_div(attention.queries(), 32)}) <= max_count,
      "attention: CUDA takes at most {} positions, and as many tiles of 32 queries in all, but q "
      "is "
      "{} and k is {}",
      max_count, attention.q.shape, attention.k.shape);

  const KernelPath path = usable_path(primitive.path, planning.target);
  if (path == KernelPath::simt || out.dtype == float32) {
    add_blocks(simt_family(), attention, planning);
    return;
  }

  attention.q = with_aligned_rows(attention.q, planning);
  attention.k = with_aligned_rows(attention.k, planning);
  attention.v = with_aligned_rows(attention.v, planning);
  if (!has_aligned_rows(out)) attention.out = aligned_scratch(out, planning);
  if (path == KernelPath::sm90) {
    add_attention_sm90(attention, planning);
  } else {
    add_blocks(mma_family(), attention, planning);
  }
  if (!has_aligned_rows(out)) add_copy(attention.out, out, planning);
}

}  // namespace tenslet::cuda
