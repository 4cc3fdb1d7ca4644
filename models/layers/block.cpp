// The MLP, and the block around it and attention.
#include <tenslet/autograd.hpp>
#include <tenslet/models/transformer.hpp>

#include "fail.hpp"
#include "layers/block_options.hpp"
#include "layers/parts.hpp"

namespace tenslet::models {
namespace {

void add_mlp_layers(nn::Module& owner, const BlockOptions& options, const nn::Init& init) {
  owner.add_module(options.names.up, input_layer((options.gated ? 2 : 1) * options.hidden,
                                                 options.bias, options, init));
  owner.add_module(options.names.down, output_layer(options.hidden, options.bias, options, init));
}

/// The activation of the first half, times the second. Only `wide` is saved for the gradient, which
/// computes the activation again on its way.
Tensor gate(const Tensor& wide, Activation activation) {
  const auto composite = [activation](const Tensor& x) {
    const std::int64_t half = x.size(-1) / 2;
    return activate(x.slice(-1, 0, half), activation) * x.slice(-1, half);
  };
  if (!autograd::needs(wide)) return composite(wide);
  Tensor hidden = composite(wide.detach());
  autograd::record("gate", hidden, {wide}, {wide}, [composite](autograd::Backward& backward) {
    const GradScope enabled(true);
    const Tensor x = backward.saved(0).detach().set_requires_grad(true);
    // Both halves' gradients fuse with the copy, and so become one pass.
    composite(x).backward(backward.gradient().clone());
    backward.add(0, x.grad());
  });
  return hidden;
}

Tensor run_mlp(const nn::Child<>& up, const nn::Child<>& down, const Tensor& x,
               const BlockOptions& options, double p) {
  const Tensor wide = up(x);
  const Tensor hidden =
      options.gated ? gate(wide, options.activation) : activate(wide, options.activation);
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
  const auto norm = [&](const std::string& name) -> nn::Child<> {
    if (name.empty()) return {};
    return add_norm(*this, name, options.width, options, init);
  };
  if (!names.norms_last) attention_norm_ = norm(names.attention_norm);
  attention_ = add_child(names.attention, SelfAttention(options, init));
  if (options.cross_attention) {
    cross_attention_norm_ = norm(names.cross_attention_norm);
    cross_attention_ = add_child(names.cross_attention, CrossAttention(options, init));
  }
  if (!names.norms_last) mlp_norm_ = norm(names.mlp_norm);
  if (names.mlp.empty()) {
    add_mlp_layers(*this, options, init);
    up_ = child(names.up);
    down_ = child(names.down);
  } else {
    mlp_ = add_child(names.mlp, Mlp(options, init));
  }
  if (names.norms_last) {
    attention_norm_ = norm(names.attention_norm);
    mlp_norm_ = norm(names.mlp_norm);
  }
  if (options.sandwich_norm) {
    attention_result_norm_ = norm(names.attention_result_norm);
    mlp_result_norm_ = norm(names.mlp_result_norm);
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
  const auto add = [&](const nn::Child<>& norm, const nn::Child<>& result_norm,
                       const auto& sublayer) {
    if (!options_.norm_first) {
      stream = norm(stream + dropout(sublayer(stream, context), p));
      return;
    }
    const bool has_norm = &norm != &attention_norm_ || !options_.names.attention_norm.empty();
    const Tensor input = has_norm ? norm(stream) : stream;
    Tensor result = sublayer(input.to(context.sublayer_dtype.value_or(input.dtype())), context);
    if (options_.sandwich_norm) result = result_norm(result.to(stream.dtype()));
    stream = stream + dropout(result, p);
  };
  add(attention_norm_, attention_result_norm_, attention_);
  if (options_.cross_attention) add(cross_attention_norm_, {}, cross_attention_);
  if (const std::optional<KvCache>& cache = context.cache;
      cache && cache->wanted && context.layer + 1 == std::ssize(cache->keys)) {
    stream = embedding(*cache->wanted, stream);
  }
  add(mlp_norm_, mlp_result_norm_, [&](const Tensor& input, const BlockContext&) {
    // What takes an MLP's place needs no context.
    if (!options_.names.mlp.empty()) return mlp_.get_if<Mlp>() ? mlp_(input, context) : mlp_(input);
    return run_mlp(up_, down_, input, options_,
                   live_dropout(options_.activation_dropout, *this, context));
  });
  return stream;
}

}  // namespace tenslet::models
