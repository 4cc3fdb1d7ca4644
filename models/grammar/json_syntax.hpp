// The rules for JSON's values. Whitespace is bounded, so that a model cannot write it for ever: one
// space, or after a bracket or comma, and before a closing bracket, a new line with its indent.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "grammar/characters.hpp"
#include "grammar/number_range.hpp"

namespace tenslet::models {

/// A text in valid UTF-8, as a JSON string.
std::string json_quoted(std::string_view text);

class JsonSyntax {
 public:
  struct Member {
    std::string name;
    Rule value;
    bool is_required;
  };

  /// Keeps a reference.
  explicit JsonSyntax(Rules& rules);

  Rules& rules() const { return rules_; }

  Rule any_value() const { return any_value_; }
  Rule number(const NumberRange& range);
  /// Its length is counted in characters.
  Rule string(std::int32_t least = 0, std::int32_t most = unbounded);
  /// Throws as `regex_rule` does.
  Rule string_matching(std::string_view pattern, std::string_view subject);
  /// Its first items are of `prefix`, and the others of `item`.
  Rule array(std::span<const Rule> prefix, Rule item, std::int32_t least = 0,
             std::int32_t most = unbounded);
  /// The members in their order, and then any number with other names and values of `others`.
  Rule object(std::span<const Member> members, std::optional<Rule> others);

 private:
  /// One of them inside a string, escaped only if it must be.
  Rule character(const CharacterSet& set);
  /// The rest of a string that is none of `names`. They are sorted, and agree up to `from`.
  Rule other_name(std::span<const std::string> names, std::size_t from);
  Rule bracketed(const char* open, Rule inside, const char* close, bool may_be_empty);

  Rules& rules_;
  std::map<CharacterSet, Rule> characters_;
  std::map<std::tuple<long double, long double, bool>, Rule> numbers_;
  Rule space_;
  Rule comma_;
  Rule colon_;
  Rule quote_;
  Rule any_character_;
  /// Any characters, and the closing quote.
  Rule string_end_;
  Rule any_value_;
};

}  // namespace tenslet::models
