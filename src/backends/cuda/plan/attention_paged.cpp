// Plans attention to a paged KV cache. Sequences with one new token go to the kernel for decoding,
// and the others, after kernels/kv_cache_write.cuh, to a tiled kernel. Which are which is known
// only on the device, so packed sequences launch both.
#include <bit>

#include "backends/cuda/plan/attention.hpp"
#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

using Input = ir::CachedAttention::Input;

/// No tile of queries is smaller.
constexpr std::int64_t least_tile_rows = 32;
/// A `QueryTile`.
constexpr std::int64_t listed_tile_bytes = 20;
/// Tiles are chosen for one sequence of this many keys, or of all the new tokens if they are more.
constexpr std::int64_t usual_keys = 1024;

/// [tokens, heads, dim] as [1, heads, tokens, dim].
View as_heads(View view) {
  view.shape = {1, view.shape[1], view.shape[0], view.shape[2]};
  view.strides = {0, view.strides[1], view.strides[0], view.strides[2]};
  return view;
}

void add_integers(Parameters& parameters, const View& view) {
  parameters.add_address(view.place);
  parameters.add(view.strides[-1]);
}

}  // namespace

std::int64_t Paging::most_tiles(std::int64_t tile_rows) const {
  return tokens() / tile_rows + std::min(batch(), tokens());
}

void add_pages(Parameters& parameters, const Paging& paging, const Shape& cache,
               int window_scalar) {
  add_integers(parameters, paging.lengths);
  if (paging.starts) {
    add_integers(parameters, *paging.starts);
  } else {
    parameters.add(std::array<std::int64_t, 2>{});
  }
  add_integers(parameters, paging.table);
  parameters.add(paging.table.strides[0]);
  parameters.add_address({.kind = Place::Kind::fault});
  const auto page_bits = std::bit_width(static_cast<std::uint64_t>(cache[2] - 1));
  for (const std::int64_t value :
       {paging.batch(), paging.tokens(), cache[0], paging.table.shape[1] * cache[2],
        static_cast<std::int64_t>(page_bits)}) {
    parameters.add(static_cast<std::int32_t>(value));
  }
  parameters.add_scalar(window_scalar);
}

void add_kv_cache(Parameters& parameters, const AttentionPass& pass) {
  const Paging& paging = pass.paging.value();
  add_pages(parameters, paging, pass.operands[1].shape, 1);
  if (paging.list) {
    parameters.add_address(paging.list->first);
    parameters.add_address(paging.list->second);
  } else {
    parameters.add(std::array<std::int64_t, 2>{});
  }
}

void add_new_tokens(Parameters& parameters, const AttentionPass& pass) {
  if (!pass.paging) return parameters.add(std::array<std::int64_t, 10>{});
  add_heads(parameters, pass.paging->k);
  add_heads(parameters, pass.paging->v);
}

int write_width(const AttentionPass& pass) {
  const Paging& paging = pass.paging.value();
  const auto is_wide = [](const View& view) { return has_aligned_runs(view, 8); };
  const std::array views{paging.k, paging.v, pass.operands[1], pass.operands[2]};
  return std::ranges::all_of(views, is_wide) ? 8 : 1;
}

void add_cache_write(const AttentionPass& pass, int tile_rows, const Planning& planning) {
  constexpr int threads = 128;
  const Paging& paging = pass.paging.value();
  ConfigPrinter config;
  config.type("Element", type_name(pass.dtype()))
      .type("Stored", type_name(pass.operands[1].dtype))
      .number("width", write_width(pass))
      .number("threads", threads);
  Step step{.name = "kv_cache_write",
            .header = "kv_cache_write.cuh",
            .definitions = config.instantiate("KvCacheWrite"),
            .grid = {paging.tokens() + 1, 1, 1},
            .threads = threads};
  add_new_tokens(step.parameters, pass);
  for (const View& view : std::span(pass.operands).last(3)) add_heads(step.parameters, view);
  add_problem(step.parameters, pass, 0);
  step.parameters.add(std::int32_t{paging.least_tokens});
  step.parameters.add(std::int32_t{tile_rows});
  step.parameters.add(static_cast<std::uint32_t>(paging.most_tiles(tile_rows)));
  planning.plan.steps.push_back(std::move(step));
}

void add_steps(const ir::CachedAttention& primitive, const Planning& planning) {
  const std::span<const View> inputs = planning.inputs;
  const std::span<const View> caches = planning.outputs.last(2);
  const View out = as_heads(planning.outputs[0]);
  Paging paging{.k = as_heads(inputs[Input::k]),
                .v = as_heads(inputs[Input::v]),
                .lengths = inputs[Input::lengths],
                .table = inputs[Input::page_table]};
  if (inputs.size() > Input::starts) paging.starts = inputs[Input::starts];
  const std::int64_t heads = out.shape[1];
  const std::int64_t key_heads = caches[0].shape[1];
  const std::int64_t dim = out.shape[3];
  const std::int64_t capacity = paging.table.shape[1] * caches[0].shape[2];
  require<UnsupportedError>(
      std::max(paging.most_tiles(least_tile_rows), paging.batch()) * heads < std::int64_t{1} << 30,
      "attention_with_kv_cache: {} tokens of {} sequences, with {} heads, are too many for CUDA",
      paging.tokens(), paging.batch(), heads);

  // A copy of a cache would cost its capacity, so one with unaligned rows takes the `simt` path.
  const bool suits_tensor_cores = out.dtype != float32 && dim % 8 == 0 && has_aligned_rows(out) &&
                                  std::ranges::all_of(caches, has_aligned_rows);
  KernelPath path =
      suits_tensor_cores ? usable_path(primitive.path, planning.target) : KernelPath::simt;
  // TMA cannot widen FP8.
  if (caches[0].dtype != out.dtype) path = std::max(path, KernelPath::mma);
  View q = as_heads(inputs[Input::q]);
  if (path != KernelPath::simt) q = with_aligned_rows(q, planning);
  q.strides[0] = 0;

  const AttentionPass decode{.primitive = {.causal = true},
                             .q = {paging.batch(), heads, 1, dim},
                             .k = {paging.batch(), key_heads, capacity, dim},
                             .v_dim = dim,
                             .paging = paging,
                             .operands = {q, caches[0], caches[1], out}};
  // A lone packed sequence is a prompt, and is spared the launches.
  const bool decodes = is_decode(decode) && (!paging.starts || paging.batch() > 1);
  if (paging.starts || !decodes) {
    paging.least_tokens = decodes ? 2 : 1;
    paging.list = {planning.plan.reserve(sizeof(std::uint32_t)),
                   planning.plan.reserve(paging.most_tiles(least_tile_rows) * listed_tile_bytes)};
    const std::int64_t keys = std::max(paging.tokens(), std::min(capacity, usual_keys));
    const AttentionPass prefill{.primitive = {.causal = true, .diagonal = keys - paging.tokens()},
                                .q = q.shape,
                                .k = {1, key_heads, keys, dim},
                                .v_dim = dim,
                                .paging = paging,
                                .operands = decode.operands};
    add_attention_tiles(prefill, path, planning);
  }
  if (decodes) add_attention_decode(decode, path, planning);
}

}  // namespace tenslet::cuda
