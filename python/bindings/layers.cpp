// The built-in layers. Their parameters and children become attributes by name, through Module.
#include "layers.hpp"

#include <limits>

#include <tenslet/lora.hpp>
#include <tenslet/lora_dropout.hpp>

namespace tenslet::python {
namespace {

using std::int64_t;
using OptionalTensor = const std::optional<Tensor>&;

void bind_simple_layers(nb::module_& nn) {
  auto linear = layer(
      nn, "Linear", "x @ weight.T + bias. Parameters: weight [out, in] and bias [out].",
      [](int64_t in, int64_t out, bool bias, DTypeOr<float32> dtype, Device device) {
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

  auto prelu = layer(
      nn, "PReLU", "leaky_relu with learned slopes. Parameter: weight [num_parameters].",
      [](int64_t count, double init, DTypeOr<float32> dtype, Device device) {
        return nn::PReLU({.num_parameters = count, .init = init}, {dtype, device});
      },
      "num_parameters"_a = 1, "init"_a = 0.25);
  def_forward(prelu);
  def_fixed(prelu, "num_parameters", &nn::PReLU::Options::num_parameters);

  nb::class_<nn::Dropout, nn::Module> dropout(nn, "Dropout", "Dropout, in training mode only.");
  def_init(
      dropout, +[](double p) { return nn::Dropout(p); }, "p"_a = 0.5);
  def_forward(dropout);
  allow_deepcopy<nn::Dropout>();
  dropout.def_prop_rw("p", &nn::Dropout::p, &nn::Dropout::set_p);
}

/// A second constructor, whose first arguments have other names.
template <class Bound, class Make, class... Extras>
void def_other_names(Bound& bound, Make make, const Extras&... extras) {
  def_init(bound, +make, extras..., nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none());
}

template <class Norm>
void def_norm_attributes(nb::class_<Norm, nn::Module>& norm) {
  def_forward(norm);
  def_tensor(norm, "weight");
  def_fixed(norm, "width", &Norm::Options::width);
  def_fixed(norm, "normalized_shape", &Norm::Options::normalized_shape);
  def_fixed(norm, "elementwise_affine", &Norm::Options::elementwise_affine);
  def_option(norm, "eps", &Norm::Options::eps);
}

void bind_norms(nb::module_& nn) {
  const auto affine = "elementwise_affine"_a = true;
  const auto make_layer_norm = [](const Shape& shape, float eps, bool has_parameters, bool bias,
                                  DTypeOr<float32> dtype, Device device) {
    return nn::LayerNorm(
        {.eps = eps, .bias = bias, .elementwise_affine = has_parameters, .normalized_shape = shape},
        {dtype, device});
  };
  auto layer_norm = layer(
      nn, "LayerNorm", "Normalises the last axes. Parameters: weight and bias, of their shape.",
      make_layer_norm, "normalized_shape"_a, "eps"_a = 1e-5, affine, "bias"_a = true);
  def_other_names(layer_norm, make_layer_norm, "width"_a, "eps"_a = 1e-5, affine, "bias"_a = true);
  def_norm_attributes(layer_norm);
  def_bias(layer_norm);

  const auto make_rms_norm = [](const Shape& shape, std::optional<float> eps, bool has_parameters,
                                DTypeOr<float32> dtype, Device device) {
    return nn::RMSNorm({.eps = eps.value_or(std::numeric_limits<float>::epsilon()),
                        .elementwise_affine = has_parameters,
                        .normalized_shape = shape},
                       {dtype, device});
  };
  auto rms_norm = layer(nn, "RMSNorm",
                        "Divides the last axes by their root mean square. Parameter: weight.\n"
                        "An `eps` of None is the machine epsilon of float32.",
                        make_rms_norm, "normalized_shape"_a, "eps"_a.none() = 1e-6, affine);
  def_other_names(rms_norm, make_rms_norm, "width"_a, "eps"_a.none() = 1e-6, affine);
  def_norm_attributes(rms_norm);
}

void bind_embedding(nb::module_& nn) {
  using Options = nn::Embedding::Options;
  const auto make = [](int64_t count, int64_t width, std::optional<int64_t> padding_idx,
                       DTypeOr<float32> dtype, Device device) {
    return nn::Embedding({.count = count, .width = width, .padding_idx = padding_idx},
                         {dtype, device});
  };
  const auto padding = "padding_idx"_a = nb::none();
  auto embedding = layer(nn, "Embedding", "Looks up integer ids. Parameter: weight [count, width].",
                         make, "num_embeddings"_a, "embedding_dim"_a, padding);
  def_other_names(embedding, make, "count"_a, "width"_a, padding);
  def_forward(embedding);
  for (const char* name : {"count", "num_embeddings"}) def_fixed(embedding, name, &Options::count);
  for (const char* name : {"width", "embedding_dim"}) def_fixed(embedding, name, &Options::width);
  def_option(embedding, "padding_idx", &Options::padding_idx);
}

void bind_lora(nb::module_& nn) {
  const nn::LoraOptions usual;
  nn.def(
      "add_lora",
      [](nn::Module& module, std::int64_t rank, double alpha,
         const std::optional<std::vector<std::string>>& targets, double dropout) {
        if (!(dropout >= 0 && dropout < 1))
          throw ArgumentError("add_lora: dropout is not in [0, 1)");
        if (targets && targets->empty()) throw ArgumentError("add_lora: targets is empty");
        nn::add_lora(module, {rank, alpha, targets.value_or(std::vector<std::string>())});
        nn::set_lora_dropout(module, dropout);
      },
      "module"_a, "rank"_a = usual.rank, "alpha"_a = usual.alpha, "targets"_a = nb::none(),
      "dropout"_a = 0.0,
      "Freezes a module, and gives its linear layers LoRA adapters to train.\n\n"
      "`targets` are layers' names as peft has them, such as 'q_proj'. By default they are all "
      "but\n"
      "a built-in model's head, and those that are tied to another parameter. `dropout` acts on "
      "the\n"
      "adapters' input, in training mode.");
  nn.def("merge_lora", &nn::merge_lora, "module"_a,
         "Adds each adapter to its layer's weight, and removes it. The parameters stay frozen.");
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
         DTypeOr<float32> dtype, Device device) {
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
         double dropout, DTypeOr<float32> dtype, Device device) {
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
  bind_norms(nn);
  bind_embedding(nn);
  bind_lora(nn);
  bind_quantized_layers(nn);
  bind_transformer(nn);
}

}  // namespace tenslet::python
