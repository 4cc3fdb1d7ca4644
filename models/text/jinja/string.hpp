// Python's strings: sequences of code points. Each also remembers whether it came from the template
// or from its input, however it is later cut and joined.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace tenslet::models::jinja {

/// The bit that marks a character of the input.
inline constexpr char32_t input_mark = 0x80000000;

constexpr char32_t code_of(char32_t character) { return character & ~input_mark; }

/// Compares characters without their marks.
struct MarkedTraits : std::char_traits<char32_t> {
  static constexpr bool eq(char32_t a, char32_t b) { return code_of(a) == code_of(b); }
  static constexpr bool lt(char32_t a, char32_t b) { return code_of(a) < code_of(b); }

  static constexpr int compare(const char32_t* a, const char32_t* b, std::size_t count) {
    const auto [left, right] = std::mismatch(a, a + count, b, eq);
    return left == a + count ? 0 : lt(*left, *right) ? -1 : 1;
  }

  static constexpr const char32_t* find(const char32_t* text, std::size_t count, char32_t sought) {
    const char32_t* found =
        std::find_if(text, text + count, [=](char32_t other) { return eq(other, sought); });
    return found == text + count ? nullptr : found;
  }
};

using String = std::basic_string<char32_t, MarkedTraits>;
using StringView = std::basic_string_view<char32_t, MarkedTraits>;

/// `text` must be valid UTF-8.
String from_utf8(std::string_view text, bool is_input = false);
std::string to_utf8(StringView text);

/// Appends within the budget and the limit of length.
void append(String& text, StringView more);
/// As StringView::find, within the budget.
std::size_t find(StringView text, StringView sought, std::size_t from = 0);

/// As Python's str.isspace.
bool is_space(char32_t character);

}  // namespace tenslet::models::jinja
