// The texts that a user gives a command.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "line_reader.hpp"

namespace tenslet::cli {

/// Why the bytes are not UTF-8 text, if they are not.
std::optional<std::string> text_fault(std::string_view text);

/// Throws UsageError if one is not UTF-8.
void check_texts(const std::vector<std::string>& arguments);

/// What a `LineReader` reads, but for blank lines at its two ends, with each line ended by "\n".
class TrimmedText {
 public:
  explicit TrimmedText(const std::string& path) : lines_(path) {}

  /// The next line that is not blank, after any that are. Throws a FileError that names the line
  /// and the cause.
  std::optional<std::string> read();

 private:
  LineReader lines_;
  bool has_started_ = false;
};

/// The whole of that.
std::string text_from_file(const std::string& path);
/// With those blank lines.
std::string untrimmed_text_from_file(const std::string& path);

}  // namespace tenslet::cli
