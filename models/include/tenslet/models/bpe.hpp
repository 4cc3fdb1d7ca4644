#pragma once

#include <tenslet/models/tokenizer.hpp>

namespace tenslet::models {

/// GPT-2's byte-level byte-pair encoding.
class BpeTokenizer : public Tokenizer {
 public:
  explicit BpeTokenizer(const Checkpoint& checkpoint) : Tokenizer(load(checkpoint)) {}

  std::vector<std::int32_t> encode(std::string_view text) const {
    return Tokenizer::encode(text, {.add_special_tokens = false});
  }
  std::string decode(std::span<const std::int32_t> ids) const { return Tokenizer::decode(ids); }
  std::int64_t size() const { return Tokenizer::size(); }

  struct Stream : Tokenizer::Stream {
    explicit Stream(const BpeTokenizer& tokenizer) : Tokenizer::Stream(tokenizer) {}
  };
};

}  // namespace tenslet::models
