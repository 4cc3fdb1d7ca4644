// A vocabulary, arranged for finding the tokens that a grammar allows.
//
// Walking a trie of the tokens is quick wherever the grammar is strict, since it leaves out whole
// subtrees. Inside a JSON string it would visit nearly every token. So the plain ones, which are
// whole characters that a string takes as they are, lie apart, with a ready mask for each length.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automaton.hpp"

namespace tenslet::models {

class Tokenizer;

/// Bit `id % 32` of word `id / 32` is set if a token is allowed.
using TokenMask = std::vector<std::uint32_t>;

inline void set_allowed(std::span<std::uint32_t> mask, std::int32_t id, bool is_allowed) {
  if (id / 32 >= std::ssize(mask)) return;
  const std::uint32_t bit = 1U << (id % 32);
  mask[id / 32] = is_allowed ? mask[id / 32] | bit : mask[id / 32] & ~bit;
}

class TokenTrie {
 public:
  TokenTrie() = default;
  /// `bytes` has each id's, which are not empty for these.
  TokenTrie(std::vector<std::int32_t> ids, std::span<const std::string> bytes);

  /// Adds the tokens that may follow `state`.
  void allow(Automaton& automaton, Automaton::State state, TokenMask& mask) const;

 private:
  struct Node {
    unsigned char byte;
    /// How many bytes come before it.
    std::int32_t depth;
    /// The first node that is not below it.
    std::int32_t subtree_end;
    /// The tokens that end here lie in `ids_` from this place to that of the next node.
    std::int32_t first_id;
  };

  /// In preorder, and then one that only ends the last one's tokens.
  std::vector<Node> nodes_;
  std::vector<std::int32_t> ids_;
  std::size_t longest_ = 0;
};

class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer);

  /// A model may have more ids than its tokenizer. Those have no bytes.
  std::string_view bytes(std::int32_t id) const {
    return id < std::ssize(bytes_) ? bytes_[id] : std::string_view();
  }
  /// The tokens that are decoded otherwise at the start of a text, such as WordPiece's "##ing".
  std::span<const std::int32_t> unfit_to_start() const { return unfit_to_start_; }

  /// Sets `mask` to the tokens that may follow `state`.
  void find_allowed(Automaton& automaton, Automaton::State state, TokenMask& mask) const;

 private:
  std::vector<std::string> bytes_;
  std::vector<std::int32_t> unfit_to_start_;
  /// Entry n has the plain tokens of up to n characters.
  std::vector<TokenMask> plain_up_to_;
  TokenTrie plain_;
  TokenTrie others_;
};

}  // namespace tenslet::models
