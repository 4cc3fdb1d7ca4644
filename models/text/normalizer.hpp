// What BERT's tokenizer does to characters before it looks anything up.
#pragma once

#include <string>
#include <string_view>

namespace tenslet::models {

/// Throws an ArgumentError that gives the first bad byte's position, if the text is not UTF-8.
std::u32string decode_utf8(std::string_view text);

bool is_space(char32_t code);
bool is_punctuation(char32_t code);
/// As `\w` in a Unicode regular expression.
bool is_word_character(char32_t code);

/// The steps, in the order in which they apply.
struct Normalizer {
  /// Drops control characters, and makes every kind of space a plain one.
  bool clean = true;
  /// Puts spaces around each CJK ideograph.
  bool space_ideographs = true;
  bool strip_accents = true;
  bool lowercase = true;

  std::u32string operator()(std::u32string_view text) const;
};

}  // namespace tenslet::models
