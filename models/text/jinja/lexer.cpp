#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "fail.hpp"
#include "text/jinja/string.hpp"
#include "text/utf8.hpp"

namespace tenslet::models::jinja {
namespace {

using Kind = Token::Kind;

constexpr std::string_view digits = "0123456789";
constexpr std::string_view name_characters =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_";

/// Jinja makes every line end a "\n", and drops the last.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string_view without_last_spaces(std::string_view text) {
  for (std::size_t at = text.size(); at > 0 && is_space(utf8::previous(text, at));) {
    text = text.substr(0, at);
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(with_plain_line_ends(source)) {}

  std::vector<Token> run() && {
    while (!rest().empty()) {
      read_text();
      if (take("{#")) {
        skip_comment();
      } else if (take("{%")) {
        read_tag("{%", "%}");
      } else if (take("{{")) {
        read_tag("{{", "}}");
      }
    }
    add(Kind::end, "");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return std::string_view(source_).substr(at_); }

  std::string_view advance(std::size_t count) {
    const std::string_view taken = rest().substr(0, count);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    at_ += taken.size();
    return taken;
  }

  bool take(std::string_view text) {
    return rest().starts_with(text) && !advance(text.size()).empty();
  }

  std::string_view take_all(std::string_view characters) {
    return advance(rest().find_first_not_of(characters));
  }

  void skip_spaces() {
    for (std::size_t at = at_; at < source_.size() && is_space(utf8::next(source_, at));) {
      advance(at - at_);
    }
  }

  void add(Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  [[noreturn]] void error(std::string_view message) const {
    fail<FileError>("line {}: {}", line_, message);
  }

  /// Reads up to the next tag or comment, less the spaces that it strips.
  void read_text() {
    const bool starts_line = at_ == 0 || source_[at_ - 1] == '\n';
    std::size_t end = rest().find('{');
    const auto opens = [](std::string_view text) {
      return text.starts_with("{{") || text.starts_with("{%") || text.starts_with("{#");
    };
    while (end != std::string_view::npos && !opens(rest().substr(end)))
      end = rest().find('{', end + 1);
    std::string_view text = advance(end);
    const char sign = rest().size() > 2 ? rest()[2] : ' ';
    if (sign == '-') {
      text = without_last_spaces(text);
    } else if (sign != '+' && !rest().empty() && !rest().starts_with("{{")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && without_last_spaces(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(Kind::text, text);
  }

  /// Takes the end of a tag or comment, if that is next, and the spaces that it strips.
  bool take_end(const std::string& end) {
    if (take("-" + end)) {
      skip_spaces();
      return true;
    }
    if (end != "}}" && take("+" + end)) return true;
    if (!take(end)) return false;
    if (end != "}}") take("\n");
    return true;
  }

  void skip_comment() {
    if (!take("-")) take("+");
    const std::size_t end = rest().find("#}");
    if (end == std::string_view::npos) error("a comment has no end");
    advance(end > 0 ? end - 1 : 0);
    while (!take_end("#}")) advance(1);
  }

  void read_tag(std::string_view start, const std::string& end) {
    if (!take("-")) take("+");
    add(Kind::symbol, start);
    // Inside brackets, }} ends two dicts and not the tag.
    int brackets = 0;
    for (skip_spaces(); brackets > 0 || !take_end(end); skip_spaces()) {
      if (rest().empty()) error("a tag has no end");
      const char first = rest()[0];
      if (first == '"' || first == '\'') {
        read_string();
      } else if (digits.find(first) != digits.npos) {
        read_number();
      } else if (name_characters.find(first) != name_characters.npos) {
        add(Kind::name, take_all(name_characters));
      } else {
        read_symbol();
        if (first == '(' || first == '[' || first == '{') ++brackets;
        if (first == ')' || first == ']' || first == '}') --brackets;
      }
    }
    add(Kind::symbol, end);
  }

  void read_symbol() {
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (take(symbol)) return add(Kind::symbol, symbol);
    }
    if (std::string_view("+-*/%~()[]{}<>=.:|,").find(rest()[0]) == std::string_view::npos) {
      error("a tag holds a character that means nothing there");
    }
    add(Kind::symbol, advance(1));
  }

  void read_number() {
    const std::size_t start = at_;
    // In `pairs.0.1`, each number is an index.
    const bool is_index = source_[at_ - 1] == '.';
    const auto digits_after = [&](std::string_view mark) {
      const bool follows = !is_index && rest().starts_with(mark) && rest().size() > mark.size() &&
                           digits.find(rest()[mark.size()]) != digits.npos;
      return follows && take(mark) && !take_all(digits).empty();
    };
    take_all("0123456789_");
    bool is_real = digits_after(".");
    for (const char* mark : {"e", "e+", "e-", "E", "E+", "E-"}) is_real |= digits_after(mark);
    std::string text = source_.substr(start, at_ - start);
    std::erase(text, '_');
    add(is_real ? Kind::real : Kind::integer, text);
  }

  void read_string() {
    const std::string_view quote = advance(1);
    std::string text;
    while (!take(quote)) {
      if (rest().empty()) error("a string has no end");
      if (take("\\")) {
        read_escape(text);
      } else {
        text += advance(1);
      }
    }
    add(Kind::string, text);
  }

  /// As in Python, a backslash that starts no escape stands for itself.
  void read_escape(std::string& text) {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest().empty() || take("\n")) return;
    if (const std::size_t at = letters.find(rest()[0]); at != letters.npos) {
      text += meanings[at];
      advance(1);
      return;
    }
    const std::size_t width = take("x") ? 2 : take("u") ? 4 : take("U") ? 8 : 0;
    const std::string_view number = rest().substr(0, width > 0 ? width : 3);
    std::uint32_t code = 0;
    const char* end =
        std::from_chars(number.data(), number.data() + number.size(), code, width > 0 ? 16 : 8).ptr;
    const auto length = static_cast<std::size_t>(end - number.data());
    if (length < width || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      error("an escape stands for no character");
    }
    advance(length);
    utf8::append(text, length == 0 ? U'\\' : code);
  }

  std::string source_;
  std::size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) { return Lexer(source).run(); }

}  // namespace tenslet::models::jinja
