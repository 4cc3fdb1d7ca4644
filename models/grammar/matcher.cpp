#include "grammar/matcher.hpp"

#include <algorithm>

#include <tenslet/error.hpp>

namespace tenslet::models {

GrammarMatcher::GrammarMatcher(const Grammar& grammar)
    : grammar_(grammar.state_),
      automaton_(grammar_->rules),
      state_(automaton_.start(grammar_->root)) {}

void GrammarMatcher::write_mask(std::span<std::uint32_t> mask,
                                std::span<const std::int32_t> stop_tokens) {
  const TokenIndex& tokens = *grammar_->tokens;
  if (allowed_.empty()) tokens.find_allowed(automaton_, state_, allowed_);
  std::copy_n(allowed_.begin(), std::min(allowed_.size(), mask.size()), mask.begin());
  if (is_at_start_) {
    for (const std::int32_t id : tokens.unfit_to_start()) set_allowed(mask, id, false);
  }
  for (const std::int32_t id : stop_tokens) set_allowed(mask, id, automaton_.accepts(state_));
}

void GrammarMatcher::advance(std::int32_t token) {
  Automaton::State state = state_;
  for (const char byte : grammar_->tokens->bytes(token)) state = automaton_.next(state, byte);
  if (state == Automaton::dead) throw Error("grammar: a token was drawn that it does not allow");
  if (state != state_) allowed_.clear();
  state_ = automaton_.renew(state);
  is_at_start_ = false;
}

bool Grammar::matches(std::string_view text) const {
  Automaton automaton(state_->rules);
  Automaton::State state = automaton.start(state_->root);
  for (const char byte : text) state = automaton.renew(automaton.next(state, byte));
  return automaton.accepts(state);
}

}  // namespace tenslet::models
