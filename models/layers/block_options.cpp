#include "layers/block_options.hpp"

#include <algorithm>

#include "fail.hpp"
#include "layers/parts.hpp"

namespace tenslet::models {

const BlockOptions& checked(const BlockOptions& options) {
  // So that no product of two sizes overflows.
  constexpr std::int64_t max_size = 1 << 30;
  const std::int64_t kv_heads = kv_heads_of(options);
  const auto [least, most] = std::minmax(
      {options.width, options.heads, kv_heads, options.head_dim.value_or(1), options.hidden});
  if (least < 1 || most > max_size) {
    fail<ArgumentError>("TransformerBlock: expected sizes from 1 to {}, but one is {}", max_size,
                        least < 1 ? least : most);
  }
  if (options.heads % kv_heads != 0 || (!options.head_dim && options.width % options.heads != 0)) {
    fail<ArgumentError>(
        "TransformerBlock: expected kv_heads that divide the heads, and heads that divide the "
        "width, but got {}, {} and {}",
        kv_heads, options.heads, options.width);
  }
  for (const double p :
       {options.attention_dropout, options.activation_dropout, options.residual_dropout}) {
    if (!(p >= 0 && p <= 1)) {
      fail<ArgumentError>("TransformerBlock: a dropout must be from 0 to 1, but is {}", p);
    }
  }
  if (options.window && (*options.window < 1 || !options.causal)) {
    fail<ArgumentError>(
        "TransformerBlock: a window must hold at least one token, and needs causal attention");
  }
  if (options.sandwich_norm && (!options.norm_first || options.cross_attention)) {
    fail<ArgumentError>("TransformerBlock: sandwich_norm needs norm_first, and no cross_attention");
  }
  if (options.names.attention_norm.empty() && !options.norm_first) {
    fail<ArgumentError>("TransformerBlock: only with norm_first may attention have no norm");
  }
  return options;
}

nn::Linear input_layer(std::int64_t out, bool has_bias, const BlockOptions& options,
                       const nn::Init& init) {
  return normal_linear(options.width, out, options.deviation, has_bias, options.order, init);
}

nn::Linear output_layer(std::int64_t in, bool has_bias, const BlockOptions& options,
                        const nn::Init& init) {
  return normal_linear(in, options.width, options.residual_deviation.value_or(options.deviation),
                       has_bias, options.order, init);
}

}  // namespace tenslet::models
