#pragma once

#include <tenslet/models/tokenizer.hpp>

namespace tenslet::models {

/// BERT's tokenizer.
class WordPiece : public Tokenizer {
 public:
  explicit WordPiece(const Checkpoint& checkpoint, const TokenizerOptions& options = {})
      : Tokenizer(load(checkpoint, options)) {}

  Tokens encode(std::string_view text, std::int64_t max_length = INT64_MAX) const {
    return tokenize(text, {.max_length = max_length});
  }
};

}  // namespace tenslet::models
