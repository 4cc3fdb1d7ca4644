#include "texts.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include "command.hpp"

namespace tenslet::cli {
namespace {

std::optional<Line> read_checked(LineReader& reader) {
  const std::optional<Line> line = reader.read();
  if (const auto fault = text_fault(line ? line->text : "")) reader.fail_at(line->number, *fault);
  return line;
}

}  // namespace

std::optional<std::string> text_fault(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (utf8proc_ssize_t at = 0; at < std::ssize(text);) {
    if (bytes[at] == 0) {
      return fmt::format("byte {} is zero, as in UTF-16 or binary data", at + 1);
    }
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t used =
        bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (used < 0) return fmt::format("byte {} (0x{:02X}) is not valid UTF-8", at + 1, bytes[at]);
    at += used;
  }
  return std::nullopt;
}

void check_texts(const std::vector<std::string>& arguments) {
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    if (const auto fault = text_fault(arguments[at])) {
      throw UsageError(fmt::format("text {}: {}", at + 1, *fault));
    }
  }
}

std::optional<std::string> TrimmedText::read() {
  std::string text;
  while (const std::optional<Line> line = read_checked(lines_)) {
    has_started_ |= !line->is_blank;
    if (has_started_) text.append(line->text).push_back('\n');
    if (!line->is_blank) return text;
  }
  return std::nullopt;
}

std::string text_from_file(const std::string& path) {
  TrimmedText pieces(path);
  std::string text;
  while (const std::optional<std::string> piece = pieces.read()) text += *piece;
  return text;
}

std::string untrimmed_text_from_file(const std::string& path) {
  LineReader reader(path);
  std::string text;
  while (const std::optional<Line> line = read_checked(reader))
    text.append(line->text).push_back('\n');
  return text;
}

}  // namespace tenslet::cli
