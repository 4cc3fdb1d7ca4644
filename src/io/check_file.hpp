#pragma once

#include <algorithm>
#include <string>

#include "base/check.hpp"
#include "io/file.hpp"

namespace tenslet::io {

/// Unless `condition` holds, throws a FileError that starts with the file's name.
template <class... Values>
void check(bool condition, const InputFile& file, fmt::format_string<const Values&...> message,
           const Values&... values) {
  if (condition) return;
  std::string cause = fmt::format(message, values...);
  // A zero byte in a tensor's name would end the message early.
  std::ranges::replace(cause, '\0', '?');
  fail<FileError>("{}: {}", file.name(), cause);
}

}  // namespace tenslet::io
