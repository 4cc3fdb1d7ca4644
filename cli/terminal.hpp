// Writing for people. Text from users, files and servers goes through `printable` first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace tenslet::cli {

/// The text with escapes in place of whatever a terminal would act on: control characters, marks
/// that reverse the text's direction, and bytes that are not UTF-8. Past `max_columns`, it is cut.
std::string printable(std::string_view text,
                      std::size_t max_columns = std::numeric_limits<std::size_t>::max());

/// The start of a text as `printable` gives it, without its indentation.
std::string excerpt(std::string_view text, std::size_t max_columns = 96);

/// Writes a model's text to standard output, at once. A file or a pipe gets it as it is. A terminal
/// gets no control character but line breaks and tabs.
void show(std::string_view text);

/// Writes "tenslet: message" to standard error. Only its line breaks are kept as they are.
void note(std::string_view message);

/// "90.9 MB".
std::string format_bytes(std::int64_t bytes);

/// "1 text", "2 texts".
std::string count_of(std::int64_t count, std::string_view noun);

}  // namespace tenslet::cli
