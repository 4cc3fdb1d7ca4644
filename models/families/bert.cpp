#include <tenslet/models/bert.hpp>

#include "layers/parts.hpp"
#include "loading/config_fields.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, BertConfig& config) {
  fields.model_type("bert", "BertModel");
  fields["position_embedding_type"].allow_only({"absolute"});
  fields.refuse_if_set({"is_decoder", "add_cross_attention"});
  fields.size("vocab_size", config.vocabulary);
  fields.size("max_position_embeddings", config.positions);
  fields.size("type_vocab_size", config.token_types);
  fields.size("hidden_size", config.width);
  fields.size("num_hidden_layers", config.layers, max_layers);
  fields.heads("num_attention_heads", config.heads, config.width);
  fields.size("intermediate_size", config.hidden);
  fields.gelu("hidden_act", config.gelu);
  fields.fraction("layer_norm_eps", config.eps);
  fields.fraction("hidden_dropout_prob", config.hidden_dropout);
  fields.fraction("attention_probs_dropout_prob", config.attention_dropout);
}

NameTable names() {
  const std::string layer = "encoder.layer.#.";
  const std::string self = layer + "attention.self.";
  return {
      .rules = {{"words.", {"embeddings.word_embeddings."}},
                {"positions.", {"embeddings.position_embeddings."}},
                {"token_types.", {"embeddings.token_type_embeddings."}},
                {"norm.", {"embeddings.LayerNorm."}},
                {"blocks.#.self_attn.in_proj_", {self + "query.", self + "key.", self + "value."}},
                {"blocks.#.self_attn.out_proj.", {layer + "attention.output.dense."}},
                {"blocks.#.norm1.", {layer + "attention.output.LayerNorm."}},
                {"blocks.#.linear1.", {layer + "intermediate.dense."}},
                {"blocks.#.linear2.", {layer + "output.dense."}},
                {"blocks.#.norm2.", {layer + "output.LayerNorm."}}},
      .base_prefix = "bert.",
      .body = {"embeddings.", "encoder.", "pooler."},
      .ignored = {"embeddings.position_ids", "embeddings.token_type_ids", "cls."},
      .kept = {"pooler."}};
}

BlockOptions block_of(const BertConfig& config) {
  return {.width = config.width,
          .heads = config.heads,
          .hidden = config.hidden,
          .norm_first = false,
          .eps = config.eps,
          .activation = activation_of(config.gelu),
          .attention_dropout = config.attention_dropout,
          .residual_dropout = config.hidden_dropout,
          .names = encoder_layer_names()};
}

}  // namespace

BertConfig BertConfig::read(const Checkpoint& checkpoint) {
  return read_config(checkpoint, list_fields);
}

Bert::Bert(const BertConfig& config, const nn::Init& init)
    : config_(config),
      words_(add_child("words", normal_embedding(config.vocabulary, config.width, init))),
      positions_(add_child("positions", normal_embedding(config.positions, config.width, init))),
      token_types_(
          add_child("token_types", normal_embedding(config.token_types, config.width, init))),
      norm_(add_child("norm", nn::LayerNorm({config.width, config.eps}, init))),
      blocks_(add_child("blocks", make_blocks(config.layers, block_of(config), init))) {
  set_format(settings_of(config, list_fields), names());
}

Bert Bert::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  return load_network<Bert>(checkpoint, BertConfig::read(checkpoint), dtype, device);
}

Tensor Bert::encode(const Tensor& ids, const std::optional<Tensor>& mask,
                    const std::optional<Tensor>& token_types) const {
  const Tensor types = token_types ? token_types_(*token_types)
                                   : first_rows(token_types_, 1, ids.device()).select(0, 0);
  const Tensor x = norm_(words_(ids) + types + embed_positions(positions_, ids, {}));
  return run_blocks(*blocks_, dropout(x, live_dropout(config_.hidden_dropout, *this)),
                    {.mask = mask});
}

}  // namespace tenslet::models
