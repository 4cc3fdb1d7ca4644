// One pass over attention's scores, forward or for the gradients, and the parts of a step that its
// kernels share. kernels/attention_problem.cuh explains rows and columns.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/plan/tiles.hpp"

namespace tenslet::cuda {

/// Every tile of queries, either way up, divides this.
inline constexpr int query_padding = 384;

struct AttentionPass {
  ir::Attention primitive;
  /// [batch, heads, queries, dim], [batch, key_heads, keys, dim] and the values' dim.
  Shape q;
  Shape k;
  std::int64_t v_dim;
  std::optional<View> mask;
  std::optional<View> statistics;
  std::optional<View> generator;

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
  /// How many steps the tile of rows of that rank takes.
  std::int64_t steps(std::int64_t rank, int tile_rows, int tile_columns) const;
};

/// Starts a kernel's configuration with its element type, head sizes, tile, masks and results.
ConfigPrinter attention_config(const AttentionPass& pass, int tile_rows, int tile_columns);

/// "attention_sm90_128x128", or "attention_dq_mma_64x64".
std::string attention_name(const AttentionPass& pass, std::string_view path, int tile_rows,
                           int tile_columns);

void add_heads(Parameters& parameters, const View& view);

/// Adds the `TermTable`, if there is one, and the `AttentionProblem`.
void add_problem(Parameters& parameters, const AttentionPass& pass, std::int64_t row_tiles);

/// Whether a forward pass suits the kernel for one query, which all paths share.
bool is_decode(const AttentionPass& pass);
void add_attention_decode(const AttentionPass& pass, const Planning& planning);

/// Needs operands with aligned rows, as does the `mma` path.
void add_attention_sm90(const AttentionPass& pass, const Planning& planning);
void add_attention_blocks(const AttentionPass& pass, KernelPath path, const Planning& planning);

}  // namespace tenslet::cuda
