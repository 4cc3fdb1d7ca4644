// Cuts a template into text and the tokens inside its tags.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tenslet::models::jinja {

struct Token {
  /// A symbol is an operator, a bracket, or one of {{ }} {% %}. The last token is `end`.
  enum class Kind { text, name, string, integer, real, symbol, end };

  Kind kind;
  /// Of a string, what it stands for.
  std::string text;
  int line;
};

/// Handles spaces as Jinja does with trim_blocks and lstrip_blocks. `source` must be valid UTF-8.
/// Throws a FileError that gives the line.
std::vector<Token> lex(std::string_view source);

}  // namespace tenslet::models::jinja
