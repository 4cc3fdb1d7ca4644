#include "layers/parts.hpp"

#include <cmath>

#include <tenslet/autograd.hpp>
#include <tenslet/quantized_layers.hpp>
#include <tenslet/shaping.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

Tensor unfilled(const Shape& shape, const nn::Init& init) {
  if (!is_float(init.dtype)) {
    fail<ArgumentError>("a model's dtype must be float32, float16 or bfloat16, but got {}",
                        to_string(init.dtype));
  }
  if (init.allocate) return empty(shape, init.dtype, init.device);
  return empty({}, init.dtype, init.device).expand(shape).detach();
}

bool fills(const nn::Init& init) { return init.fill && init.allocate; }

Tensor normal(const Shape& shape, double deviation, const nn::Init& init) {
  if (!fills(init)) return unfilled(shape, init);
  return (randn(shape, float32, init.device) * deviation).to(init.dtype);
}

Tensor initial_zeros(std::int64_t size, const nn::Init& init) {
  return fills(init) ? zeros({size}, init.dtype, init.device) : unfilled({size}, init);
}

}  // namespace

ZeroCentredRMSNorm::ZeroCentredRMSNorm(const nn::RMSNorm::Options& options, const nn::Init& init)
    : eps_(options.eps) {
  if (options.width < 1 || !std::isfinite(eps_) || eps_ < 0) {
    fail<ArgumentError>(
        "ZeroCentredRMSNorm: expected a positive width and an eps from zero, but got {} and {}",
        options.width, eps_);
  }
  add_parameter("weight", initial_zeros(options.width, init));
}

Tensor ZeroCentredRMSNorm::operator()(const Tensor& x) const {
  // A half would round most of a small weight away.
  return rms_norm(x, weight_->to(float32) + 1, eps_);
}

nn::Child<> add_norm(nn::Module& owner, const std::string& name, std::int64_t width,
                     const BlockOptions& options, const nn::Init& init) {
  switch (options.norm) {
    case Norm::rms:
      return owner.add_child(name, nn::RMSNorm({width, options.eps}, init));
    case Norm::zero_centred_rms:
      return owner.add_child(name, ZeroCentredRMSNorm({width, options.eps}, init));
    case Norm::layer:
      break;
  }
  return owner.add_child(name, nn::LayerNorm({width, options.eps, options.norm_bias}, init));
}

Tensor activate(const Tensor& x, Activation activation) {
  if (activation == Activation::relu) return relu(x);
  if (activation == Activation::silu) return silu(x);
  return gelu(x, activation == Activation::gelu_tanh ? Approximate::tanh : Approximate::none);
}

BlockNames encoder_layer_names() {
  return {.attention_norm = "norm1",
          .qkv = "in_proj_",
          .out = "out_proj",
          .mlp_norm = "norm2",
          .mlp = "",
          .up = "linear1",
          .down = "linear2",
          .norms_last = true};
}

nn::Linear normal_linear(std::int64_t in, std::int64_t out, double deviation, bool has_bias,
                         nn::Projection::Order order, const nn::Init& init) {
  // In either order it lies in memory as [out, in], which is how a decoding step reads it.
  Tensor weight = normal({out, in}, deviation, init);
  if (order == nn::Projection::Order::in_out) weight = weight.T().detach();
  std::optional<Tensor> bias;
  if (has_bias) bias = initial_zeros(out, init);
  return nn::Linear::from(weight, bias, order);
}

nn::Embedding normal_embedding(std::int64_t count, std::int64_t width, const nn::Init& init) {
  nn::Embedding table({count, width}, {init.dtype, init.device, false, false});
  table.weight().set_data(normal({count, width}, BlockOptions().deviation, init));
  return table;
}

const Tensor& tied_weight(const nn::Child<nn::Embedding>& table) {
  if (table && table.get_if() == nullptr) {
    fail<ArgumentError>(
        "the token embedding must stay an Embedding, since the head is tied to its weight: derive "
        "from Embedding instead of wrapping it");
  }
  return table->weight();
}

Tensor embed_tokens(const nn::Child<nn::Embedding>& table, const Tensor& ids, DType dtype) {
  const auto* quantized = table.get_if<nn::QuantizedEmbedding>();
  return quantized != nullptr ? quantized_embedding(ids, quantized->table(), dtype) : table(ids);
}

std::int64_t tied_rows(const nn::Child<nn::Embedding>& table) {
  const auto* quantized = table.get_if<nn::QuantizedEmbedding>();
  return quantized != nullptr ? quantized->table().out : tied_weight(table).size(0);
}

Tensor tied_head(const nn::Child<nn::Embedding>& table, const Tensor& x) {
  const auto* quantized = table.get_if<nn::QuantizedEmbedding>();
  return quantized != nullptr ? quantized_linear(x, quantized->table())
                              : linear(x, tied_weight(table));
}

Tensor first_rows(const nn::Child<nn::Embedding>& table, std::int64_t count, Device device) {
  const nn::Embedding* plain = table.get_if();
  if (plain != nullptr && count <= plain->weight().size(0))
    return plain->weight().slice(0, 0, count);
  return table(arange(count, int32, device));
}

Tensor embed_positions(const nn::Child<nn::Embedding>& table, const Tensor& ids,
                       const std::optional<KvCache>& cache) {
  return cache ? table(cache->positions) : first_rows(table, ids.size(-1), ids.device());
}

nn::ModuleList make_blocks(std::int64_t count, const BlockOptions& options, const nn::Init& init) {
  if (count < 1) fail<ArgumentError>("a model needs a positive number of layers, not {}", count);
  nn::ModuleList blocks;
  for (std::int64_t layer = 0; layer < count; ++layer) {
    blocks.append(TransformerBlock(options, init));
  }
  return blocks;
}

BlockContext context_of(const TrainingRows& rows) {
  BlockContext context{.checkpoint_activations = rows.checkpoint_activations};
  if (rows.positions.has_value() != rows.text_lengths.has_value()) {
    fail<ArgumentError>("training_states: packed rows need both positions and text_lengths");
  }
  if (rows.positions) context.mask = stack({*rows.positions, *rows.text_lengths});
  return context;
}

Tensor run_block(const nn::Child<>& block, const Tensor& x, const BlockContext& context) {
  return context.checkpoint_activations ? checkpoint(block)(x, context) : block(x, context);
}

Tensor run_blocks(const nn::ModuleList& blocks, Tensor x, BlockContext context,
                  std::span<const Tensor> cross_kv) {
  for (const nn::Child<>& block : blocks.items()) {
    if (context.layer < std::ssize(cross_kv)) context.cross_kv = cross_kv[context.layer];
    x = run_block(block, x, context);
    context.cross_kv.reset();
    ++context.layer;
  }
  return x;
}

}  // namespace tenslet::models
