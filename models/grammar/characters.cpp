#include "grammar/characters.hpp"

#include <algorithm>
#include <string>

#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

constexpr char32_t last_character = 0x10FFFF;

/// Cuts a range until each byte of a piece's characters varies independently of the others.
void add_utf8_ranges(Rules& rules, char32_t first, char32_t last, std::vector<Rule>& pieces) {
  const auto cut_after = [&](char32_t end) {
    add_utf8_ranges(rules, first, end, pieces);
    add_utf8_ranges(rules, end + 1, last, pieces);
  };
  for (const char32_t longest : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= longest && longest < last) return cut_after(longest);
  }
  for (const char32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
    if (last <= 0x7F || (first | tail) == (last | tail)) break;
    if ((first & tail) != 0) return cut_after(first | tail);
    if ((last & tail) != tail) return cut_after((last & ~tail) - 1);
  }
  std::string low;
  std::string high;
  utf8::append(low, first);
  utf8::append(high, last);
  std::vector<Rule> bytes;
  bytes.reserve(low.size());
  for (std::size_t at = 0; at < low.size(); ++at) bytes.push_back(rules.byte(low[at], high[at]));
  pieces.push_back(rules.sequence(std::move(bytes)));
}

}  // namespace

CharacterSet complement(CharacterSet set) {
  std::ranges::sort(set);
  CharacterSet gaps;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) gaps.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= last_character) gaps.emplace_back(next, last_character);
  return gaps;
}

CharacterSet without(const CharacterSet& set, const CharacterSet& removed) {
  CharacterSet outside = complement(set);
  outside.insert(outside.end(), removed.begin(), removed.end());
  return complement(std::move(outside));
}

Rule utf8_character(Rules& rules, const CharacterSet& set) {
  std::vector<Rule> pieces;
  for (const auto& [first, last] : without(set, {{0xD800, 0xDFFF}})) {
    add_utf8_ranges(rules, first, last, pieces);
  }
  return pieces.size() == 1 ? pieces[0] : rules.choice(std::move(pieces));
}

}  // namespace tenslet::models
