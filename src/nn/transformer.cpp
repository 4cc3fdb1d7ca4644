// Multi-head attention, and the encoder block around it.
#include <cmath>

#include <tenslet/nn.hpp>

#include "nn/initial.hpp"
#include "ops/random.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {
namespace {

/// With `key_heads` filled in.
MultiHeadAttention::Options checked(MultiHeadAttention::Options options) {
  constexpr std::string_view name = "MultiHeadAttention";
  const std::int64_t key_heads = options.key_heads.value_or(options.heads);
  require_positive(name, "width", options.width);
  require_positive(name, "heads", options.heads);
  require_positive(name, "key_heads", key_heads);
  check_shape(name, {options.width, options.width});
  require(options.width % options.heads == 0, "{}: {} heads do not divide a width of {}", name,
          options.heads, options.width);
  require(options.heads % key_heads == 0, "{}: {} key heads do not divide {} heads", name,
          key_heads, options.heads);
  ops::require_dropout(name, options.dropout);
  options.key_heads = key_heads;
  return options;
}

/// The rows of the packed weight.
std::int64_t packed_width(const MultiHeadAttention::Options& options) {
  return options.width +
         2 * options.key_heads.value_or(options.heads) * (options.width / options.heads);
}

/// The weight starts as Xavier's uniform, and the bias as zero.
Projection add_input_projection(Module& layer, const MultiHeadAttention::Options& options,
                                const Init& init) {
  const std::int64_t rows = packed_width(options);
  const double bound = std::sqrt(6 / static_cast<double>(rows + options.width));
  const Tensor weight = initial_uniform({rows, options.width}, bound, init);
  if (!options.bias) return layer.add_projection("in_proj_", weight);
  return layer.add_projection("in_proj_", weight, initial_constant({rows}, 0, init));
}

/// As a Linear starts, but with a bias of zero.
Linear initial_output_layer(const MultiHeadAttention::Options& options, const Init& init) {
  const double bound = 1 / std::sqrt(static_cast<double>(options.width));
  const Tensor weight = initial_uniform({options.width, options.width}, bound, init);
  if (!options.bias) return Linear::from(weight);
  return Linear::from(weight, initial_constant({options.width}, 0, init));
}

void require_sequence(std::string_view module, std::string_view argument, const Tensor& x,
                      std::int64_t width) {
  require((x.rank() == 2 || x.rank() == 3) && x.size(-1) == width,
          "{0}: {1} must be [batch, length, {2}] or [length, {2}], but is {3}", module, argument,
          width, x.shape());
}

/// Views [batch, length, heads * dim], whose batch may be absent, as [batch, heads, length, dim].
Tensor split_heads(const Tensor& x, std::int64_t dim) {
  const std::int64_t batch = x.rank() == 3 ? x.size(0) : 1;
  return x.reshape({batch, x.size(-2), x.size(-1) / dim, dim}).transpose(1, 2);
}

const EncoderBlock::Options& checked(const EncoderBlock::Options& options) {
  require_positive("EncoderBlock", "width", options.width);
  require_positive("EncoderBlock", "heads", options.heads);
  require_positive("EncoderBlock", "hidden", options.hidden);
  ops::require_dropout("EncoderBlock", options.dropout);
  require_eps("EncoderBlock", options.eps);
  return options;
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(const Options& options, const Init& init)
    : options_(checked(options)),
      in_(add_input_projection(*this, options, init)),
      out_(add_child("out_proj", initial_output_layer(options, init))) {}

void MultiHeadAttention::set_options(const Options& options) const {
  constexpr std::string_view name = "MultiHeadAttention";
  const Options now = options_.get();
  require_same(name, "width", now.width, options.width);
  require_same(name, "heads", now.heads, options.heads);
  require_same(name, "bias", now.bias, options.bias);
  require_same(name, "key_heads", now.key_heads.value_or(now.heads),
               options.key_heads.value_or(options.heads));
  options_.set(checked(options));
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const AttentionOptions& options) const {
  const std::int64_t width = options_.get().width;
  require_sequence("MultiHeadAttention", "x", x, width);
  const Tensor packed = in_(x);
  return attend(packed.slice(-1, 0, width), packed.slice(-1, width), options);
}

Tensor MultiHeadAttention::cross(const Tensor& x, const Tensor& context,
                                 const AttentionOptions& options) const {
  const std::int64_t width = options_.get().width;
  require_sequence("MultiHeadAttention", "x", x, width);
  require_sequence("MultiHeadAttention", "context", context, width);
  require(x.shape().slice(0, -2) == context.shape().slice(0, -2),
          "MultiHeadAttention: x {} and context {} must have the same batch", x.shape(),
          context.shape());
  const Tensor queries = in_.part(x, 0, width);
  return attend(queries, in_.part(context, width, packed_width(options_.get())), options);
}

Tensor MultiHeadAttention::attend(const Tensor& queries, const Tensor& keys_and_values,
                                  const AttentionOptions& options) const {
  const Options own = options_.get();
  const std::int64_t dim = own.width / own.heads;
  const Tensor both = split_heads(keys_and_values, dim);
  const std::int64_t key_heads = both.size(1) / 2;
  AttentionOptions chosen = options;
  if (chosen.dropout == 0 && own.dropout > 0 && is_training()) chosen.dropout = own.dropout;
  const Tensor heads = attention(split_heads(queries, dim), both.slice(1, 0, key_heads),
                                 both.slice(1, key_heads), chosen);
  return out_(heads.transpose(1, 2).reshape(queries.shape()));
}

EncoderBlock::EncoderBlock(const Options& options, const Init& init)
    : options_(checked(options)),
      attention_(add_child(
          "self_attn",
          MultiHeadAttention(
              {.width = options.width, .heads = options.heads, .dropout = options.dropout}, init))),
      up_(add_child("linear1", Linear({.in = options.width, .out = options.hidden}, init))),
      down_(add_child("linear2", Linear({.in = options.hidden, .out = options.width}, init))),
      attention_norm_(
          add_child("norm1", LayerNorm({.width = options.width, .eps = options.eps}, init))),
      network_norm_(
          add_child("norm2", LayerNorm({.width = options.width, .eps = options.eps}, init))) {
  // Dropout enlarges the hidden values that it keeps.
  const double gain = options.dropout < 1 ? 1 / (1 - options.dropout) : 1;
  down_->projection().bound_input(options.norm_first ? *network_norm_ : *attention_norm_,
                                  up_->projection(), gain);
}

void EncoderBlock::set_options(const Options& options) const {
  const Options now = options_.get();
  require_same("EncoderBlock", "width", now.width, options.width);
  require_same("EncoderBlock", "heads", now.heads, options.heads);
  require_same("EncoderBlock", "hidden", now.hidden, options.hidden);
  checked(options);
  // A child of another type could not follow. These throw for it before anything has changed.
  const MultiHeadAttention* attention = options.dropout != now.dropout ? &*attention_ : nullptr;
  if (options.eps != now.eps) {
    for (const LayerNorm* norm : {&*attention_norm_, &*network_norm_}) {
      LayerNorm::Options changed = norm->options();
      changed.eps = options.eps;
      norm->set_options(changed);
    }
  }
  if (attention != nullptr) {
    MultiHeadAttention::Options changed = attention->options();
    changed.dropout = options.dropout;
    attention->set_options(changed);
  }
  const Linear* down = down_.get_if();
  if (down != nullptr && (options.norm_first != now.norm_first || options.dropout > now.dropout)) {
    down->projection().unbound_input();
  }
  options_.set(options);
}

Tensor EncoderBlock::operator()(const Tensor& x, const AttentionOptions& options) const {
  const Options own = options_.get();
  require_sequence("EncoderBlock", "x", x, own.width);
  const double p = own.dropout > 0 && is_training() ? own.dropout : 0;
  const auto attend = [&](const Tensor& input) { return dropout(attention_(input, options), p); };
  const auto network = [&](const Tensor& input) {
    return dropout(down_(dropout(gelu(up_(input), own.gelu), p)), p);
  };
  if (own.norm_first) {
    const Tensor attended = x + attend(attention_norm_(x));
    return attended + network(network_norm_(attended));
  }
  const Tensor attended = attention_norm_(x + attend(x));
  return network_norm_(attended + network(attended));
}

}  // namespace tenslet::nn
