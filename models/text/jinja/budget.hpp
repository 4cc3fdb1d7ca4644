// The limits on rendering a template, which may come from a stranger.
#pragma once

#include <cstddef>

namespace tenslet::models::jinja {

/// The most characters in a string, and so in the output.
inline constexpr std::size_t max_string_length = 16'000'000;
/// How deep lists and dicts may nest.
inline constexpr int max_value_depth = 64;

/// Bounds the time and the memory of the rendering that this thread does while it exists. Whatever
/// takes time or memory in proportion to its operands pays first.
class Budget {
 public:
  /// A step evaluates one node, or handles one element of a list or dict.
  static constexpr std::size_t max_steps = 4'000'000;
  /// Making or reading this many characters counts as a step.
  static constexpr std::size_t characters_per_step = 32;

  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

// These throw ArgumentError once the thread's budget, if it has one, is spent.
void spend_steps(std::size_t count);
void spend_characters(std::size_t count);

}  // namespace tenslet::models::jinja
