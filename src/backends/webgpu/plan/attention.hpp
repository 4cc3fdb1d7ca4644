// What the planners of attention, of its gradients and of the KV cache share.
// `inputs` are the forward pass's.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "backends/webgpu/plan/step.hpp"
#include "backends/webgpu/plan/tiles.hpp"
#include "ir/primitive.hpp"

namespace tenslet::webgpu {

/// A configuration of shaders/attention_tiles.wgsl. For the gradients of keys and values, queries
/// and keys change places.
struct AttentionTile {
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
  /// What one tile of scores costs, whose products have `depths` multiplications for each score.
  /// These tiles are about half as efficient as GEMM's best, and a score takes an exponential too.
  double work(std::int64_t depths) const {
    return static_cast<double>(queries * keys() * (4 * depths + 32));
  }
  /// The most tiles of keys that one workgroup may take.
  std::int64_t max_key_tiles(std::int64_t dim, std::int64_t values, const Target& target) const;
  void define_in(Step& step) const;
};

/// `values` is the widest head that is summed into. With `has_few_sums`, a thread has registers for
/// more rows.
AttentionTile choose_attention_tile(std::int64_t queries, std::int64_t values, bool has_few_sums,
                                    const Target& target);

/// For the forward pass, which fetches ahead and so has no registers for more rows.
AttentionTile choose_forward_tile(std::int64_t queries, std::int64_t values, const Target& target);

/// How many parts of split-KV fill the device, as far as the keys allow.
std::int64_t useful_key_parts(std::int64_t groups, std::int64_t keys, const Target& target);

/// Puts partial results for each "part" in the place of the outputs, whose axes are `rows` and
/// `column`. Returns the space in which `add_combine` joins them.
Space split_kv(Space& space, Labels rows, Label column, const Planning& planning);
void add_combine(std::string_view operation, const Space& joined, bool has_statistics,
                 const Planning& planning);

/// [batch, key_heads, group, ...], for GQA, where the heads of a group share their keys and values.
View grouped(View view, std::int64_t key_heads, std::int64_t group);

/// One of the two statistics of each row.
View statistic(View both, int number);

/// "none", "bool" or "additive".
std::string mask_kind(const ir::Attention& attention, std::span<const View> inputs);

/// Query i sees keys up to i + this. Throws UnsupportedError if a shader could not count so far.
std::int64_t diagonal_of(const ir::Attention& attention, std::span<const View> inputs);

}  // namespace tenslet::webgpu
