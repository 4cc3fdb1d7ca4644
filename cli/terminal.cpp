#include "terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdio>

namespace tenslet::cli {
namespace {

bool acts_on_terminal(utf8proc_int32_t code) {
  const bool separates_or_turns =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return separates_or_turns || utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
}

std::string escape(utf8proc_int32_t code) {
  if (code == '\n') return "\\n";
  if (code == '\t') return "\\t";
  return code < 0x80 ? fmt::format("\\x{:02X}", code) : fmt::format("\\u{:04X}", code);
}

}  // namespace

std::string printable(std::string_view text, std::size_t max_columns) {
  std::string result;
  for (std::size_t columns = 0; !text.empty();) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t used = utf8proc_iterate(bytes, std::ssize(text), &code);
    const bool escaped = used < 0 || acts_on_terminal(code);
    std::string shown(text.substr(0, std::max<utf8proc_ssize_t>(used, 1)));
    text.remove_prefix(shown.size());
    if (escaped) shown = used < 0 ? fmt::format("\\x{:02X}", bytes[0]) : escape(code);

    // A mark of no width counts too, or a heap of them would never be cut.
    columns += escaped ? shown.size() : std::max(utf8proc_charwidth(code), 1);
    if (columns > max_columns) return result + "...";
    result += shown;
  }
  return result;
}

std::string excerpt(std::string_view text, std::size_t max_columns) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return printable(text, max_columns);
}

void show(std::string_view text) {
  const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  while (is_terminal && !text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\n\t"));
    const std::string_view end = text.substr(line.size(), 1);
    fmt::print("{}{}", printable(line), end);
    text.remove_prefix(line.size() + end.size());
  }
  fmt::print("{}", text);
  std::fflush(stdout);
}

void note(std::string_view message) {
  std::string text = "tenslet: ";
  for (std::size_t start = 0; start <= message.size();) {
    const std::size_t end = std::min(message.find('\n', start), message.size());
    text += printable(message.substr(start, end - start)) + '\n';
    start = end + 1;
  }
  std::fputs(text.c_str(), stderr);
}

std::string format_bytes(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  double size = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMGT";
  for (; size >= 1000 && prefixes.size() > 1; size /= 1000) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}B", size, prefixes[0]);
}

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace tenslet::cli
