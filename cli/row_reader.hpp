// The rows of a JSON Lines or CSV file, one at a time.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "line_reader.hpp"

namespace tenslet::cli {

/// Passes over blank lines, and over rows of empty cells. Throws a FileError that names the line.
class RowReader {
 public:
  /// An object. A CSV row's keys are the header's names, in lower case, and its values are strings.
  using Row = nlohmann::ordered_json;

  /// A CSV file's header decides whether commas, semicolons or tabs part its cells.
  RowReader(const std::string& path, bool is_csv);

  /// Nothing at the end.
  std::optional<Row> read();
  /// About the row that was read last.
  [[noreturn]] void reject(std::string_view fault) const;

 private:
  std::optional<Line> read_line();
  void read_header(std::string_view line);
  /// Reads on, while a cell's quotes are open.
  std::vector<std::string> read_cells(std::string_view line);
  Row parse_json(std::string_view line) const;

  LineReader lines_;
  bool is_csv_;
  /// Where the row started.
  std::int64_t line_ = 0;
  char separator_ = '\0';
  std::vector<std::string> header_;
};

/// Without the blanks at its two ends.
std::string trimmed(std::string_view text);
/// Only ASCII letters change.
std::string lowercase(std::string text);

}  // namespace tenslet::cli
