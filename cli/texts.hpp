// The texts that a user gives a command.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenslet::cli {

struct Texts {
  std::vector<std::string> texts;
  /// Where each came from, counting from one: its line, or its place among the arguments.
  std::vector<std::int64_t> numbers;
  bool from_file = false;
};

/// Why the bytes are not UTF-8 text, if they are not.
std::optional<std::string> text_fault(std::string_view bytes);

/// Throws UsageError if one is not UTF-8.
Texts texts_from_arguments(const std::vector<std::string>& arguments);

/// A text from each line of a UTF-8 file, or of standard input for "-". Lines end as they do on any
/// system, and blank ones are skipped. Throws a FileError that names the line and the cause.
Texts texts_from_file(const std::string& path);

/// The whole of such a file, but for blank lines at its two ends, with each line ended by "\n".
std::string text_from_file(const std::string& path);
/// With those blank lines.
std::string untrimmed_text_from_file(const std::string& path);

}  // namespace tenslet::cli
