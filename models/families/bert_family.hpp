// What a family says of itself, so that `Bert` can be one of its models.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/bert.hpp>

#include "loading/config_fields.hpp"

namespace tenslet::models {

struct BertFamily {
  /// How the names of its architectures start: "Bert".
  std::string_view name;
  /// Its `model_type`, and what the keys that a config.json leaves out stand for.
  BertConfig defaults;
  void (*list_fields)(ConfigFields&, BertConfig&);
  NameTable names;
  /// Its head for a whole text, less the architecture. All label tokens with one linear layer.
  HeadLayout (*text_head)(const BertConfig&);
  bool has_token_types = true;
  /// Whether its positions start after the padding's id.
  bool counts_from_padding = false;
  /// What a child `relative_bias` adds to attention's scores, [heads, length, length]. May be null.
  Tensor (*relative_bias)(const nn::Child<>& table, std::int64_t length, Device) = nullptr;
  std::int64_t relative_buckets = 0;
};

BertFamily bert_family();
BertFamily distilbert_family();
BertFamily mpnet_family();
BertFamily roberta_family();
BertFamily xlm_roberta_family();

/// All of those, BERT's own first.
const std::vector<BertFamily>& bert_families();

/// The keys that all but DistilBERT spell alike.
void list_bert_sizes(ConfigFields& fields, BertConfig& config);
void list_classifier_dropout(ConfigFields& fields, const std::string& key, BertConfig& config);

/// "BertForTokenClassification" for "Bert", or else "BertForSequenceClassification".
std::string classifier_architecture(std::string_view family, bool per_token);

}  // namespace tenslet::models
