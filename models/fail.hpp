#pragma once

#include <fmt/core.h>

#include <string>

#include <tenslet/error.hpp>

namespace tenslet::models {

template <class ErrorType, class... Values>
[[noreturn]] void fail(fmt::format_string<const Values&...> message, const Values&... values) {
  std::string text = fmt::format(message, values...);
  // A zero byte in a name from a file would end the message before its cause.
  for (char& byte : text) byte = byte == '\0' ? '?' : byte;
  throw ErrorType(text);
}

}  // namespace tenslet::models
