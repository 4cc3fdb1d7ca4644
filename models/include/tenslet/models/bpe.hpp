#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>

namespace tenslet::models {

struct BpeTables;

/// GPT-2's byte-level byte-pair encoding. Copies share their tables, and any thread may use them.
class TENSLET_API BpeTokenizer {
 public:
  /// Reads tokenizer.json, or vocab.json and merges.txt. Throws FileError, or an UnsupportedError
  /// that names the component or setting.
  explicit BpeTokenizer(const Checkpoint& checkpoint);

  /// Added tokens, such as "<|endoftext|>", are found in the text. Throws ArgumentError unless it
  /// is UTF-8.
  std::vector<std::int32_t> encode(std::string_view text) const;

  /// The text, without special tokens. Bytes that form no character become U+FFFD.
  std::string decode(std::span<const std::int32_t> ids) const;

  /// Decodes a token at a time, holding back the bytes of a character until it is whole.
  class TENSLET_API Stream {
   public:
    explicit Stream(const BpeTokenizer& tokenizer) : tables_(tokenizer.tables_) {}

    std::string push(std::int32_t id);
    /// What is still held back, when no more tokens will come.
    std::string finish();

   private:
    std::shared_ptr<const BpeTables> tables_;
    std::string held_;
  };

  /// One more than the largest id.
  std::int64_t size() const;

 private:
  std::shared_ptr<const BpeTables> tables_;
};

}  // namespace tenslet::models
