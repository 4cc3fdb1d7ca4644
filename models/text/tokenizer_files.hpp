// What a checkpoint's tokenizer files say, gathered from the several places that may say it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <tenslet/models/checkpoint.hpp>

#include "text/normalizer.hpp"

namespace tenslet::models {

/// A token that is found in the text before that is split into words.
struct AddedToken {
  std::int32_t id = 0;
  /// Whether it is sought in the normalized text, rather than in the text as given.
  bool normalized = false;
  /// Whether it counts only where no letter or digit touches it.
  bool single_word = false;
  /// Whether it swallows the spaces on that side.
  bool strip_left = false;
  bool strip_right = false;
};

struct TokenizerFiles {
  std::unordered_map<std::u32string, std::int32_t> vocabulary;
  std::map<std::u32string, AddedToken> added;
  Normalizer normalizer;
  /// Marks the pieces that continue a word.
  std::u32string continuation = U"##";
  std::int32_t unknown = 0;
  /// A longer word is unknown.
  std::int64_t max_word_length = 100;
  /// The special tokens around a text.
  std::vector<std::int32_t> before;
  std::vector<std::int32_t> after;
  bool truncate_left = false;
  std::optional<std::int64_t> max_length;
};

TokenizerFiles read_tokenizer_files(const Checkpoint& checkpoint);

}  // namespace tenslet::models
