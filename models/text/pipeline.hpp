// A tokenizer's stages, and running a text through them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/tokenizer.hpp>

#include "text/added_tokens.hpp"
#include "text/chat_template.hpp"
#include "text/decoders.hpp"
#include "text/flat_map.hpp"
#include "text/normalizers.hpp"
#include "text/post_processor.hpp"
#include "text/pre_tokenizers.hpp"
#include "text/subword_models.hpp"
#include "text/vocabulary.hpp"

namespace tenslet::models {

/// It stays where it was made, since its model refers to its vocabulary.
struct Pipeline {
  Pipeline() = default;
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  // A text goes through these in turn.
  AddedTokenFinder raw_tokens;
  Normalizer normalizer;
  AddedTokenFinder normalized_tokens;
  PreTokenizer pre_tokenizer;
  SubwordModel model;
  PostProcessor post_processor;
  Decoder decoder;

  Vocabulary vocabulary;
  Vocabulary added_vocabulary;
  /// By id, for each added token, whether it is special.
  FlatMap<bool> is_special;

  ChatTemplates chat_templates;
  bool split_special_tokens = false;
  std::optional<std::int64_t> stated_max_length;

  /// The ids of one text, perhaps with their offsets, before the post-processor. Throws
  /// ArgumentError unless it is UTF-8.
  Tokens encode(std::string_view text, std::int32_t sequence, const EncodeOptions& options) const;
  /// A special token counts only if the template wrote all of it.
  std::vector<std::int32_t> encode(const RenderedChat& chat) const;
};

/// Fills a new pipeline from a checkpoint's files.
void read_tokenizer_files(const Checkpoint& checkpoint, const TokenizerOptions& options,
                          Pipeline& pipeline);

}  // namespace tenslet::models
