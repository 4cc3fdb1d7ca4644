// The one network of BERT and its kin.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "fail.hpp"
#include "families/bert_family.hpp"
#include "layers/parts.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

const BertFamily* find_family(const std::string& model_type) {
  const auto has_type = [&](const BertFamily& one) {
    return one.defaults.model_type == model_type;
  };
  const auto found = std::ranges::find_if(bert_families(), has_type);
  return found == bert_families().end() ? nullptr : &*found;
}

const BertFamily& family_of(const BertConfig& config) {
  if (const BertFamily* family = find_family(config.model_type)) return *family;
  std::vector<std::string_view> known;
  for (const BertFamily& family : bert_families()) known.push_back(family.defaults.model_type);
  fail<ArgumentError>("Bert: expected one of the model types {}, but got '{:.80}'",
                      fmt::format("{}", fmt::join(known, ", ")), config.model_type);
}

void list_fields(ConfigFields& fields, BertConfig& config) {
  const BertFamily& family = family_of(config);
  fields.model_type(config.model_type, fmt::format("{}Model", family.name));
  fields["position_embedding_type"].allow_only({"absolute"});
  fields.refuse_if_set({"is_decoder", "add_cross_attention"});
  fields.size("vocab_size", config.vocabulary);
  fields.size("max_position_embeddings", config.positions);
  family.list_fields(fields, config);
}

/// The row of the position embedding that a text's first token takes.
std::int64_t first_position(const BertConfig& config) {
  return family_of(config).counts_from_padding ? std::int64_t{config.pad_token} + 1 : 0;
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

std::string classifier_architecture(std::string_view family, bool per_token) {
  return fmt::format("{}For{}Classification", family, per_token ? "Token" : "Sequence");
}

BertConfig BertConfig::read(const Checkpoint& checkpoint) {
  ConfigFields fields(Json(checkpoint.require("config.json")));
  const BertFamily* family = find_family(fields["model_type"].string_or("bert"));
  if (family == nullptr) fields["model_type"].refuse(" as a Bert");
  BertConfig config = family->defaults;
  list_fields(fields, config);
  return config;
}

Bert::Bert(const BertConfig& config, const nn::Init& init) : config_(config) {
  const BertFamily& family = family_of(config);
  if (family.counts_from_padding &&
      (config.pad_token < 0 || first_position(config) >= config.positions)) {
    fail<ArgumentError>("Bert: pad_token is {}, which leaves none of the {} positions after it",
                        config.pad_token, config.positions);
  }
  const auto add_table = [&](const char* name, std::int64_t count, std::int64_t width) {
    return add_child(name, normal_embedding(count, width, init));
  };
  words_ = add_table("words", config.vocabulary, config.width);
  positions_ = add_table("positions", config.positions, config.width);
  if (family.has_token_types) {
    token_types_ = add_table("token_types", config.token_types, config.width);
  }
  if (family.relative_bias != nullptr) {
    relative_bias_ = add_table("relative_bias", family.relative_buckets, config.heads);
  }
  norm_ = add_child("norm", nn::LayerNorm({config.width, config.eps}, init));
  blocks_ = add_child("blocks", make_blocks(config.layers, block_of(config), init));
  set_format(settings_of(config, list_fields), family.names);
}

Bert Bert::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  return load_network<Bert>(checkpoint, BertConfig::read(checkpoint), dtype, device);
}

TextEncoder::Spec Bert::spec() const {
  const BertFamily& family = family_of(config_);
  Spec spec{.vocabulary = config_.vocabulary,
            .positions = config_.positions - first_position(config_),
            .width = config_.width,
            .token_types = family.has_token_types ? config_.token_types : 0};
  if (family.counts_from_padding) spec.padding_id = config_.pad_token;
  return spec;
}

Tensor Bert::encode(const EncoderInput& input) const {
  const BertFamily& family = family_of(config_);
  const Tensor& ids = input.ids;
  if (family.counts_from_padding && !input.positions) {
    fail<ArgumentError>("Bert: the model_type {} needs its tokens' positions", config_.model_type);
  }
  Tensor x = words_(ids);
  if (family.has_token_types) {
    x = x + (input.token_types ? token_types_(*input.token_types)
                               : first_rows(token_types_, 1, ids.device()).select(0, 0));
  }
  if (family.counts_from_padding) {
    x = x + positions_(*input.positions + first_position(config_));
  } else {
    x = x + (input.positions ? positions_(*input.positions) : embed_positions(positions_, ids, {}));
  }

  std::optional<Tensor> mask = input.mask;
  if (family.relative_bias != nullptr) {
    const Tensor bias = family.relative_bias(relative_bias_, ids.size(1), ids.device());
    mask = mask ? where(*mask, bias, -std::numeric_limits<double>::infinity()) : bias;
  }
  return run_blocks(*blocks_, dropout(norm_(x), live_dropout(config_.hidden_dropout, *this)),
                    {.mask = mask});
}

HeadLayout Bert::head_layout(bool per_token) const {
  const BertFamily& family = family_of(config_);
  HeadLayout head = per_token ? HeadLayout() : family.text_head(config_);
  head.architecture = classifier_architecture(family.name, per_token);
  head.classifier_dropout = config_.classifier_dropout.value_or(config_.hidden_dropout);
  // DistilBERT's own setting is only for the head that labels a whole text.
  if (per_token && !settings().contains("classifier_dropout")) {
    head.classifier_dropout = config_.hidden_dropout;
  }
  return head;
}

}  // namespace tenslet::models
