// A block's self-attention, with or without a KV cache, and its cross-attention.
#include <limits>
#include <optional>

#include <tenslet/autograd.hpp>
#include <tenslet/decoding.hpp>
#include <tenslet/models/transformer.hpp>
#include <tenslet/packed_attention.hpp>

#include "fail.hpp"
#include "layers/block_options.hpp"
#include "layers/parts.hpp"

namespace tenslet::models {
namespace {

std::int64_t query_width(const BlockOptions& options) {
  return options.heads * head_dim_of(options);
}

/// Of the keys and the values together.
std::int64_t kv_width(const BlockOptions& options) {
  return 2 * kv_heads_of(options) * head_dim_of(options);
}

/// [batch, length, heads * dim], or that without a batch, gives [batch, heads, length, dim].
Tensor split_heads(const Tensor& x, std::int64_t dim) {
  const std::int64_t batch = x.rank() == 3 ? x.size(0) : 1;
  return x.reshape({batch, x.size(-2), x.size(-1) / dim, dim}).transpose(1, 2);
}

/// The way back, for the tokens of x.
Tensor merge_heads(const Tensor& heads, const Tensor& x) {
  Shape shape = x.shape();
  shape[-1] = heads.size(1) * heads.size(3);
  return heads.transpose(1, 2).reshape(shape);
}

/// Whether a context's mask holds the positions and lengths of packed texts.
bool is_packing(const Tensor& mask) {
  return mask.dtype() == int32 && mask.rank() == 3 && mask.size(0) == 2;
}

/// Narrows a mask, if there is one, to the keys that lie within a window of each query.
std::optional<Tensor> within_window(const std::optional<Tensor>& mask, const Tensor& queries,
                                    std::optional<std::int64_t> window) {
  const std::int64_t length = queries.size(2);
  if (!window || *window >= length) return mask;
  const Tensor positions = arange(length, int32, queries.device());
  Tensor is_near = positions.unsqueeze(1) - positions < *window;
  if (!mask) return is_near;
  if (mask->dtype() == bool_) return logical_and(*mask, is_near);
  return where(is_near, *mask, -std::numeric_limits<double>::infinity());
}

/// The operands are [1, heads, tokens, dim], whatever the sequences.
Tensor attend_to_cache(const Tensor& q, const Tensor& k, const Tensor& v, const KvCache& cache,
                       std::int64_t layer, const BlockOptions& options) {
  if (layer >= std::ssize(cache.keys) || layer >= std::ssize(cache.values)) {
    fail<ArgumentError>("SelfAttention: this is layer {}, but the KV cache has {} layers", layer,
                        cache.keys.size());
  }
  const Tensor& keys = cache.keys[layer];
  if (keys.size(1) != k.size(1) || keys.size(-1) != k.size(-1)) {
    fail<ArgumentError>(
        "SelfAttention: layer {} has heads of size {}, and {} for its keys, but the KV cache has "
        "{} of size {}",
        layer, k.size(-1), k.size(1), keys.size(1), keys.size(-1));
  }
  const std::int64_t batch = cache.starts ? 1 : cache.lengths.size(0);
  const auto by_sequence = [&](const Tensor& x) {
    return x.transpose(1, 2).reshape({batch, -1, x.size(1), x.size(3)}).transpose(1, 2);
  };
  return attention_with_kv_cache(by_sequence(q), by_sequence(k), by_sequence(v), keys,
                                 cache.values[layer], cache.lengths,
                                 {.scale = options.scale,
                                  .window = options.window,
                                  .page_table = cache.page_table,
                                  .starts = cache.starts});
}

}  // namespace

SelfAttention::SelfAttention(const BlockOptions& options, const nn::Init& init)
    : options_(checked(options)) {
  const BlockNames& names = options.names;
  const nn::Linear qkv = input_layer(query_width(options) + kv_width(options),
                                     options.qkv_bias.value_or(options.bias), options, init);
  if (names.qkv.ends_with('_')) {
    qkv_ = add_projection(names.qkv, qkv.weight(), qkv.bias(), options.order);
  } else {
    qkv_ = add_child(names.qkv, qkv);
  }
  out_ = add_child(names.out, output_layer(query_width(options),
                                           options.out_bias.value_or(options.bias), options, init));
  if (options.qk_norm) {
    query_norm_ = add_norm(*this, "q_norm", head_dim_of(options), options, init);
    key_norm_ = add_norm(*this, "k_norm", head_dim_of(options), options, init);
  }
}

Tensor SelfAttention::operator()(const Tensor& x, const BlockContext& context) const {
  const std::int64_t heads = options_.heads;
  const Tensor qkv = split_heads(qkv_(x), head_dim_of(options_));
  const std::int64_t first_value = heads + (qkv.size(1) - heads) / 2;
  const auto rotate = [&](const Tensor& part) {
    const std::optional<Rotation>& rotation = context.rotation;
    return rotation ? rope(part, rotation->cos, rotation->sin) : part;
  };
  Tensor q;
  Tensor k;
  if (options_.qk_norm) {
    // In this order the norms read and write the heads as they lie in memory.
    const Tensor by_token = qkv.transpose(1, 2);
    q = rotate(query_norm_(by_token.slice(2, 0, heads)).transpose(1, 2));
    k = rotate(key_norm_(by_token.slice(2, heads, first_value)).transpose(1, 2));
  } else {
    const Tensor both = rotate(qkv.slice(1, 0, first_value));
    q = both.slice(1, 0, heads);
    k = both.slice(1, heads);
  }
  Tensor v = qkv.slice(1, first_value);
  // Saved for the gradient, a view would also keep the queries and keys from before their rotation.
  if (context.rotation && !options_.qk_norm && autograd::needs(v)) v = v.clone();

  if (context.cache) {
    return out_(merge_heads(attend_to_cache(q, k, v, *context.cache, context.layer, options_), x));
  }
  const double p = live_dropout(options_.attention_dropout, *this, context);
  if (options_.causal && context.mask && is_packing(*context.mask)) {
    const Tensor heads_of_texts =
        packed_attention(q, k, v, context.mask->select(0, 0), context.mask->select(0, 1),
                         {.window = options_.window, .scale = options_.scale, .dropout = p});
    return out_(merge_heads(heads_of_texts, x));
  }
  const AttentionOptions options{.mask = within_window(context.mask, q, options_.window),
                                 .causal = options_.causal ? Causal::top_left : Causal::none,
                                 .scale = options_.scale,
                                 .dropout = p};
  return out_(merge_heads(attention(q, k, v, options), x));
}

CrossAttention::CrossAttention(const BlockOptions& options, const nn::Init& init)
    : options_(checked(options)),
      queries_(add_child("q_proj", input_layer(query_width(options), options.bias, options, init))),
      kv_(add_child("kv_proj", input_layer(kv_width(options), options.bias, options, init))),
      out_(add_child(options.names.out,
                     output_layer(query_width(options), options.bias, options, init))) {}

Tensor CrossAttention::operator()(const Tensor& x, const BlockContext& context) const {
  const std::int64_t dim = head_dim_of(options_);
  if (context.cross_attend) {
    return out_(merge_heads(context.cross_attend(split_heads(queries_(x), dim), context.layer), x));
  }
  if (!context.cross_kv && !context.memory) {
    fail<ArgumentError>("CrossAttention: the context has no encoder's states to attend to");
  }
  const Tensor kv =
      split_heads(context.cross_kv ? *context.cross_kv : cross_kv(*context.memory), dim);
  const std::int64_t kv_heads = kv.size(1) / 2;
  const Tensor heads =
      attention(split_heads(queries_(x), dim), kv.slice(1, 0, kv_heads), kv.slice(1, kv_heads),
                {.dropout = live_dropout(options_.attention_dropout, *this, context)});
  return out_(merge_heads(heads, x));
}

}  // namespace tenslet::models
