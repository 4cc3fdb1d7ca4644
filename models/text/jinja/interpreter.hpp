// The part of Jinja that chat templates use, set up as transformers sets it up.
#pragma once

#include "text/jinja/syntax.hpp"
#include "text/jinja/value.hpp"

namespace tenslet::models::jinja {

/// How deep evaluation may recurse, through macros too.
inline constexpr int max_evaluation_depth = 400;

/// Call it while a Budget exists. Throws an ArgumentError or an UnsupportedError with the line.
String render(const Node& root, Namespace variables);

}  // namespace tenslet::models::jinja
