// The texts that a user gives a command.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenslet::cli {

/// Why the bytes are not UTF-8 text, if they are not.
std::optional<std::string> text_fault(std::string_view text);

/// Throws UsageError if one is not UTF-8.
void check_texts(const std::vector<std::string>& arguments);

/// The whole of what a `LineReader` reads, but for blank lines at its two ends, with each line
/// ended by "\n". Throws a FileError that names the line and the cause.
std::string text_from_file(const std::string& path);
/// With those blank lines.
std::string untrimmed_text_from_file(const std::string& path);

}  // namespace tenslet::cli
