// Follows one answer through its grammar, a token at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include <tenslet/models/grammar.hpp>

#include "grammar/automaton.hpp"
#include "grammar/token_index.hpp"

namespace tenslet::models {

struct Grammar::State {
  std::shared_ptr<const TokenIndex> tokens;
  Rules rules;
  Rule root;
};

/// It throws UnsupportedError if the grammar is too ambiguous, and is of no use after that.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(const Grammar& grammar);

  /// Writes the tokens that may come next into a mask of zeros. `stop_tokens` may only if the text
  /// is whole.
  void write_mask(std::span<std::uint32_t> mask, std::span<const std::int32_t> stop_tokens);
  /// Takes one that the mask allowed, other than a stop token.
  void advance(std::int32_t token);
  bool can_continue() const { return automaton_.can_continue(state_); }

 private:
  std::shared_ptr<const Grammar::State> grammar_;
  Automaton automaton_;
  Automaton::State state_;
  bool is_at_start_ = true;
  /// Of `state_`, or empty. It lasts while tokens lead back to that state, as in a long string.
  TokenMask allowed_;
};

}  // namespace tenslet::models
