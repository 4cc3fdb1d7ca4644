#pragma once

#include <fmt/core.h>

#include <tenslet/error.hpp>

namespace tenslet::models {

template <class ErrorType, class... Values>
[[noreturn]] void fail(fmt::format_string<const Values&...> message, const Values&... values) {
  throw ErrorType(fmt::format(message, values...));
}

}  // namespace tenslet::models
