// Throwing the library's errors, and printing its small types in their messages.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include <tenslet/device.hpp>
#include <tenslet/dtype.hpp>
#include <tenslet/error.hpp>
#include <tenslet/shape.hpp>

namespace tenslet {

template <class ErrorType = ArgumentError, class... Values>
[[noreturn]] void fail(fmt::format_string<const Values&...> message, const Values&... values) {
  throw ErrorType(fmt::format(message, values...));
}

/// A message names the operation, then what it expected and what it got.
template <class ErrorType = ArgumentError, class... Values>
void require(bool condition, fmt::format_string<const Values&...> message,
             const Values&... values) {
  if (!condition) [[unlikely]] {
    fail<ErrorType>(message, values...);
  }
}

struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }

  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace tenslet

template <>
struct fmt::formatter<tenslet::Dims> : tenslet::ToStringFormatter {};
template <>
struct fmt::formatter<tenslet::DType> : tenslet::ToStringFormatter {};
template <>
struct fmt::formatter<tenslet::Device> : tenslet::ToStringFormatter {};
