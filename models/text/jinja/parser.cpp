// Parses a template's tags.
#include <algorithm>
#include <initializer_list>
#include <utility>

#include "fail.hpp"
#include "text/jinja/expression_parser.hpp"
#include "text/jinja/syntax.hpp"

namespace tenslet::models::jinja {
namespace {

using Kind = Node::Kind;

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(lex(source)) {}

  /// Reads up to a tag that starts with one of `ends`, and leaves that word to be read next.
  Node block(std::initializer_list<std::string_view> ends) {
    const Nesting nesting(*this);
    std::vector<Node> statements;
    while (peek().kind != Token::Kind::end) {
      if (peek().kind == Token::Kind::text) {
        statements.push_back(literal(from_utf8(next().text)));
      } else if (take("{{")) {
        statements.push_back(tuple());
        expect("}}");
      } else {
        expect("{%");
        if (std::ranges::any_of(ends, [&](std::string_view word) { return sees(word); })) break;
        statements.push_back(statement());
        expect("%}");
      }
    }
    return make(Kind::block, "", std::move(statements));
  }

 private:
  /// The end of this tag, and the block after it.
  Node body(std::initializer_list<std::string_view> ends) {
    take(":");
    expect("%}");
    return block(ends);
  }

  /// A body with a scope of its own, and the word that ends it.
  Node captured_body(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    const bool was_at_top = std::exchange(at_top_, false);
    Node node = make_of(Kind::capture, "", body({end}));
    in_loop_ = was_in_loop;
    at_top_ = was_at_top;
    expect(end);
    return node;
  }

  Node statement() {
    if (take("if")) return branches();
    if (take("for")) return loop();
    if (take("set")) return assignment();
    if (take("macro")) return macro();
    // With this tag, transformers marks the assistant's part of the text.
    if (take("generation")) return captured_body("endgeneration");
    if (take("filter")) return filtered_body(filter(literal({})), "endfilter");
    if (in_loop_ && (sees("break") || sees("continue")))
      return make_of(Kind::loop_exit, next().text);
    for (const char* tag : {"autoescape", "block", "call", "extends", "from", "import", "include",
                            "print", "raw", "with"}) {
      if (sees(tag)) refuse(fmt::format("the tag '{}'", tag));
    }
    unexpected("a tag that may come here");
  }

  Node branches() {
    const Nesting nesting(*this);
    Node condition = tuple();
    Node first = body({"elif", "else", "endif"});
    const bool continues = take("elif");
    Node rest = continues ? branches() : take("else") ? body({"endif"}) : make_of(Kind::block, "");
    if (!continues) expect("endif");
    return make_of(Kind::conditional, "", std::move(condition), std::move(first), std::move(rest));
  }

  Node loop() {
    Node names = target();
    expect("in");
    Node items = disjunction();
    Node condition = take("if") ? expression() : literal(true);
    if (sees("recursive")) refuse("a recursive loop");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const bool was_at_top = std::exchange(at_top_, false);
    Node each = body({"else", "endfor"});
    in_loop_ = was_in_loop;
    Node otherwise = take("else") ? body({"endfor"}) : make_of(Kind::block, "");
    at_top_ = was_at_top;
    expect("endfor");
    return make_of(Kind::loop, "", std::move(names), std::move(items), std::move(condition),
                   std::move(each), std::move(otherwise));
  }

  /// A variable, or a tuple of targets.
  Node target() {
    const Nesting nesting(*this);
    std::vector<Node> parts;
    do {
      const bool is_group = take("(");
      parts.push_back(is_group ? target() : make_of(Kind::variable, expect_name()));
      if (is_group) expect(")");
    } while (take(","));
    return parts.size() == 1 ? std::move(parts[0]) : make(Kind::tuple, "", std::move(parts));
  }

  Node assignment() {
    Node names = target();
    if (names.kind == Kind::variable && take(".")) {
      names = make_of(Kind::attribute, expect_name(), std::move(names));
    }
    Node value = take("=") ? tuple() : filtered_body(literal({}), "endset");
    return make_of(Kind::assignment, "", std::move(names), std::move(value));
  }

  /// Reads any more filters after those in `chain`, and puts the body in place of its literal.
  Node filtered_body(Node chain, std::string_view end) {
    while (take("|")) chain = filter(std::move(chain));
    Node captured = captured_body(end);
    Node* operand = &chain;
    for (; operand->kind == Kind::filter; operand = operand->children.data()) {
      operand->height += captured.height;
    }
    *operand = std::move(captured);
    return chain;
  }

  Node macro() {
    // Its body sees only its arguments and the outermost variables.
    if (!at_top_) refuse("a macro inside a loop or another block with its own variables");
    const std::string name = expect_name();
    std::vector<Node> parts;
    expect("(");
    while (!take(")")) {
      const std::string parameter = expect_name();
      parts.push_back(make_of(Kind::keyword, parameter, take("=") ? expression() : literal({})));
      if (!sees(")")) expect(",");
    }
    parts.push_back(captured_body("endmacro"));
    return make(Kind::macro, name, std::move(parts));
  }

  [[noreturn]] void refuse(std::string_view what) const {
    fail<UnsupportedError>("line {}: {} is not supported", peek().line, what);
  }

  bool in_loop_ = false;
  bool at_top_ = true;
};

}  // namespace

Node parse(std::string_view source) {
  if (source.size() > max_template_bytes) {
    fail<FileError>("its {} bytes are past the limit of {}", source.size(), max_template_bytes);
  }
  return Parser(source).block({});
}

}  // namespace tenslet::models::jinja
