// What a language model needs to generate text. Positions and lengths are tensors, so one compiled
// step serves every token.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// Rotary position embedding (RoPE) of a float x [..., dim], in x's dtype. `cos` and `sin` are
/// floats [..., pairs] whose leading axes broadcast to x's. Column i and column i + pairs turn
/// together, as in transformers' Llama, and any columns past 2 * pairs stay as they are.
TENSLET_API Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin);

struct KvCacheOptions {
  /// 1 / sqrt(dim) by default.
  std::optional<float> scale{};
  /// A sliding window: each token attends to at most this many, itself included.
  std::optional<std::int64_t> window{};
  /// int32 [batch, pages of a sequence]. With it the caches are [pages, key_heads, page size, dim],
  /// and a sequence's token i lies in the page that its entry i / page size names. The page size is
  /// a power of two from 16. Entries past a sequence's last token may hold anything.
  std::optional<Tensor> page_table{};
  /// int32 [batch + 1], from zero and never falling. With it q, k and v have a batch of one, and
  /// hold the sequences' new tokens one after the other, each from its start. Tokens from the last
  /// entry on are padding, and give zeros.
  std::optional<Tensor> starts{};
};

/// Writes new tokens' keys and values into a KV cache, in place, and gives their causal attention
/// to it, as `attention` lays it out. For one float dtype: q is [batch, heads, tokens, dim], k and
/// v are [batch, key_heads, tokens, dim], and the caches are [batch, key_heads, capacity, dim]. The
/// caches may instead be float8_e4m3. New tokens are attended to as they are stored.
///
/// `lengths` is int32 [batch]: how many tokens each sequence has in the cache already. It is not
/// changed. Later slots may hold anything. A sequence whose tokens do not fit keeps its cache as it
/// was. That, or a page that does not exist, is an ArgumentError, from the call or from the
/// stream's next synchronisation. There is no gradient: a backward pass that gets here throws.
TENSLET_API Tensor attention_with_kv_cache(const Tensor& q, const Tensor& k, const Tensor& v,
                                           const Tensor& key_cache, const Tensor& value_cache,
                                           const Tensor& lengths,
                                           const KvCacheOptions& options = {});

}  // namespace tenslet
