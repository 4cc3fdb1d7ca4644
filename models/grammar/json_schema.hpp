// From a JSON Schema to the rule for values that are valid under it.
#pragma once

#include <string_view>

#include "grammar/json_syntax.hpp"

namespace tenslet::models {

enum class SchemaRoot : bool { any_value, object };

/// Throws as `GrammarCompiler::json_schema` does, with messages that start with `name`. The rule
/// may match nothing.
Rule schema_rule(JsonSyntax& syntax, std::string_view schema, std::string_view name,
                 SchemaRoot root);

}  // namespace tenslet::models
