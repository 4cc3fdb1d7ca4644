// DistilBERT: BERT without token types, under other names.
#include "fail.hpp"
#include "families/bert_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, BertConfig& config) {
  if (config.eps != BertConfig().eps) {
    fail<ArgumentError>("Bert: the model_type distilbert has no eps but {}", BertConfig().eps);
  }
  fields.size("dim", config.width);
  fields.size("n_layers", config.layers, max_layers);
  fields.heads("n_heads", config.heads, config.width);
  fields.size("hidden_dim", config.hidden);
  fields.gelu("activation", config.gelu);
  fields.fraction("dropout", config.hidden_dropout);
  fields.fraction("attention_dropout", config.attention_dropout);
  list_classifier_dropout(fields, "seq_classif_dropout", config);
}

NameTable names() {
  const std::string layer = "transformer.layer.#.";
  const std::string self = layer + "attention.";
  return {.rules = {{"words.", {"embeddings.word_embeddings."}},
                    {"positions.", {"embeddings.position_embeddings."}},
                    {"norm.", {"embeddings.LayerNorm."}},
                    {"blocks.#.self_attn.in_proj_",
                     {self + "q_lin.", self + "k_lin.", self + "v_lin."}},
                    {"blocks.#.self_attn.out_proj.", {self + "out_lin."}},
                    {"blocks.#.norm1.", {layer + "sa_layer_norm."}},
                    {"blocks.#.linear1.", {layer + "ffn.lin1."}},
                    {"blocks.#.linear2.", {layer + "ffn.lin2."}},
                    {"blocks.#.norm2.", {layer + "output_layer_norm."}}},
          .base_prefix = "distilbert.",
          .body = {"embeddings.", "transformer."},
          .ignored = {"embeddings.position_ids", "vocab_transform.", "vocab_layer_norm.",
                      "vocab_projector."}};
}

HeadLayout text_head(const BertConfig&) {
  return {.dense = "pre_classifier.", .activation = [](const Tensor& x) { return relu(x); }};
}

}  // namespace

BertFamily distilbert_family() {
  return {.name = "DistilBert",
          .defaults = {.layers = 6, .model_type = "distilbert", .classifier_dropout = 0.2},
          .list_fields = list_fields,
          .names = names(),
          .text_head = text_head,
          .has_token_types = false};
}

}  // namespace tenslet::models
