// Parses what is inside a tag, by recursive descent.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/lexer.hpp"
#include "text/jinja/syntax.hpp"

namespace tenslet::models::jinja {

class ExpressionParser {
 protected:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  /// Counts one level of recursion while it exists.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  const Token& peek(std::size_t ahead = 0) const;
  const Token& next();
  /// Whether that name or symbol is next, or as far ahead.
  bool sees(std::string_view word, std::size_t ahead = 0) const;
  bool take(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void unexpected(std::string_view expected) const;

  Node literal(Value value) const;
  Node make(Node::Kind kind, std::string name, std::vector<Node> children) const;
  template <class... Children>
  Node make_of(Node::Kind kind, std::string name, Children... children) const {
    std::vector<Node> all;
    (all.push_back(std::move(children)), ...);
    return make(kind, std::move(name), std::move(all));
  }

  /// One expression, or several with commas between them.
  Node tuple();
  Node expression();
  /// An expression without `if`.
  Node disjunction() { return binary(0); }
  /// A filter's name and arguments, applied to `operand`.
  Node filter(Node operand);

 private:
  Node binary(int level);
  Node negation();
  Node comparison();
  Node unary();
  Node primary();
  Node postfix(Node node);
  Node subscript(Node object);
  Node test(Node operand);
  /// `first`, and the arguments in parentheses if they follow.
  std::vector<Node> arguments(Node first);

  std::vector<Token> tokens_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace tenslet::models::jinja
