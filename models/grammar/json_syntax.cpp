#include "grammar/json_syntax.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "grammar/regex.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

/// A name that agrees with a declared one for this many bytes is not written as another member's.
constexpr std::size_t longest_shared_name = 64;

/// A surrogate comes only in a pair, which counts as one character.
constexpr std::string_view any_character_pattern =
    R"([^\x00-\x1f"\\]|\\(["\\/bfnrt]|u(([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}|)"
    R"([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})))";

std::string escaped(char byte) {
  constexpr std::string_view plain = "\"\\\b\f\n\r\t";
  constexpr std::string_view letters = "\"\\bfnrt";
  if (const std::size_t at = plain.find(byte); at != plain.npos) return {'\\', letters[at]};
  const auto code = static_cast<unsigned char>(byte);
  return code < ' ' ? fmt::format("\\u{:04x}", code) : std::string(1, byte);
}

}  // namespace

std::string json_quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char byte : text) quoted += escaped(byte);
  return quoted + '"';
}

JsonSyntax::JsonSyntax(Rules& rules)
    : rules_(rules),
      space_(regex_rule(rules, R"(| |\n[ \t]{0,32})")),
      comma_(rules.sequence({rules.literal(","), space_})),
      colon_(regex_rule(rules, ": ?")),
      quote_(rules.literal("\"")),
      any_character_(regex_rule(rules, any_character_pattern)),
      string_end_(rules.sequence({rules.free_text(any_character_, 0, unbounded), quote_})),
      any_value_(rules.choice({})) {
  for (const Rule kind : {rules.literals({"true", "false", "null"}), number({}), string(),
                          array({}, any_value_), object({}, any_value_)}) {
    rules.extend(any_value_, kind);
  }
}

Rule JsonSyntax::number(const NumberRange& range) {
  const auto [place, is_new] = numbers_.try_emplace({range.least, range.most, range.is_integer});
  if (is_new) place->second = number_rule(rules_, range);
  return place->second;
}

Rule JsonSyntax::string(std::int32_t least, std::int32_t most) {
  return rules_.sequence({quote_, rules_.free_text(any_character_, least, most), quote_});
}

Rule JsonSyntax::string_matching(std::string_view pattern, std::string_view subject) {
  const auto spell = [&](const CharacterSet& set) { return character(set); };
  return rules_.sequence({quote_, regex_rule(rules_, pattern, spell, subject), quote_});
}

Rule JsonSyntax::character(const CharacterSet& set) {
  const auto [place, is_new] = characters_.try_emplace(set);
  if (!is_new) return place->second;
  const CharacterSet plain = without(set, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
  std::vector<std::string> escapes;
  for (const auto& [first, last] : without(set, plain)) {
    for (char32_t code = first; code <= last; ++code) {
      escapes.push_back(escaped(static_cast<char>(code)));
    }
  }
  return place->second =
             rules_.choice({utf8_character(rules_, plain), rules_.literals(std::move(escapes))});
}

Rule JsonSyntax::bracketed(const char* open, Rule inside, const char* close, bool may_be_empty) {
  const Rule filled = rules_.sequence({inside, space_});
  return rules_.sequence({rules_.literal(open), space_,
                          may_be_empty ? rules_.optional(filled) : filled, rules_.literal(close)});
}

Rule JsonSyntax::array(std::span<const Rule> prefix, Rule item, std::int32_t least,
                       std::int32_t most) {
  if (least > most) return rules_.choice({});
  if (most == 0) return rules_.literal("[]");
  // The first item has no comma, so it stands apart even where there is no prefix.
  std::vector<Rule> heads(prefix.begin(), prefix.end());
  heads.resize(std::clamp<std::size_t>(heads.size(), 1, most), item);
  const auto count = static_cast<std::int32_t>(heads.size());
  Rule rest = rules_.repeat(rules_.sequence({comma_, item}), std::max(least - count, 0),
                            most == unbounded ? unbounded : most - count);
  for (std::int32_t at = count - 1; at > 0; --at) {
    rest = rules_.sequence({comma_, heads[at], rest});
    if (at >= least) rest = rules_.optional(rest);
  }
  return bracketed("[", rules_.sequence({heads[0], rest}), "]", least == 0);
}

Rule JsonSyntax::other_name(std::span<const std::string> names, std::size_t from) {
  if (names.empty()) return string_end_;
  std::vector<Rule> branches;
  if (names.front().size() == from) {
    names = names.subspan(1);
  } else {
    branches.push_back(quote_);
  }
  CharacterSet taken;
  while (!names.empty()) {
    std::size_t next = from;
    const char32_t code = utf8::next(names.front(), next);
    const std::string_view prefix(names.front().data(), next);
    const auto end = std::ranges::find_if(
        names, [&](const std::string& name) { return !name.starts_with(prefix); });
    taken.emplace_back(code, code);
    if (next < longest_shared_name) {
      branches.push_back(
          rules_.sequence({character({{code, code}}), other_name({names.begin(), end}, next)}));
    }
    names = {end, names.end()};
  }
  branches.push_back(rules_.sequence({character(complement(taken)), string_end_}));
  return rules_.choice(std::move(branches));
}

Rule JsonSyntax::object(std::span<const Member> members, std::optional<Rule> others) {
  // From the last member back: `from` is the members from one on, of which at least one is there,
  // and `after` is all that may follow the one before it.
  Rule from = rules_.choice({});
  if (others) {
    std::vector<std::string> names;
    names.reserve(members.size());
    for (const Member& member : members) names.push_back(member.name);
    std::ranges::sort(names);
    const Rule other = rules_.sequence({quote_, other_name(names, 0), colon_, *others});
    from = rules_.sequence({other, rules_.repeat(rules_.sequence({comma_, other}))});
  }
  bool may_end = true;
  for (std::size_t at = members.size(); at-- > 0;) {
    const Member& member = members[at];
    const Rule more = rules_.sequence({comma_, from});
    const Rule after = may_end ? rules_.optional(more) : more;
    const Rule present =
        rules_.sequence({rules_.literal(json_quoted(member.name)), colon_, member.value, after});
    from = member.is_required ? present : rules_.choice({present, from});
    may_end = may_end && !member.is_required;
  }
  return bracketed("{", from, "}", may_end);
}

}  // namespace tenslet::models
