// A lazy DFA over a grammar. A state is the set of parser stacks that a text leads to. It is made
// when a text first reaches it, and from then on a byte costs one look-up.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "grammar/rules.hpp"

namespace tenslet::models {

class Automaton {
 public:
  using State = std::int32_t;
  /// After a text that nothing can complete.
  static constexpr State dead = 0;

  /// Keeps a reference. The rules have been pruned.
  explicit Automaton(const Rules& rules);

  // These throw UnsupportedError once the work since `renew` passes a limit.

  State start(Rule root);
  State next(State state, unsigned char byte) {
    const State known = transitions_[state][byte];
    return known != unknown ? known : add_transition(state, byte);
  }
  /// The state less the stacks that `free_text_room` speaks of.
  State without_free_text(State state);

  /// Starts a new allowance of work, and forgets the other states if they take much memory. Gives
  /// the number that `state` has from then on.
  State renew(State state);

  bool accepts(State state) const { return states_[state].accepts; }
  bool can_continue(State state) const { return !states_[state].items.empty(); }
  /// How many more characters of any kind a JSON string has room for here.
  std::int32_t free_text_room(State state) const { return states_[state].free_text_room; }

 private:
  /// A place in `frames_`. Equal stacks have the same one.
  using Stack = std::int32_t;
  static constexpr Stack empty_stack = -1;
  static constexpr State unknown = -1;

  /// Matches `rule` from its byte, part or repetition `position` on, and then `below`.
  struct Frame {
    Rule rule;
    std::int32_t position;
    Stack below;

    bool operator==(const Frame&) const = default;
  };

  struct FrameHash {
    std::size_t operator()(const Frame& frame) const;
  };

  struct Item {
    Stack stack;
    bool is_free_text;
  };

  struct Closure {
    /// The stacks whose tops take a byte.
    std::vector<Item> items;
    bool accepts = false;
    std::int32_t free_text_room = 0;
  };

  Stack push(const Frame& frame);
  State add_transition(State state, unsigned char byte);
  State state_of(std::vector<Stack> kernel);
  Closure close(const std::vector<Stack>& kernel);
  void expand(const Item& item, std::vector<Item>& pending, Closure& closure);
  void spend(std::int64_t work);

  const Rules* rules_;
  std::vector<Frame> frames_;
  std::unordered_map<Frame, Stack, FrameHash> stacks_;
  /// For each stack, the last state whose closure has reached it.
  std::vector<State> visitors_;

  std::map<std::vector<Stack>, State> kernels_;
  std::vector<Closure> states_;
  std::vector<std::array<State, 256>> transitions_;
  std::int64_t work_ = 0;
  /// Since the states were last forgotten. Their memory is at most in proportion.
  std::int64_t total_work_ = 0;
};

}  // namespace tenslet::models
