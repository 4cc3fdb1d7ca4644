// BERT, whose keys and names most of its kin share.
#include "families/bert_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, BertConfig& config) {
  list_bert_sizes(fields, config);
  fields.size("type_vocab_size", config.token_types);
  list_classifier_dropout(fields, "classifier_dropout", config);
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

HeadLayout text_head(const BertConfig&) {
  return {.dense = "bert.pooler.dense.", .activation = [](const Tensor& x) { return tanh(x); }};
}

}  // namespace

void list_bert_sizes(ConfigFields& fields, BertConfig& config) {
  fields.size("hidden_size", config.width);
  fields.size("num_hidden_layers", config.layers, max_layers);
  fields.heads("num_attention_heads", config.heads, config.width);
  fields.size("intermediate_size", config.hidden);
  fields.gelu("hidden_act", config.gelu);
  fields.fraction("layer_norm_eps", config.eps);
  fields.fraction("hidden_dropout_prob", config.hidden_dropout);
  fields.fraction("attention_probs_dropout_prob", config.attention_dropout);
}

void list_classifier_dropout(ConfigFields& fields, const std::string& key, BertConfig& config) {
  if (!fields[key].is_null()) config.classifier_dropout.emplace();
  if (config.classifier_dropout) fields.fraction(key, *config.classifier_dropout);
}

BertFamily bert_family() {
  return {.name = "Bert", .list_fields = list_fields, .names = names(), .text_head = text_head};
}

}  // namespace tenslet::models
