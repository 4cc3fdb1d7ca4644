#include "text/jinja/expression_parser.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "fail.hpp"

namespace tenslet::models::jinja {
namespace {

using Kind = Node::Kind;

/// From the loosest to the tightest. Between `and` and + come `not` and the comparisons.
constexpr std::array<std::array<std::string_view, 4>, 6> operators{
    {{"or"}, {"and"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr int level_of_sums = 2;

[[noreturn]] void too_deep(int line) {
  fail<FileError>("line {}: it nests deeper than the limit of {}", line, max_syntax_depth);
}

template <class Number>
Value read_number(const Token& token) {
  Number number{};
  const char* end = token.text.data() + token.text.size();
  if (std::from_chars(token.text.data(), end, number).ec != std::errc()) {
    fail<FileError>("line {}: the number {:.40} is out of range", token.line, token.text);
  }
  return number;
}

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(parser.depth_) {
  if (++depth_ > max_syntax_depth) too_deep(parser.peek().line);
}

const Token& ExpressionParser::peek(std::size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++at_;
  return token;
}

bool ExpressionParser::sees(std::string_view word, std::size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) &&
         token.text == word;
}

bool ExpressionParser::take(std::string_view word) {
  if (!sees(word)) return false;
  ++at_;
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!take(word)) unexpected(fmt::format("'{}'", word));
}

std::string ExpressionParser::expect_name() {
  // Names are compared and copied in each step, which must take a bounded time.
  constexpr std::size_t longest = 100;
  if (peek().kind != Token::Kind::name || peek().text.size() > longest) unexpected("a name");
  return next().text;
}

void ExpressionParser::unexpected(std::string_view expected) const {
  const bool ended = peek().kind == Token::Kind::end;
  fail<FileError>("line {}: expected {}, but found {}", peek().line, expected,
                  ended ? "the end" : fmt::format("'{:.40}'", peek().text));
}

Node ExpressionParser::literal(Value value) const {
  return {.line = peek().line, .value = std::move(value)};
}

Node ExpressionParser::make(Kind kind, std::string name, std::vector<Node> children) const {
  Node node{kind, children.empty() ? peek().line : children[0].line, std::move(name)};
  for (const Node& child : children) node.height = std::max(node.height, child.height + 1);
  if (node.height > max_syntax_depth) too_deep(peek().line);
  node.children = std::move(children);
  return node;
}

Node ExpressionParser::tuple() {
  Node first = expression();
  if (!sees(",")) return first;
  std::vector<Node> items;
  items.push_back(std::move(first));
  while (take(",") && !sees(")") && !sees("}}") && !sees("%}")) items.push_back(expression());
  return make(Kind::tuple, "", std::move(items));
}

Node ExpressionParser::expression() {
  const Nesting nesting(*this);
  Node result = disjunction();
  while (take("if")) {
    Node condition = disjunction();
    Node otherwise = take("else") ? expression() : literal({});
    result = make_of(Kind::conditional, "", std::move(condition), std::move(result),
                     std::move(otherwise));
  }
  return result;
}

Node ExpressionParser::binary(int level) {
  const auto operand = [&] {
    if (level + 1 == level_of_sums) return negation();
    if (level + 1 < std::ssize(operators)) return binary(level + 1);
    Node node = unary();
    while (sees("|") || sees("is")) {
      node = next().text == "|" ? filter(std::move(node)) : test(std::move(node));
    }
    return node;
  };
  Node left = operand();
  while (std::ranges::any_of(operators[level], [&](std::string_view word) { return sees(word); })) {
    const std::string& operation = next().text;
    Node right = operand();
    left = make_of(Kind::binary, operation, std::move(left), std::move(right));
  }
  return left;
}

Node ExpressionParser::negation() {
  if (!take("not")) return comparison();
  const Nesting nesting(*this);
  return make_of(Kind::unary, "not", negation());
}

Node ExpressionParser::comparison() {
  constexpr std::array words{"==", "!=", "<", "<=", ">", ">=", "in"};
  std::vector<Node> parts;
  parts.push_back(binary(level_of_sums));
  while (true) {
    const bool negated = sees("in", 1) && take("not");
    if (std::ranges::none_of(words, [&](const char* word) { return sees(word); })) break;
    const std::string operation = (negated ? "not " : "") + next().text;
    parts.push_back(make_of(Kind::keyword, operation, binary(level_of_sums)));
  }
  return parts.size() == 1 ? std::move(parts[0]) : make(Kind::comparison, "", std::move(parts));
}

Node ExpressionParser::unary() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Nesting nesting(*this);
  const std::string& sign = next().text;
  return make_of(Kind::unary, sign, unary());
}

Node ExpressionParser::primary() {
  if (take("true") || take("True")) return literal(true);
  if (take("false") || take("False")) return literal(false);
  if (take("none") || take("None")) return literal(None());
  if (peek().kind == Token::Kind::name) return make_of(Kind::variable, expect_name());
  if (peek().kind == Token::Kind::integer) return literal(read_number<std::int64_t>(next()));
  if (peek().kind == Token::Kind::real) return literal(read_number<double>(next()));
  if (peek().kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += next().text;
    return literal(from_utf8(text));
  }
  if (take("(")) {
    Node inner = sees(")") ? make_of(Kind::tuple, "") : tuple();
    expect(")");
    return inner;
  }
  const bool is_dict = take("{");
  if (!is_dict && !take("[")) unexpected("an expression");
  const std::string_view close = is_dict ? "}" : "]";
  std::vector<Node> items;
  while (!take(close)) {
    items.push_back(expression());
    if (is_dict) {
      expect(":");
      items.push_back(expression());
    }
    if (!sees(close)) expect(",");
  }
  return make(is_dict ? Kind::dict : Kind::list, "", std::move(items));
}

Node ExpressionParser::postfix(Node node) {
  while (true) {
    if (sees("(")) {
      node = make(Kind::call, "", arguments(std::move(node)));
    } else if (take("[")) {
      node = subscript(std::move(node));
    } else if (!take(".")) {
      return node;
    } else if (peek().kind == Token::Kind::integer) {
      node = make_of(Kind::item, "", std::move(node), primary());
    } else {
      node = make_of(Kind::attribute, expect_name(), std::move(node));
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  std::vector<Node> parts;
  parts.push_back(std::move(object));
  if (sees("]")) unexpected("an expression");
  do {
    parts.push_back(sees(":") || sees("]") ? literal(None()) : expression());
  } while (parts.size() < 4 && take(":"));
  expect("]");
  if (parts.size() == 2) return make(Kind::item, "", std::move(parts));
  parts.resize(4, literal(None()));
  return make(Kind::slice, "", std::move(parts));
}

Node ExpressionParser::filter(Node operand) {
  const std::string name = expect_name();
  return make(Kind::filter, name, arguments(std::move(operand)));
}

Node ExpressionParser::test(Node operand) {
  const Nesting nesting(*this);
  const bool negated = take("not");
  const std::string name = expect_name();
  // One argument needs no parentheses.
  const bool has_bare_argument =
      sees("[") || sees("{") ||
      (peek().kind != Token::Kind::symbol && !sees("else") && !sees("or") && !sees("and"));
  std::vector<Node> all = arguments(std::move(operand));
  if (has_bare_argument) all.push_back(postfix(primary()));
  Node node = make(Kind::test, name, std::move(all));
  if (negated) return make_of(Kind::unary, "not", std::move(node));
  return node;
}

std::vector<Node> ExpressionParser::arguments(Node first) {
  std::vector<Node> all;
  all.push_back(std::move(first));
  if (!take("(")) return all;
  while (!take(")")) {
    if (sees("*") || sees("**")) {
      const std::string& stars = next().text;
      all.push_back(make_of(Kind::keyword, stars, expression()));
    } else if (sees("=", 1)) {
      const std::string name = expect_name();
      expect("=");
      all.push_back(make_of(Kind::keyword, name, expression()));
    } else {
      all.push_back(expression());
    }
    if (!sees(")")) expect(",");
  }
  return all;
}

}  // namespace tenslet::models::jinja
