// Sets of Unicode characters, and the rule for one of a set.
#pragma once

#include <utility>
#include <vector>

#include "grammar/rules.hpp"

namespace tenslet::models {

/// Ranges of code points, with both ends. They may overlap, and come in any order.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

/// Its ranges are apart and in order.
CharacterSet complement(CharacterSet set);
CharacterSet without(const CharacterSet& set, const CharacterSet& removed);

/// One of them in UTF-8. Surrogates are left out.
Rule utf8_character(Rules& rules, const CharacterSet& set);

}  // namespace tenslet::models
