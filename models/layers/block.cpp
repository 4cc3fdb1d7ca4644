#include <algorithm>

#include <tenslet/models/transformer.hpp>

#include "fail.hpp"
#include "layers/parts.hpp"

namespace tenslet::models {
namespace {

/// So that no product of two sizes overflows.
constexpr std::int64_t max_size = 1 << 30;

std::int64_t head_dim(const BlockOptions& options) {
  return options.head_dim.value_or(options.width / options.heads);
}

std::int64_t query_width(const BlockOptions& options) { return options.heads * head_dim(options); }

/// Of the keys and the values together.
std::int64_t kv_width(const BlockOptions& options) {
  return 2 * options.kv_heads.value_or(options.heads) * head_dim(options);
}

const BlockOptions& checked(const BlockOptions& options) {
  const std::int64_t kv_heads = options.kv_heads.value_or(options.heads);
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
  return options;
}

/// A layer that reads the residual stream, and one that writes to it.
nn::Linear input_layer(std::int64_t out, const BlockOptions& options, const nn::Init& init) {
  return normal_linear(options.width, out, options.deviation, options, init);
}

nn::Linear output_layer(std::int64_t in, const BlockOptions& options, const nn::Init& init) {
  return normal_linear(in, options.width, options.residual_deviation.value_or(options.deviation),
                       options, init);
}

void add_mlp_layers(nn::Module& owner, const BlockOptions& options, const nn::Init& init) {
  owner.add_module(options.names.up,
                   input_layer((options.gated ? 2 : 1) * options.hidden, options, init));
  owner.add_module(options.names.down, output_layer(options.hidden, options, init));
}

Tensor activate(const Tensor& x, Activation activation) {
  if (activation == Activation::relu) return relu(x);
  if (activation == Activation::silu) return silu(x);
  return gelu(x, activation == Activation::gelu_tanh ? Approximate::tanh : Approximate::none);
}

Tensor run_mlp(const nn::Child<>& up, const nn::Child<>& down, const Tensor& x,
               const BlockOptions& options, double p) {
  const Tensor wide = up(x);
  const std::int64_t half = wide.size(-1) / 2;
  const Tensor hidden =
      options.gated ? activate(wide.slice(-1, 0, half), options.activation) * wide.slice(-1, half)
                    : activate(wide, options.activation);
  return down(dropout(hidden, p));
}

/// Lets the MLP's first product write FP8 itself, where a layer norm bounds its results.
void bound_hidden_layer(const nn::Module& block, const BlockOptions& options) {
  if (options.gated || options.norm != Norm::layer || options.cross_attention) return;
  const BlockNames& names = options.names;
  const nn::Module owner = names.mlp.empty() ? block : *block.find_module(names.mlp);
  const auto layer = [&](const std::string& name) {
    return std::static_pointer_cast<nn::Linear>(owner.find_module(name))->projection();
  };
  const auto norm = std::static_pointer_cast<nn::LayerNorm>(
      block.find_module(options.norm_first ? names.mlp_norm : names.attention_norm));
  // Dropout enlarges the values that it keeps.
  const double p = options.activation_dropout;
  layer(names.down).bound_input(*norm, layer(names.up), p < 1 ? 1 / (1 - p) : 1);
}

}  // namespace

SelfAttention::SelfAttention(const BlockOptions& options, const nn::Init& init)
    : options_(checked(options)) {
  const BlockNames& names = options.names;
  const nn::Linear qkv = input_layer(query_width(options) + kv_width(options), options, init);
  if (names.qkv.ends_with('_')) {
    qkv_ = add_projection(names.qkv, qkv.weight(), qkv.bias(), options.order);
  } else {
    qkv_ = add_child(names.qkv, qkv);
  }
  out_ = add_child(names.out, output_layer(query_width(options), options, init));
}

Tensor SelfAttention::operator()(const Tensor& x, const BlockContext& context) const {
  const Tensor qkv = qkv_(x);
  if (const std::optional<KvCache>& cache = context.cache) {
    if (cache->head_dim && *cache->head_dim != head_dim(options_)) {
      fail<ArgumentError>("SelfAttention: layer {} has heads of size {}, but the KV cache's are {}",
                          context.layer, head_dim(options_), *cache->head_dim);
    }
    return out_(cache->attend(context.layer, qkv));
  }
  const std::int64_t width = query_width(options_);
  return out_(
      attend_by_head(qkv.slice(-1, 0, width), qkv.slice(-1, width), head_dim(options_),
                     {.mask = context.mask,
                      .causal = options_.causal ? Causal::top_left : Causal::none,
                      .dropout = live_dropout(options_.attention_dropout, *this, context)}));
}

CrossAttention::CrossAttention(const BlockOptions& options, const nn::Init& init)
    : options_(checked(options)),
      queries_(add_child("q_proj", input_layer(query_width(options), options, init))),
      kv_(add_child("kv_proj", input_layer(kv_width(options), options, init))),
      out_(add_child(options.names.out, output_layer(query_width(options), options, init))) {}

Tensor CrossAttention::operator()(const Tensor& x, const BlockContext& context) const {
  if (!context.cross_kv && !context.memory) {
    fail<ArgumentError>("CrossAttention: the context has no encoder's states to attend to");
  }
  const Tensor kv = context.cross_kv ? *context.cross_kv : cross_kv(*context.memory);
  return out_(
      attend_by_head(queries_(x), kv, head_dim(options_),
                     {.dropout = live_dropout(options_.attention_dropout, *this, context)}));
}

Mlp::Mlp(const BlockOptions& options, const nn::Init& init)
    : options_(checked(options)), up_(child(options.names.up)), down_(child(options.names.down)) {
  add_mlp_layers(*this, options, init);
}

Tensor Mlp::operator()(const Tensor& x, const BlockContext& context) const {
  return run_mlp(up_, down_, x, options_,
                 live_dropout(options_.activation_dropout, *this, context));
}

TransformerBlock::TransformerBlock(const BlockOptions& options, const nn::Init& init)
    : options_(checked(options)) {
  const BlockNames& names = options.names;
  const auto add_norm = [&](nn::Child<>& norm, const std::string& name) {
    if (options.norm == Norm::rms) {
      norm = add_child(name, nn::RMSNorm({options.width, options.eps}, init));
    } else {
      norm = add_child(name, nn::LayerNorm({options.width, options.eps}, init));
    }
  };
  if (!names.norms_last) add_norm(attention_norm_, names.attention_norm);
  attention_ = add_child(names.attention, SelfAttention(options, init));
  if (options.cross_attention) {
    add_norm(cross_attention_norm_, names.cross_attention_norm);
    cross_attention_ = add_child(names.cross_attention, CrossAttention(options, init));
  }
  if (!names.norms_last) add_norm(mlp_norm_, names.mlp_norm);
  if (names.mlp.empty()) {
    add_mlp_layers(*this, options, init);
    up_ = child(names.up);
    down_ = child(names.down);
  } else {
    mlp_ = add_child(names.mlp, Mlp(options, init));
  }
  if (names.norms_last) {
    add_norm(attention_norm_, names.attention_norm);
    add_norm(mlp_norm_, names.mlp_norm);
  }
  bound_hidden_layer(*this, options);
}

Tensor TransformerBlock::operator()(const Tensor& x, const BlockContext& context) const {
  if ((x.rank() != 2 && x.rank() != 3) || x.size(-1) != options_.width) {
    fail<ArgumentError>(
        "TransformerBlock: x must be [batch, length, {0}] or [length, {0}], but is {1}",
        options_.width, to_string(x.shape()));
  }
  const double p = live_dropout(options_.residual_dropout, *this, context);
  Tensor stream = x;
  const auto add = [&](const nn::Child<>& norm, const auto& sublayer) {
    stream = options_.norm_first ? stream + dropout(sublayer(norm(stream), context), p)
                                 : norm(stream + dropout(sublayer(stream, context), p));
  };
  add(attention_norm_, attention_);
  if (options_.cross_attention) add(cross_attention_norm_, cross_attention_);
  add(mlp_norm_, [&](const Tensor& input, const BlockContext&) {
    // What takes an MLP's place needs no context.
    if (!options_.names.mlp.empty()) return mlp_.get_if<Mlp>() ? mlp_(input, context) : mlp_(input);
    return run_mlp(up_, down_, input, options_,
                   live_dropout(options_.activation_dropout, *this, context));
  });
  return stream;
}

}  // namespace tenslet::models
