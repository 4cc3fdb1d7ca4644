#include "texts.hpp"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>

#include <tenslet/error.hpp>

#include "command.hpp"
#include "files.hpp"

namespace tenslet::cli {
namespace {

struct Scan {
  /// Why the bytes are not text, if they are not.
  std::optional<std::string> fault;
  bool blank = true;
};

Scan scan(std::string_view text) {
  constexpr utf8proc_int32_t byte_order_mark = 0xFEFF;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  Scan result;
  for (utf8proc_ssize_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t used = utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (used < 0) return {fmt::format("byte {} (0x{:02X}) is not valid UTF-8", at + 1, bytes[at])};
    if (code == 0) return {fmt::format("byte {} is zero, as in UTF-16 or binary data", at + 1)};
    result.blank &= code == '\t' || code == '\v' || code == '\f' || code == byte_order_mark ||
                    utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
    at += used;
  }
  return result;
}

/// Stops after a zero byte, which is an error anyway, so that no binary file is read to its end.
std::string read_all(std::FILE* file, const std::string& name) {
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file)) {
    bytes.append(block.data(), count);
    if (bytes.find('\0', bytes.size() - count) != std::string::npos) break;
  }
  if (std::ferror(file) != 0) fail_to("read", name);
  return bytes;
}

/// Calls `visit` with each line, its number, and whether it is blank. Not all may be.
template <class Visit>
void for_each_line(const std::string& path, Visit visit) {
  const std::string name = path == "-" ? "standard input" : path;
  const std::string bytes = read_all(path == "-" ? stdin : open_to_read(path).get(), name);
  std::string_view rest = bytes;
  if (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF")) {
    throw FileError(name + ": line 1: it starts with the mark of UTF-16. Save it as UTF-8");
  }
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);

  bool has_text = false;
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(std::min<std::size_t>(rest.starts_with("\r\n") ? 2 : 1, rest.size()));

    const auto [fault, blank] = scan(line);
    if (fault)
      throw FileError(fmt::format("{}: line {}: {}. Save it as UTF-8", name, number, *fault));
    visit(line, number, blank);
    has_text |= !blank;
  }
  if (!has_text) throw FileError(name + ": holds no text");
}

}  // namespace

std::optional<std::string> text_fault(std::string_view bytes) { return scan(bytes).fault; }

Texts texts_from_arguments(const std::vector<std::string>& arguments) {
  Texts result{.texts = arguments};
  for (const std::string& text : arguments) {
    result.numbers.push_back(std::ssize(result.numbers) + 1);
    if (const auto fault = text_fault(text)) {
      throw UsageError(fmt::format("text {}: {}", result.numbers.back(), *fault));
    }
  }
  return result;
}

Texts texts_from_file(const std::string& path) {
  Texts result{.from_file = true};
  for_each_line(path, [&](std::string_view line, std::int64_t number, bool blank) {
    if (blank) return;
    result.texts.emplace_back(line);
    result.numbers.push_back(number);
  });
  return result;
}

std::string text_from_file(const std::string& path) {
  std::string text;
  std::size_t end = 0;
  for_each_line(path, [&](std::string_view line, std::int64_t, bool blank) {
    if (text.empty() && blank) return;
    text.append(line).push_back('\n');
    if (!blank) end = text.size();
  });
  text.resize(end);
  return text;
}

std::string untrimmed_text_from_file(const std::string& path) {
  std::string text;
  for_each_line(
      path, [&](std::string_view line, std::int64_t, bool) { text.append(line).push_back('\n'); });
  return text;
}

}  // namespace tenslet::cli
