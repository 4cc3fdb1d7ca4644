// How each ToolFormat writes a call.
#pragma once

#include <string_view>

#include <tenslet/models/tool_calls.hpp>

namespace tenslet::models {

inline constexpr std::string_view tool_call_open = "<tool_call>";
inline constexpr std::string_view tool_call_close = "</tool_call>";

/// The member of a call that holds its arguments.
constexpr std::string_view arguments_key(ToolFormat format) {
  return format == ToolFormat::hermes ? "arguments" : "parameters";
}

}  // namespace tenslet::models
