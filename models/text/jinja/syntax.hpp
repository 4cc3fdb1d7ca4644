// A template as a tree.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace tenslet::models::jinja {

/// The most bytes in a template. The longest in use have some 20,000.
inline constexpr std::size_t max_template_bytes = 1'000'000;
/// How deep a template's tags and expressions may nest.
inline constexpr int max_syntax_depth = 200;

struct Node {
  /// Each is followed by what its `children` are.
  enum class Kind {
    literal,      ///< None. It is `value`.
    variable,     ///< None.
    list,         ///< The items.
    tuple,        ///< The items.
    dict,         ///< Keys and values in turn.
    attribute,    ///< The object.
    item,         ///< The object and the key.
    slice,        ///< The object, and the start, stop and step.
    call,         ///< The function, and the arguments.
    filter,       ///< The arguments, of which the first is what is filtered.
    test,         ///< Likewise.
    keyword,      ///< The value of the argument or parameter `name`, which may be * or **.
    unary,        ///< The operand of -, + or not.
    binary,       ///< The operands of arithmetic, and, or or.
    comparison,   ///< The first operand, then a `keyword` for each operator and its next operand.
    conditional,  ///< The condition and two results, which may be blocks.
    block,        ///< Statements, and expressions to print.
    capture,      ///< A block, whose output is the value.
    loop,         ///< The target, the items, a condition on each, the body, and the else block.
    loop_exit,    ///< None. It is break or continue.
    assignment,   ///< The target and the value.
    macro,        ///< A `keyword` for each parameter, and then the body as a `capture`.
  };

  Kind kind = Kind::literal;
  int line = 0;
  /// Of the variable, attribute, filter, operator and so on.
  std::string name{};
  std::vector<Node> children{};
  Value value{};
  /// The most nodes on a way down from here.
  int height = 1;
};

/// Gives a block. Throws a FileError that gives the line, or an UnsupportedError that names a tag.
Node parse(std::string_view source);

}  // namespace tenslet::models::jinja
