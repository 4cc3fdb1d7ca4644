// One pass over attention's scores, forward or for the gradients, and the parts of a step that its
// kernels share. kernels/attention_problem.cuh explains rows and columns.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/plan/tiles.hpp"

namespace tenslet::cuda {

/// Every tile of queries, either way up, divides this.
inline constexpr int query_padding = 384;

/// What a pass over a paged KV cache has beside its operands, which are q, the caches and the
/// result.
struct Paging {
  /// Of the new tokens, as [1, key_heads, tokens, dim].
  View k;
  View v;
  View lengths;
  View table;
  std::optional<View> starts{};
  /// For a tiled kernel: the two parts of its `QueryTiles`, and the shortest sequence that it
  /// takes.
  std::optional<std::pair<Place, Place>> list{};
  int least_tokens = 1;

  std::int64_t batch() const { return lengths.shape[0]; }
  std::int64_t tokens() const { return k.shape[2]; }
  /// Of one head, however the tokens fall into sequences.
  std::int64_t most_tiles(std::int64_t tile_rows) const;
};

struct AttentionPass {
  ir::Attention primitive;
  /// [batch, heads, queries, dim], [batch, key_heads, keys, dim] and the values' dim.
  Shape q;
  Shape k;
  std::int64_t v_dim;
  std::optional<View> mask;
  std::optional<View> statistics;
  std::optional<View> generator;
  /// With it, `q` and `k` only guide the choice of a kernel, beyond their heads and dims.
  std::optional<Paging> paging;

  /// The kernel's tensors of heads, in the order of its parameters.
  std::vector<View> operands;
  /// The table of `QueryTerms`, which only a pass for gradients has.
  std::optional<View> terms;
  bool keys_as_rows = false;
  bool wants_rows = false;
  bool wants_values = true;

  DType dtype() const { return operands.front().dtype; }
  /// The rows' heads of all the batches.
  std::int64_t sequences() const { return q[0] * (keys_as_rows ? k : q)[1]; }
  std::int64_t rows() const { return (keys_as_rows ? k : q)[2]; }
  std::int64_t columns() const { return (keys_as_rows ? q : k)[2]; }
  /// The head sizes that a kernel is built for, which may be larger than the operands'.
  int dim() const;
  int value_dim() const;
  /// How many sums each row has.
  int sums() const { return (wants_rows ? dim() : 0) + (wants_values ? value_dim() : 0); }
  /// Whether the mask is loaded element by element, which takes registers.
  bool has_costly_mask() const;
  /// Whether such a mask's elements load two to a register, ahead of the scores.
  bool has_paired_mask() const;
  /// How many of a tile's columns lie in one page.
  int page_rows(int tile_columns) const;
  /// How many steps the tile of rows of that rank takes.
  std::int64_t steps(std::int64_t rank, int tile_rows, int tile_columns) const;
};

/// Starts a kernel's configuration with its element type, head sizes, tile, masks and results.
ConfigPrinter attention_config(const AttentionPass& pass, int tile_rows, int tile_columns);

/// "attention_sm90_128x128", or "attention_dq_mma_64x64".
std::string attention_name(const AttentionPass& pass, std::string_view path, int tile_rows,
                           int tile_columns);

void add_heads(Parameters& parameters, const View& view);

/// Adds the `TermTable`, if there is one, and the `AttentionProblem` or `PagedProblem`.
void add_problem(Parameters& parameters, const AttentionPass& pass, std::int64_t row_tiles);

/// Whether rows are whole runs of `width` elements, each aligned to its size or to 16 bytes.
bool has_aligned_runs(const View& view, int width);

/// Adds a `KvCache` of kernels/kv_cache.cuh, for caches of that shape.
void add_pages(Parameters& parameters, const Paging& paging, const Shape& cache, int window_scalar);

/// Adds what a `PagedProblem` has beyond an `AttentionProblem`.
void add_kv_cache(Parameters& parameters, const AttentionPass& pass);
/// Adds the `NewTokens`, which are null without a KV cache.
void add_new_tokens(Parameters& parameters, const AttentionPass& pass);
/// How many of their elements move together.
int write_width(const AttentionPass& pass);
/// The step that comes before a tiled kernel's pass over a KV cache.
void add_cache_write(const AttentionPass& pass, int tile_rows, const Planning& planning);

/// Whether a forward pass suits the kernel for one query, which all paths share.
bool is_decode(const AttentionPass& pass);
void add_attention_decode(const AttentionPass& pass, KernelPath path, const Planning& planning);

/// The tiled kernel of that path, which on tensor cores needs operands with aligned rows.
void add_attention_tiles(const AttentionPass& pass, KernelPath path, const Planning& planning);
void add_attention_sm90(const AttentionPass& pass, const Planning& planning);
void add_attention_blocks(const AttentionPass& pass, KernelPath path, const Planning& planning);

}  // namespace tenslet::cuda
