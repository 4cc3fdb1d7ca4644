#include "grammar/automaton.hpp"

#include <algorithm>
#include <utility>

#include "fail.hpp"

namespace tenslet::models {
namespace {

// Work is counted in visits to a stack, each of which takes some 60 bytes at most.

/// For one token. It bounds how long an ambiguous grammar can hold up the other requests.
constexpr std::int64_t max_work = 400'000;
/// What is kept from one token to the next.
constexpr std::int64_t kept_work = 40'000;
/// A state's row of transitions.
constexpr std::int64_t state_work = 24;
/// Testing a byte against this many stacks counts as one visit.
constexpr std::int64_t tests_per_work = 16;

}  // namespace

std::size_t Automaton::FrameHash::operator()(const Frame& frame) const {
  constexpr std::size_t odd = 0x9E37'79B9'7F4A'7C15;
  return (static_cast<std::size_t>(frame.rule) * odd + frame.position) * odd + frame.below;
}

Automaton::Automaton(const Rules& rules) : rules_(&rules) { state_of({}); }

void Automaton::spend(std::int64_t work) {
  total_work_ += work;
  work_ += work;
  if (work_ <= max_work) return;
  fail<UnsupportedError>(
      "grammar: the schema leaves too many alternatives open at once. Let those of each anyOf or "
      "pattern differ early");
}

Automaton::Stack Automaton::push(const Frame& frame) {
  const auto [place, is_new] = stacks_.try_emplace(frame, static_cast<Stack>(frames_.size()));
  if (is_new) {
    frames_.push_back(frame);
    visitors_.push_back(unknown);
  }
  return place->second;
}

Automaton::State Automaton::start(Rule root) { return state_of({push({root, 0, empty_stack})}); }

Automaton::State Automaton::add_transition(State state, unsigned char byte) {
  spend(std::ssize(states_[state].items) / tests_per_work);
  std::vector<Stack> kernel;
  for (const Item& item : states_[state].items) {
    const auto [rule, position, below] = frames_[item.stack];
    const Rules::Node& node = (*rules_)[rule];
    if (node.kind == Rules::Kind::byte) {
      if (byte >= node.least && byte <= node.most) kernel.push_back(below);
    } else if (node.text[position] == static_cast<char>(byte)) {
      const bool is_last = position + 1 == std::ssize(node.text);
      kernel.push_back(is_last ? below : push({rule, position + 1, below}));
    }
  }
  const State next = kernel.empty() ? dead : state_of(std::move(kernel));
  transitions_[state][byte] = next;
  return next;
}

Automaton::State Automaton::without_free_text(State state) {
  if (free_text_room(state) == 0) return state;
  std::vector<Stack> kernel;
  for (const Item& item : states_[state].items) {
    if (!item.is_free_text) kernel.push_back(item.stack);
  }
  return state_of(std::move(kernel));
}

Automaton::State Automaton::state_of(std::vector<Stack> kernel) {
  spend(std::ssize(kernel));
  std::ranges::sort(kernel);
  kernel.erase(std::unique(kernel.begin(), kernel.end()), kernel.end());
  if (const auto found = kernels_.find(kernel); found != kernels_.end()) return found->second;
  spend(state_work);
  const auto state = static_cast<State>(states_.size());
  states_.push_back(close(kernel));
  transitions_.emplace_back().fill(unknown);
  kernels_.emplace(std::move(kernel), state);
  return state;
}

Automaton::Closure Automaton::close(const std::vector<Stack>& kernel) {
  const auto state = static_cast<State>(states_.size());
  Closure closure;
  std::vector<Item> pending;
  pending.reserve(kernel.size());
  for (const Stack stack : kernel) pending.push_back({stack, false});
  while (!pending.empty()) {
    spend(1);
    const Item item = pending.back();
    pending.pop_back();
    if (item.stack == empty_stack) {
      closure.accepts = true;
    } else if (std::exchange(visitors_[item.stack], state) != state) {
      expand(item, pending, closure);
    }
  }
  return closure;
}

void Automaton::expand(const Item& item, std::vector<Item>& pending, Closure& closure) {
  const auto [rule, position, below] = frames_[item.stack];
  const Rules::Node& node = (*rules_)[rule];
  const auto call = [&](Rule child, Stack then) {
    pending.push_back({push({child, 0, then}), item.is_free_text || node.is_free_text});
  };
  switch (node.kind) {
    case Rules::Kind::byte:
      return closure.items.push_back(item);
    case Rules::Kind::literal:
      return node.text.empty() ? pending.push_back({below, false}) : closure.items.push_back(item);
    case Rules::Kind::sequence: {
      // The last part is a tail call, so right recursion does not deepen the stack.
      const bool is_last = position + 1 == std::ssize(node.children);
      return call(node.children[position], is_last ? below : push({rule, position + 1, below}));
    }
    case Rules::Kind::choice:
      for (const Rule child : node.children) call(child, below);
      return;
    case Rules::Kind::repeat: {
      if (position >= node.least) pending.push_back({below, false});
      if (position == node.most) return;
      if (node.is_free_text) {
        closure.free_text_room = std::max(closure.free_text_room, node.most - position);
      }
      // With no upper bound, all counts from the least on are the same state.
      const bool is_counted = node.most != unbounded || position < node.least;
      return call(node.children[0], push({rule, position + (is_counted ? 1 : 0), below}));
    }
  }
}

Automaton::State Automaton::renew(State state) {
  work_ = 0;
  if (total_work_ <= kept_work) return state;
  const std::vector<Stack>& old_kernel =
      std::ranges::find(kernels_, state, [](const auto& entry) { return entry.second; })->first;
  Automaton fresh(*rules_);
  std::unordered_map<Stack, Stack> copies{{empty_stack, empty_stack}};
  std::vector<Stack> kernel;
  for (const Stack top : old_kernel) {
    std::vector<Stack> missing;
    for (Stack at = top; !copies.contains(at); at = frames_[at].below) missing.push_back(at);
    for (; !missing.empty(); missing.pop_back()) {
      const auto [rule, position, below] = frames_[missing.back()];
      copies.emplace(missing.back(), fresh.push({rule, position, copies.at(below)}));
    }
    kernel.push_back(copies.at(top));
  }
  *this = std::move(fresh);
  return state_of(std::move(kernel));
}

}  // namespace tenslet::models
