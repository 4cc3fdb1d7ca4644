// MPNet: RoBERTa without token types, and with T5's relative bias, which all layers share.
#include <algorithm>
#include <bit>
#include <cstdlib>

#include "fail.hpp"
#include "families/bert_family.hpp"

namespace tenslet::models {
namespace {

/// transformers takes these two, whatever config.json says.
constexpr std::int64_t buckets = 32;
constexpr std::int32_t pad_token = 1;

void list_fields(ConfigFields& fields, BertConfig& config) {
  if (config.pad_token != pad_token || config.classifier_dropout) {
    fail<ArgumentError>(
        "Bert: the model_type mpnet has no classifier_dropout, and no pad_token but {}", pad_token);
  }
  list_bert_sizes(fields, config);
  const Json count = fields["relative_attention_num_buckets"];
  if (!count.is_null() && count.integer(1) != buckets) count.refuse();
}

NameTable names() {
  const std::string layer = "encoder.layer.#.";
  const std::string self = layer + "attention.attn.";
  NameTable table = roberta_family().names;
  table.base_prefix.assign("mpnet.");
  // The first rule that matches applies.
  table.rules.insert(table.rules.begin(),
                     {{"relative_bias.", {"encoder.relative_attention_bias."}},
                      {"blocks.#.self_attn.in_proj_", {self + "q.", self + "k.", self + "v."}},
                      {"blocks.#.self_attn.out_proj.", {self + "o."}},
                      {"blocks.#.norm1.", {layer + "attention.LayerNorm."}}});
  return table;
}

/// For a key that lies `offset` tokens after its query. Each direction has half the buckets: one
/// for each distance below 8, and then two to each doubling.
std::int32_t bucket_of(std::int64_t offset) {
  constexpr std::uint64_t exact = buckets / 4;
  const std::uint64_t distance = std::abs(offset);
  const std::uint64_t bucket =
      distance < exact ? distance
                       : exact + std::bit_width(distance * distance / (exact * exact)) - 1;
  return static_cast<std::int32_t>(std::min(bucket, 2 * exact - 1) + (offset > 0 ? 2 * exact : 0));
}

Tensor relative_bias(const nn::Child<>& table, std::int64_t length, Device device) {
  std::vector<std::int32_t> by_offset;
  for (std::int64_t offset = -length; offset <= length; ++offset) {
    by_offset.push_back(bucket_of(offset));
  }
  const Tensor columns = arange(length, int32, device);
  const Tensor offsets = columns - columns.unsqueeze(1) + length;
  return embedding(offsets, table(tensor(by_offset, {}, device))).permute({2, 0, 1}).contiguous();
}

}  // namespace

BertFamily mpnet_family() {
  return {.name = "MPNet",
          .defaults = {.vocabulary = 30527, .model_type = "mpnet"},
          .list_fields = list_fields,
          .names = names(),
          .text_head = roberta_family().text_head,
          .has_token_types = false,
          .counts_from_padding = true,
          .relative_bias = relative_bias,
          .relative_buckets = buckets};
}

}  // namespace tenslet::models
