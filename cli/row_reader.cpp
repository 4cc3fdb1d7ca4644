#include "row_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include <tenslet/error.hpp>
#include <tenslet/files.hpp>

#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

constexpr std::int64_t max_row_bytes = 16'000'000;
/// As many as a spreadsheet has.
constexpr std::size_t max_columns = 16'384;
constexpr JsonLimits json_limits{.values = 100'000, .members = 4096};
constexpr std::string_view separators = ",;\t";

bool is_empty(const std::string& cell) { return cell.find_first_not_of(" \t\n") == cell.npos; }

}  // namespace

std::string trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(" \t\n") + 1));
}

std::string lowercase(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

RowReader::RowReader(const std::string& path, bool is_csv)
    : lines_(path, max_row_bytes), is_csv_(is_csv) {}

void RowReader::reject(std::string_view fault) const {
  throw FileError(fmt::format("{}: line {}: {}", lines_.name(), line_, fault));
}

std::optional<Line> RowReader::read_line() {
  const std::optional<Line> line = lines_.read();
  if (!line) return {};
  if (std::ssize(line->text) > max_row_bytes) {
    line_ = line->number;
    reject("it is past the limit of " + format_bytes(max_row_bytes));
  }
  if (const auto fault = text_fault(line->text)) lines_.fail_at(line->number, *fault);
  return line;
}

std::optional<RowReader::Row> RowReader::read() {
  while (const std::optional<Line> line = read_line()) {
    if (line->is_blank) continue;
    line_ = line->number;
    if (!is_csv_) return parse_json(line->text);
    if (header_.empty()) {
      read_header(line->text);
      continue;
    }
    std::vector<std::string> cells = read_cells(line->text);
    if (std::ranges::all_of(cells, is_empty)) continue;
    if (header_.size() == 1 && cells.size() > 1 && !is_empty(cells[1])) {
      reject(
          fmt::format("it has {} cells, but the header is only \"{}\". Remove any title above the "
                      "header, or put a cell that holds '{}' in quotes",
                      cells.size(), excerpt(header_[0]), separator_));
    }
    if (cells.size() < header_.size() ||
        !std::all_of(cells.begin() + std::ssize(header_), cells.end(), is_empty)) {
      reject(fmt::format("it has {}, but the header has {}. Put a cell that holds '{}' in quotes",
                         count_of(std::ssize(cells), "cell"), header_.size(), separator_));
    }
    Row::object_t row;
    row.reserve(header_.size());
    for (std::size_t at = 0; at < header_.size(); ++at) {
      if (!header_[at].empty()) row.emplace_back(header_[at], std::move(cells[at]));
    }
    return Row(std::move(row));
  }
  return {};
}

void RowReader::read_header(std::string_view line) {
  // Spreadsheets take this line to name the separator.
  if (line.size() == 5 && line.starts_with("sep=")) return;
  separator_ = *std::ranges::max_element(separators, {},
                                         [&](char mark) { return std::ranges::count(line, mark); });
  std::set<std::string> names;
  for (const std::string& cell : read_cells(line)) {
    const std::string name = lowercase(trimmed(cell));
    if (!name.empty() && !names.insert(name).second) {
      reject(fmt::format("the header has two columns called \"{}\"", name));
    }
    header_.push_back(name);
  }
  while (!header_.empty() && header_.back().empty()) header_.pop_back();
}

std::vector<std::string> RowReader::read_cells(std::string_view line) {
  std::vector<std::string> cells(1);
  bool is_quoted = false;
  bool was_quoted = false;
  bool has_text = false;
  while (true) {
    for (std::size_t at = 0; at < line.size(); ++at) {
      const char byte = line[at];
      if (is_quoted) {
        const bool is_doubled = byte == '"' && line.substr(at).starts_with("\"\"");
        is_quoted = byte != '"' || is_doubled;
        if (is_quoted) cells.back() += byte;
        if (is_doubled) ++at;
      } else if (byte == separator_) {
        if (cells.size() == max_columns)
          reject(fmt::format("it has more than {} cells", max_columns));
        cells.emplace_back();
        was_quoted = has_text = false;
      } else if (was_quoted) {
        if (byte != ' ')
          reject("a cell goes on after its closing quote. Double a quote within one");
      } else if (byte == '"' && !has_text) {
        cells.back().clear();
        is_quoted = was_quoted = true;
      } else {
        cells.back() += byte;
        has_text |= byte != ' ' && byte != '\t';
      }
    }
    if (!is_quoted) return cells;
    const std::optional<Line> next = read_line();
    if (!next || std::ssize(cells.back()) > max_row_bytes) reject("a cell's quote is never closed");
    cells.back() += '\n';
    line = next->text;
  }
}

RowReader::Row RowReader::parse_json(std::string_view line) const {
  const std::string place = fmt::format("{}: line {}", lines_.name(), line_);
  Row row;
  try {
    row = Row::parse(bounded_json(std::string(line), place, json_limits));
  } catch (const Row::parse_error& error) {
    reject(fmt::format(
        "it is not one JSON object on one line: the fault is at byte {}{}", error.byte,
        line.starts_with('[') ? ". To turn a list into JSON Lines, use jq -c '.[]'" : ""));
  } catch (const Row::out_of_range&) {
    reject("it holds a number that is too large");
  }
  if (!row.is_object()) reject("it is not a JSON object. JSON Lines has one on each line");
  return row;
}

}  // namespace tenslet::cli
