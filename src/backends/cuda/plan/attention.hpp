// An attention problem, and the parts of a step that its three kernels share.
#pragma once

#include <optional>

#include "backends/cuda/plan/tiles.hpp"

namespace tenslet::cuda {

struct Attention {
  ir::Attention primitive;
  View q;
  View k;
  View v;
  View out;
  std::optional<View> mask;

  /// The heads of all the batches.
  std::int64_t sequences() const { return q.shape[0] * q.shape[1]; }
  std::int64_t queries() const { return q.shape[2]; }
  std::int64_t keys() const { return k.shape[2]; }
  /// The head sizes that a kernel is built for, which may be larger than the operands'.
  int dim() const;
  int value_dim() const;
  /// Whether the mask is a boolean for each key, the same for every query.
  bool masks_padding() const;
  /// How many tiles of keys that tile of queries visits.
  std::int64_t key_tiles(std::int64_t query_tile, int tile_queries, int tile_keys) const;
};

/// Starts a kernel's configuration with its element type, head sizes, tile and masks.
ConfigPrinter attention_config(const Attention& attention, int tile_queries, int tile_keys);

/// Adds an `AttentionProblem`.
void add_problem(Parameters& parameters, const Attention& attention, int tile_queries);

/// Needs operands with aligned rows.
void add_attention_sm90(const Attention& attention, const Planning& planning);

}  // namespace tenslet::cuda
