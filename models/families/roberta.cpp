// RoBERTa and XLM-RoBERTa: BERT with positions that start after the padding's id, and another head.
#include "families/bert_family.hpp"

namespace tenslet::models {
namespace {

void list_fields(ConfigFields& fields, BertConfig& config) {
  bert_family().list_fields(fields, config);
  std::optional<std::int32_t> pad_token = config.pad_token;
  fields.token("pad_token_id", pad_token);
  config.pad_token = *pad_token;
}

HeadLayout text_head(const BertConfig& config) {
  return {.dense = "classifier.dense.",
          .classifier = "classifier.out_proj.",
          .activation = [](const Tensor& x) { return tanh(x); },
          .dense_dropout = config.classifier_dropout.value_or(config.hidden_dropout)};
}

}  // namespace

BertFamily roberta_family() {
  NameTable names = bert_family().names;
  names.base_prefix.assign("roberta.");
  names.ignored.emplace_back("lm_head.");
  return {.name = "Roberta",
          .defaults = {.vocabulary = 50265, .model_type = "roberta"},
          .list_fields = list_fields,
          .names = names,
          .text_head = text_head,
          .counts_from_padding = true};
}

BertFamily xlm_roberta_family() {
  BertFamily family = roberta_family();
  family.name = "XLMRoberta";
  family.defaults = {.model_type = "xlm-roberta"};
  return family;
}

}  // namespace tenslet::models
