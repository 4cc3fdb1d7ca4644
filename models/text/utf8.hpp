// Reading and writing UTF-8. Unless a function says otherwise, its text must be valid.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tenslet::models::utf8 {

inline constexpr std::string_view replacement = "\xEF\xBF\xBD";

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// The character at `at`, which moves past it.
inline char32_t next(std::string_view text, std::size_t& at) {
  const auto lead = static_cast<unsigned char>(text[at++]);
  if (lead < 0x80) return lead;
  const int more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  char32_t code = lead & (0x3F >> more);
  for (int count = 0; count < more; ++count) code = code << 6 | (text[at++] & 0x3F);
  return code;
}

/// The character before `at`, which moves to its start.
inline char32_t previous(std::string_view text, std::size_t& at) {
  while (is_continuation(text[--at])) continue;
  std::size_t start = at;
  return next(text, start);
}

inline void append(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xFF80 >> more | code >> 6 * more));
  for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) {
    text.push_back(static_cast<char>(0x80 | (code >> shift & 0x3F)));
  }
}

std::size_t count_characters(std::string_view text);

/// Bytes that belong together, in text that need not be valid.
struct Sequence {
  std::size_t length;
  /// How many bytes the whole character has, or zero if none starts so.
  std::size_t needed;
};

/// The longest start of `bytes` that could begin a character, as table 3-7 of Unicode has them.
Sequence first_sequence(std::string_view bytes);

/// How many of the first bytes are whole characters.
std::size_t valid_length(std::string_view bytes);

/// Throws an ArgumentError that gives the first bad byte's position, if there is one.
void require_valid(std::string_view bytes);

}  // namespace tenslet::models::utf8
