// The built-in layers. Their parameters and children become attributes by name, through Module.
#include "layers.hpp"

namespace tenslet::python {
namespace {

using std::int64_t;
using OptionalTensor = const std::optional<Tensor>&;

void bind_simple_layers(nb::module_& nn) {
  auto linear = layer(
      nn, "Linear", "x @ weight.T + bias. Parameters: weight [out, in] and bias [out].",
      [](int64_t in, int64_t out, bool bias, DType dtype, Device device) {
        return nn::Linear({.in = in, .out = out, .bias = bias}, {dtype, device});
      },
      "in_features"_a, "out_features"_a, "bias"_a = true);
  def_forward(linear);
  def_bias(linear);
  def_fixed(linear, "in_features", &nn::Linear::Options::in);
  def_fixed(linear, "out_features", &nn::Linear::Options::out);
  linear.def_static(
      "from_tensors",
      [](const Tensor& weight, OptionalTensor bias) { return nn::Linear::from(weight, bias); },
      "weight"_a, "bias"_a = nb::none(),
      "Adopts existing tensors, which is how a head is tied to an embedding.");

  auto layer_norm = layer(
      nn, "LayerNorm", "Normalises the last axis. Parameters: weight and bias [width].",
      [](int64_t width, float eps, bool bias, DType dtype, Device device) {
        return nn::LayerNorm({.width = width, .eps = eps, .bias = bias}, {dtype, device});
      },
      "width"_a, "eps"_a = 1e-5, "bias"_a = true);
  def_forward(layer_norm);
  def_bias(layer_norm);
  def_fixed(layer_norm, "width", &nn::LayerNorm::Options::width);
  def_option(layer_norm, "eps", &nn::LayerNorm::Options::eps);

  auto rms_norm = layer(
      nn, "RMSNorm", "Divides the last axis by its root mean square. Parameter: weight [width].",
      [](int64_t width, float eps, DType dtype, Device device) {
        return nn::RMSNorm({.width = width, .eps = eps}, {dtype, device});
      },
      "width"_a, "eps"_a = 1e-6);
  def_forward(rms_norm);
  def_fixed(rms_norm, "width", &nn::RMSNorm::Options::width);
  def_option(rms_norm, "eps", &nn::RMSNorm::Options::eps);

  auto embedding = layer(
      nn, "Embedding", "Looks up integer ids. Parameter: weight [count, width].",
      [](int64_t count, int64_t width, DType dtype, Device device) {
        return nn::Embedding({.count = count, .width = width}, {dtype, device});
      },
      "count"_a, "width"_a);
  def_forward(embedding);
  def_fixed(embedding, "count", &nn::Embedding::Options::count);
  def_fixed(embedding, "width", &nn::Embedding::Options::width);

  nb::class_<nn::Dropout, nn::Module> dropout(nn, "Dropout", "Dropout, in training mode only.");
  def_init(
      dropout, +[](double p) { return nn::Dropout(p); }, "p"_a = 0.5);
  def_forward(dropout);
  dropout.def_prop_rw("p", &nn::Dropout::p, &nn::Dropout::set_p);
}

void bind_quantized_layers(nb::module_& nn) {
  def(
      nn, "quantize",
      [](nn::Module& module, const std::string& format) { nn::quantize(module, format); },
      "Rounds the weights of a tree's linear layers to 'q4_0' or 'q8_0', in place.\n\n"
      "Each becomes a buffer of bytes, unless it is tied to another parameter or its rows are not\n"
      "whole groups of 32. Inputs and biases still get gradients.",
      "module"_a, "format"_a);
  nb::class_<nn::QuantizedEmbedding, nn::Module> embedding(
      nn, "QuantizedEmbedding", "The token embedding of a quantized model. It gives float32.");
  def_forward(embedding);
}

template <class Layer>
Tensor self_attend(const Layer& self, const Tensor& x, OptionalTensor mask,
                   const CausalArgument& causal, std::optional<float> scale, double dropout) {
  return self(
      x, {.mask = mask, .causal = take_causal(causal, x, x), .scale = scale, .dropout = dropout});
}

Tensor cross_attend(const nn::MultiHeadAttention& self, const Tensor& x, const Tensor& context,
                    OptionalTensor mask, const CausalArgument& causal) {
  return self.cross(x, context, {.mask = mask, .causal = take_causal(causal, x, context)});
}

void bind_transformer(nb::module_& nn) {
  const auto mask = "mask"_a = nb::none();
  const auto causal = "causal"_a = nb::none();
  auto attention = layer(
      nn, "MultiHeadAttention",
      "Attention over [batch, length, width], with the parameters of PyTorch's. `mask` and\n"
      "`causal` are those of tenslet.attention: in a bool mask, True attends.",
      [](int64_t width, int64_t heads, std::optional<int64_t> key_heads, bool bias, double dropout,
         DType dtype, Device device) {
        return nn::MultiHeadAttention({.width = width,
                                       .heads = heads,
                                       .key_heads = key_heads,
                                       .bias = bias,
                                       .dropout = dropout},
                                      {dtype, device});
      },
      "width"_a, "heads"_a, "key_heads"_a = nb::none(), "bias"_a = true, "dropout"_a = 0);
  def(attention, "forward", &self_attend<nn::MultiHeadAttention>, "x"_a, mask, causal,
      nb::kw_only(), "scale"_a = nb::none(), "dropout"_a = 0);
  def(attention, "cross", &cross_attend, "Takes keys and values from `context`.", "x"_a,
      "context"_a, mask, causal);
  def_fixed(attention, "width", &nn::MultiHeadAttention::Options::width);
  def_fixed(attention, "heads", &nn::MultiHeadAttention::Options::heads);
  def_fixed(attention, "key_heads", &nn::MultiHeadAttention::Options::key_heads);
  def_fixed(attention, "bias", &nn::MultiHeadAttention::Options::bias);
  def_option(attention, "dropout", &nn::MultiHeadAttention::Options::dropout);

  auto block = layer(
      nn, "EncoderBlock",
      "Self-attention and a GELU network, each with a residual and a layer norm. Its children are\n"
      "those of PyTorch's TransformerEncoderLayer.",
      [](int64_t width, int64_t heads, int64_t hidden, bool norm_first, Approximate gelu, float eps,
         double dropout, DType dtype, Device device) {
        return nn::EncoderBlock({.width = width,
                                 .heads = heads,
                                 .hidden = hidden,
                                 .norm_first = norm_first,
                                 .gelu = gelu,
                                 .eps = eps,
                                 .dropout = dropout},
                                {dtype, device});
      },
      "width"_a, "heads"_a, "hidden"_a, "norm_first"_a = true, "gelu"_a = "none", "eps"_a = 1e-5,
      "dropout"_a = 0);
  def(block, "forward", &self_attend<nn::EncoderBlock>, "x"_a, mask, causal, nb::kw_only(),
      "scale"_a = nb::none(), "dropout"_a = 0);
  def_fixed(block, "width", &nn::EncoderBlock::Options::width);
  def_fixed(block, "heads", &nn::EncoderBlock::Options::heads);
  def_fixed(block, "hidden", &nn::EncoderBlock::Options::hidden);
  def_option(block, "norm_first", &nn::EncoderBlock::Options::norm_first);
  def_option(block, "gelu", &nn::EncoderBlock::Options::gelu);
  def_option(block, "eps", &nn::EncoderBlock::Options::eps);
  def_option(block, "dropout", &nn::EncoderBlock::Options::dropout);
}

}  // namespace

void bind_layers(nb::module_& nn) {
  bind_simple_layers(nn);
  bind_quantized_layers(nn);
  bind_transformer(nn);
}

}  // namespace tenslet::python
