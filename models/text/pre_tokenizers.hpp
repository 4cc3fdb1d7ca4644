// The stages that split a text into words, which no token crosses.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "loading/json.hpp"
#include "text/aligned_text.hpp"

namespace tenslet::models {

/// What ByteLevel splits by.
inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Takes a piece of text, which is not empty and lasts only for the call.
using PieceVisitor = std::function<void(const TextView&)>;
using PreTokenizerStage = std::function<void(const TextView&, const PieceVisitor&)>;

class PreTokenizer {
 public:
  /// Adds the stages of tokenizer.json's "pre_tokenizer". For a lone ByteLevel, the
  /// add_prefix_space in `config` wins.
  void add(const Json& pre_tokenizer, const Json& config);
  /// Splits at spaces, and around punctuation.
  void add_bert();
  /// Writes each byte as a visible character, perhaps after splitting by GPT-2's pattern.
  void add_byte_level(bool add_prefix_space, bool use_regex);

  /// Gives each word of a text that is not empty.
  void operator()(const TextView& text, const PieceVisitor& visit) const { run(0, text, visit); }

  /// Whether a stage must know where in the user's text a piece lay.
  bool needs_origins() const { return needs_origins_; }

 private:
  void add_metaspace(const Json& stage);
  void run(std::size_t stage, const TextView& text, const PieceVisitor& visit) const;

  std::vector<PreTokenizerStage> stages_;
  bool needs_origins_ = false;
};

}  // namespace tenslet::models
