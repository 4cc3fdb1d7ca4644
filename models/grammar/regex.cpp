#include "grammar/regex.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>

#include "fail.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

constexpr int max_groups_deep = 32;

CharacterSet only(char32_t code) { return {{code, code}}; }

/// Of \d, \w, \s and their capitals.
std::optional<CharacterSet> named_class(char letter) {
  CharacterSet set;
  if (letter == 'd' || letter == 'D') set = {{'0', '9'}};
  if (letter == 'w' || letter == 'W') set = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter == 's' || letter == 'S') {
    set = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
           {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
           {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }
  if (set.empty()) return {};
  return letter < 'a' ? complement(set) : set;
}

class RegexParser {
 public:
  RegexParser(Rules& rules, std::string_view pattern, const Spelling& spell,
              std::string_view subject)
      : rules_(rules), rest_(pattern), spell_(spell), subject_(subject) {}

  Rule parse() {
    const auto anything = [&] { return rules_.repeat(spell_(complement({}))); };
    std::vector<Rule> alternatives;
    do {
      std::vector<Rule> parts;
      if (!accept("^")) parts.push_back(anything());
      parts.push_back(concatenation(0));
      if (!accept("$")) parts.push_back(anything());
      alternatives.push_back(rules_.sequence(std::move(parts)));
    } while (accept("|"));
    if (rest_.starts_with(')')) reject("a ) that closes nothing");
    if (!rest_.empty()) refuse("a $ in the middle");
    return rules_.choice(std::move(alternatives));
  }

 private:
  [[noreturn]] void reject(std::string_view what) const {
    fail<ArgumentError>("{} has {}", subject_, what);
  }

  [[noreturn]] void refuse(std::string_view what) const {
    fail<UnsupportedError>("{} has {}, which cannot be enforced", subject_, what);
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool is_at(std::string_view any_of) const {
    return !rest_.empty() && any_of.find(rest_[0]) != any_of.npos;
  }

  char32_t take_character() {
    if (rest_.empty()) reject("an early end");
    std::size_t length = 0;
    const char32_t code = utf8::next(rest_, length);
    rest_.remove_prefix(length);
    return code;
  }

  Rule concatenation(int depth) {
    std::vector<Rule> parts;
    while (!rest_.empty() && !is_at("|)$")) parts.push_back(quantified(atom(depth)));
    return rules_.sequence(std::move(parts));
  }

  Rule group(int depth) {
    if (depth > max_groups_deep) reject(fmt::format("groups over {} deep", max_groups_deep));
    if (!accept("?:") && is_at("?")) refuse("a lookaround, a flag or a named group");
    std::vector alternatives{concatenation(depth)};
    while (accept("|")) alternatives.push_back(concatenation(depth));
    if (is_at("$")) refuse("a $ in a group");
    if (!accept(")")) reject("a ( that is not closed");
    return rules_.choice(std::move(alternatives));
  }

  Rule atom(int depth) {
    if (accept("(")) return group(depth + 1);
    if (accept("[")) return spell_(character_class());
    if (accept(".")) return spell_(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (is_at("^")) refuse("a ^ in the middle");
    if (is_at("*+?{")) reject("a quantifier with nothing to repeat");
    return spell_(character_or_escape());
  }

  Rule quantified(Rule body) {
    std::int32_t least = 0;
    std::int32_t most = unbounded;
    if (accept("+")) {
      least = 1;
    } else if (accept("?")) {
      most = 1;
    } else if (accept("{")) {
      least = count();
      most = !accept(",") ? least : is_at("}") ? unbounded : count();
      if (!accept("}") || least > most) reject("a malformed count");
    } else if (!accept("*")) {
      return body;
    }
    // A lazy quantifier matches the same texts.
    accept("?");
    return rules_.repeat(body, least, most);
  }

  std::int32_t count() {
    std::int32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) reject("a malformed count");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  CharacterSet character_class() {
    const bool is_negated = accept("^");
    const auto is_single = [](const CharacterSet& set) { return set == only(set[0].first); };
    CharacterSet set;
    while (!accept("]")) {
      CharacterSet part = character_or_escape();
      if (is_single(part) && !rest_.starts_with("-]") && accept("-")) {
        const CharacterSet end = character_or_escape();
        if (!is_single(end) || end[0].first < part[0].first) reject("a malformed range");
        part[0].second = end[0].first;
      }
      set.insert(set.end(), part.begin(), part.end());
    }
    return is_negated ? complement(std::move(set)) : set;
  }

  CharacterSet character_or_escape() {
    if (!accept("\\")) return only(take_character());
    const char32_t code = take_character();
    if (code > 0x7F || std::isalnum(static_cast<int>(code)) == 0) return only(code);
    const auto letter = static_cast<char>(code);
    if (const std::optional set = named_class(letter)) return *set;
    if (letter == 'x' || letter == 'u') return only(hexadecimal(letter == 'x' ? 2 : 4));
    const std::size_t control = std::string_view("tnvfr").find(letter);
    if (control == std::string_view::npos) refuse(fmt::format("\\{}", letter));
    return only('\t' + static_cast<char32_t>(control));
  }

  char32_t hexadecimal(std::size_t digits) {
    std::uint32_t code = 0;
    const char* end = rest_.data() + std::min(digits, rest_.size());
    if (rest_.size() < digits || std::from_chars(rest_.data(), end, code, 16).ptr != end) {
      reject("a malformed escape");
    }
    if (code >= 0xD800 && code <= 0xDFFF) refuse("an escaped surrogate");
    rest_.remove_prefix(digits);
    return code;
  }

  Rules& rules_;
  std::string_view rest_;
  const Spelling& spell_;
  std::string_view subject_;
};

}  // namespace

Rule regex_rule(Rules& rules, std::string_view pattern, const Spelling& spell,
                std::string_view subject) {
  return RegexParser(rules, pattern, spell, subject).parse();
}

Rule regex_rule(Rules& rules, std::string_view pattern) {
  const auto spell = [&](const CharacterSet& set) { return utf8_character(rules, set); };
  return regex_rule(rules, fmt::format("^({})$", pattern), spell, pattern);
}

}  // namespace tenslet::models
