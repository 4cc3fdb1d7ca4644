#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bitset>

#include "text/unicode_tables.hpp"

namespace tenslet::models::unicode {
namespace {

/// The run of a sorted table that spans `code`, or null.
template <const auto& table>
const auto* find_run(char32_t code) {
  const auto* run = std::ranges::lower_bound(table, code, {}, [](const auto& r) { return r.last; });
  return run != std::end(table) && run->first <= code ? run : nullptr;
}

/// Nearly all text is in the first plane, where a bit answers without a search.
template <const auto& table>
bool contains(char32_t code) {
  constexpr char32_t plane_size = 0x10000;
  static const std::bitset<plane_size> first_plane = [] {
    std::bitset<plane_size> bits;
    for (const auto& run : table) {
      for (char32_t at = run.first; at <= run.last && at < plane_size; ++at) bits[at] = true;
    }
    return bits;
  }();
  return code < plane_size ? first_plane[code] : find_run<table>(code) != nullptr;
}

}  // namespace

bool is_control(char32_t code) { return contains<controls>(code); }
bool is_space(char32_t code) { return contains<spaces>(code); }
bool is_punctuation(char32_t code) { return contains<punctuation>(code); }
bool is_number(char32_t code) { return contains<numbers>(code); }
bool is_ideograph(char32_t code) { return contains<ideographs>(code); }
bool is_mark(char32_t code) { return contains<marks>(code); }
bool is_accent(char32_t code) { return contains<accents>(code); }

char32_t lowercase(char32_t code) {
  if (!contains<capitals>(code)) return code;
  const CaseRun& run = *find_run<capitals>(code);
  return (code - run.first) % run.step == 0 ? code + run.offset : code;
}

// Unicode never changes a combining class or a decomposition, so any version of utf8proc gives the
// same for the characters in the tables.

int combining_class(char32_t code) {
  if (!contains<ordered_marks>(code)) return 0;
  return utf8proc_get_property(static_cast<utf8proc_int32_t>(code))->combining_class;
}

void decompose(char32_t code, bool compatibility, std::u32string& parts) {
  parts.assign(1, code);
  compatibility = compatibility && contains<variants>(code);
  if (!compatibility && !contains<composites>(code)) return;
  // The longest is that of U+FDFA.
  std::array<utf8proc_int32_t, 18> codes{};
  const int options = UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0);
  const auto count =
      utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), codes.data(), codes.size(),
                              static_cast<utf8proc_option_t>(options), nullptr);
  parts.assign(codes.begin(), codes.begin() + count);
}

std::optional<char32_t> compose(char32_t first, char32_t second) {
  constexpr char32_t first_mark = 0x300;
  // This vowel lies just before Hangul's final consonants, and utf8proc 2.8 swallows it as one.
  constexpr char32_t hangul_o_yae = 0x11A7;
  if (second < first_mark || second == hangul_o_yae) return {};
  std::array pair{static_cast<utf8proc_int32_t>(first), static_cast<utf8proc_int32_t>(second)};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), pair.size(), options) != 1) return {};
  const auto code = static_cast<char32_t>(pair[0]);
  return contains<composites>(code) ? std::optional(code) : std::nullopt;
}

char32_t substitute(char32_t code) {
  return contains<substitutes>(code) ? find_run<substitutes>(code)->code : code;
}

}  // namespace tenslet::models::unicode
