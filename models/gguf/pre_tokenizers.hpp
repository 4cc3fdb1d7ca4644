// GGUF does not store how a byte-level tokenizer splits a text. tokenizer.ggml.pre names the way.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace tenslet::models::gguf {

struct NamedPreTokenizer {
  /// The first is the one that is written.
  std::vector<std::string_view> names;
  /// As tokenizer.json spells them. Each splits the pieces that the one before it gave.
  std::vector<std::string_view> patterns;
  /// Whether a word that is in the vocabulary is taken whole.
  bool ignores_merges = false;
  /// Whether the start token is added, in a file that does not say.
  bool adds_start = false;
  /// Whether the text is first put in the normal form NFC.
  bool composes = false;
};

/// What the stage Digits does with `individual_digits`.
inline constexpr std::string_view digit_pattern = R"(\p{N})";

std::span<const NamedPreTokenizer> named_pre_tokenizers();

}  // namespace tenslet::models::gguf
