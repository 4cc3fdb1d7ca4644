#include <cmath>

#include <tenslet/models/gpt2.hpp>

#include "fail.hpp"
#include "loading/loading.hpp"
#include "loading/weights.hpp"

namespace tenslet::models {
namespace {

constexpr double initial_deviation = 0.02;

const Gpt2Config& checked(const Gpt2Config& config) {
  const std::int64_t least = std::min({config.vocabulary, config.positions, config.width,
                                       config.layers, config.heads, config.hidden.value_or(1)});
  if (least < 1 || config.width % config.heads != 0) {
    fail<ArgumentError>(
        "Gpt2: expected positive sizes, and heads that divide the width, but the "
        "least is {}, with {} heads and a width of {}",
        least, config.heads, config.width);
  }
  return config;
}

NamedShapes shapes_of(const Gpt2Config& config) {
  const std::int64_t width = config.width;
  const std::int64_t hidden = config.hidden.value_or(4 * width);
  NamedShapes shapes{{"wte.weight", {config.vocabulary, width}},
                     {"wpe.weight", {config.positions, width}}};
  const auto add_layer = [&](const std::string& name, const Shape& shape) {
    shapes.emplace_back(name + ".weight", shape);
    shapes.emplace_back(name + ".bias", Shape{shape[-1]});
  };
  add_layer("ln_f", {width});
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = fmt::format("h.{}.", layer);
    add_layer(block + "ln_1", {width});
    add_layer(block + "attn.c_attn", {width, 3 * width});
    add_layer(block + "attn.c_proj", {width, width});
    add_layer(block + "ln_2", {width});
    add_layer(block + "mlp.c_fc", {width, hidden});
    add_layer(block + "mlp.c_proj", {hidden, width});
  }
  return shapes;
}

/// Without their prefix, the stored masks, or the head's copy of the embedding.
NamedTensors model_weights(const Checkpoint& checkpoint) {
  NamedTensors weights = renamed_weights(checkpoint, [](const std::string& stored) {
    const bool is_mask = stored.ends_with(".attn.bias") || stored.ends_with(".attn.masked_bias");
    return is_mask ? "" : without_prefix(stored, "transformer.");
  });
  if (const auto head = weights.extract("lm_head.weight"))
    weights.emplace("wte.weight", head.mapped());
  return weights;
}

Tensor normal(const Shape& shape, double deviation, const nn::Init& init) {
  if (!init.fill) return empty(shape, init.dtype, init.device);
  return (randn(shape, float32, init.device) * deviation).to(init.dtype);
}

void read_tokens(const Json& json, Gpt2Config& config) {
  const auto token = [](const Json& id) { return static_cast<std::int32_t>(id.integer(0)); };
  if (const Json start = json["bos_token_id"]; !start.is_null()) config.start_token = token(start);
  if (const Json end = json["eos_token_id"]; !end.is_null()) {
    config.end_tokens.clear();
    for (const Json& id : end.is_array() ? end.elements() : std::vector{end})
      config.end_tokens.push_back(token(id));
  }
}

}  // namespace

Gpt2Config Gpt2Config::read(const Checkpoint& checkpoint) {
  const Json json(checkpoint.require("config.json"));
  json["model_type"].allow_only({"gpt2"});
  for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention", "pruned_heads",
                          "auto_map", "quantization_config"}) {
    json[key].allow_only_unset();
  }
  for (const char* key : {"scale_attn_weights", "tie_word_embeddings"}) {
    if (!json[key].boolean_or(true)) json[key].refuse();
  }

  Gpt2Config config;
  read_size(json["vocab_size"], config.vocabulary);
  read_size(json["n_positions"], config.positions);
  read_size(json["n_embd"], config.width);
  read_size(json["n_layer"], config.layers, max_layers);
  read_size(json["n_head"], config.heads);
  read_size(json["n_inner"], config.hidden);
  if (config.width % config.heads != 0) json["n_head"].reject("a divisor of n_embd");

  const auto fraction = [&](const char* key, double usual) {
    const double value = json[key].is_null() ? usual : json[key].number();
    if (value < 0 || value > 1) json[key].reject("from 0 to 1");
    return value;
  };
  config.eps = static_cast<float>(fraction("layer_norm_epsilon", config.eps));
  config.embedding_dropout = fraction("embd_pdrop", config.embedding_dropout);
  config.attention_dropout = fraction("attn_pdrop", config.attention_dropout);
  config.residual_dropout = fraction("resid_pdrop", config.residual_dropout);
  read_gelu(json["activation_function"], config.gelu);

  read_tokens(json, config);
  read_tokens(Json::if_present(checkpoint, "generation_config.json"), config);
  return config;
}

Gpt2::Gpt2(const Gpt2Config& config, const nn::Init& init)
    : config_(checked(config)),
      words_(add_parameter("wte.weight",
                           normal({config.vocabulary, config.width}, initial_deviation, init))),
      positions_(add_parameter("wpe.weight",
                               normal({config.positions, config.width}, initial_deviation, init))),
      norm_(add_module("ln_f", nn::LayerNorm({.width = config.width, .eps = config.eps}, init))) {
  const std::int64_t width = config.width;
  const std::int64_t hidden = config.hidden.value_or(4 * width);
  // Each block adds twice to the residual stream, whose variance should not grow with depth.
  const double residual_deviation =
      initial_deviation / std::sqrt(2 * static_cast<double>(config.layers));

  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = fmt::format("h.{}.", layer);
    const auto norm = [&](const char* name) {
      return add_module(block + name, nn::LayerNorm({.width = width, .eps = config.eps}, init));
    };
    const auto dense = [&](const char* name, const Shape& shape, double deviation) {
      const Tensor bias = (init.fill ? zeros : empty)({shape[1]}, init.dtype, init.device);
      return add_projection(block + name + ".", normal(shape, deviation, init), bias,
                            nn::Projection::Order::in_out);
    };
    blocks_.push_back({norm("ln_1"), dense("attn.c_attn", {width, 3 * width}, initial_deviation),
                       dense("attn.c_proj", {width, width}, residual_deviation), norm("ln_2"),
                       dense("mlp.c_fc", {width, hidden}, initial_deviation),
                       dense("mlp.c_proj", {hidden, width}, residual_deviation)});
    const Block& added = blocks_.back();
    added.down.bound_input(added.network_norm, added.up);
  }
}

Gpt2 Gpt2::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  if (dtype == float8_e4m3) return in_fp8(load(checkpoint, float32, "cpu"), device);
  if (!is_float(dtype)) {
    fail<ArgumentError>("Gpt2: expected a float dtype or float8_e4m3, but got {}",
                        to_string(dtype));
  }
  const Gpt2Config config = Gpt2Config::read(checkpoint);
  NamedTensors weights = model_weights(checkpoint);
  check_weights(checkpoint, shapes_of(config), weights);

  Gpt2 model(config, {.dtype = dtype, .device = device, .fill = false});
  for (const auto& [name, parameter] : model.state_dict()) {
    parameter.set_data(weights.extract(name).mapped().to(dtype).to(device));
  }
  model.eval();
  return model;
}

Tensor Gpt2::operator()(const Tensor& ids) const {
  if (ids.rank() != 2 || ids.size(1) > config_.positions) {
    fail<ArgumentError>("Gpt2: expected ids [batch, at most {}], but got {}", config_.positions,
                        to_string(ids.shape()));
  }
  const std::int64_t batch = ids.size(0);
  const std::int64_t length = ids.size(1);
  const double training = is_training() ? 1 : 0;
  const auto attend = [&](std::int64_t, const Tensor& packed) {
    const Tensor parts =
        packed.reshape({batch, length, 3, config_.heads, config_.width / config_.heads});
    const auto part = [&](int at) { return parts.select(2, at).transpose(1, 2); };
    const Tensor heads =
        attention(part(0), part(1), part(2),
                  {.causal = Causal::top_left, .dropout = training * config_.attention_dropout});
    return heads.transpose(1, 2).reshape({batch, length, config_.width});
  };
  const Tensor x = embedding(ids, words_) + positions_.slice(0, 0, length);
  return logits(transform(dropout(x, training * config_.embedding_dropout), attend,
                          training * config_.residual_dropout));
}

Tensor Gpt2::transform(Tensor x, const Attend& attend, double residual_dropout) const {
  std::int64_t layer = 0;
  for (const Block& block : blocks_) {
    const Tensor heads = attend(layer++, block.packed(block.attention_norm(x)));
    x = x + dropout(block.out(heads), residual_dropout);
    const Tensor hidden = gelu(block.up(block.network_norm(x)), config_.gelu);
    x = x + dropout(block.down(hidden), residual_dropout);
  }
  return x;
}

Tensor Gpt2::logits(const Tensor& hidden) const { return linear(norm_(hidden), words_); }

}  // namespace tenslet::models
