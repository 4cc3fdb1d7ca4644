// Regular expressions as rules.
#pragma once

#include <functional>
#include <string_view>

#include "grammar/characters.hpp"

namespace tenslet::models {

/// Gives the rule for one character of a set.
using Spelling = std::function<Rule(const CharacterSet&)>;

/// The texts in which an ECMA-262 pattern, in valid UTF-8, finds a match. Throws ArgumentError if
/// it is malformed, and UnsupportedError for a lookaround, a backreference, a Unicode property or
/// an anchor in the middle. Their messages start with `subject`.
Rule regex_rule(Rules& rules, std::string_view pattern, const Spelling& spell,
                std::string_view subject);

/// The texts that one of our own patterns matches whole, in UTF-8.
Rule regex_rule(Rules& rules, std::string_view pattern);

}  // namespace tenslet::models
