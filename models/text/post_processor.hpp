// What is put around a text's tokens, and how they are cut to fit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <tenslet/models/tokenizer.hpp>

#include "loading/json.hpp"

namespace tenslet::models {

struct TemplatePart {
  static constexpr std::int32_t special = -1;

  /// 0 for the text, 1 for its pair, or `special` for the token `id`.
  std::int32_t sequence = special;
  std::int32_t id = 0;
  std::int32_t type_id = 0;
};

struct PostProcessor {
  std::vector<TemplatePart> single{{.sequence = 0}};
  /// Empty if the tokenizer takes no pair.
  std::vector<TemplatePart> pair{{.sequence = 0}, {.sequence = 1, .type_id = 1}};
  /// Whether a token's offsets leave out the spaces at its ends.
  bool trim_offsets = false;
  /// Whether one space before the first token stays, since it may have been added.
  bool keep_first_space = false;
  bool truncate_left = false;

  /// [CLS] A [SEP] B [SEP].
  void set_bert(std::int32_t cls, std::int32_t sep);
  /// <s> A </s> </s> B </s>.
  void set_roberta(std::int32_t cls, std::int32_t sep);
  /// The same tokens around each text.
  void set_around_each(std::span<const std::int32_t> before, std::span<const std::int32_t> after);
  /// Reads tokenizer.json's "post_processor".
  void read(const Json& post_processor);

  /// Joins the ids and offsets of one text or two.
  Tokens operator()(std::span<const Tokens> texts, const EncodeOptions& options) const;
};

}  // namespace tenslet::models
