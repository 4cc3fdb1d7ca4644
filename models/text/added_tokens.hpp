// Tokens that are found in a text before it is split into words.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/aligned_text.hpp"
#include "text/trie.hpp"

namespace tenslet::models {

struct AddedToken {
  std::int32_t id = 0;
  /// Whether it controls the model, rather than standing for text.
  bool special = false;
  /// Whether it is sought in the normalized text, rather than in the text as given.
  bool normalized = false;
  /// Whether it counts only where no letter or digit touches it.
  bool single_word = false;
  /// Whether it swallows the spaces on that side.
  bool strip_left = false;
  bool strip_right = false;
};

class AddedTokenFinder {
 public:
  /// Whether a special token that is spelled at that place in the user's text is plain text.
  /// If this is empty, none is.
  using StaysText = std::function<bool(Span origin)>;
  /// Takes a stretch of text that is not empty, and the token that it spells, or null.
  using Visitor = std::function<void(const TextView&, const AddedToken*)>;

  void add(std::string_view content, const AddedToken& token);
  const std::vector<AddedToken>& tokens() const { return tokens_; }

  /// Gives the tokens in a text, leftmost and longest first, and what lies between them.
  void split(const TextView& text, const StaysText& stays_text, const Visitor& visit) const;

 private:
  /// Its values are places in `tokens_`.
  Trie trie_;
  std::vector<AddedToken> tokens_;
  std::bitset<256> first_bytes_;
};

}  // namespace tenslet::models
