#include "text/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "fail.hpp"
#include "text/unicode_tables.hpp"

namespace tenslet::models {
namespace {

constexpr char32_t first_non_ascii = 0x80;

/// The run of a sorted table that spans `code`, or null.
template <class Run, std::size_t count>
const Run* find_run(const Run (&table)[count], char32_t code) {
  if (code < table[0].first) return nullptr;
  // Nearly all of most texts is ASCII, which lies within the first few runs of every table.
  const Run* run = code < first_non_ascii
                       ? std::ranges::find_if(table, [&](const Run& r) { return code <= r.last; })
                       : std::ranges::lower_bound(table, code, {}, &Run::last);
  return run != std::end(table) && run->first <= code ? run : nullptr;
}

template <std::size_t count>
bool contains(const unicode::Range (&table)[count], char32_t code) {
  return find_run(table, code) != nullptr;
}

// Unicode never changes a combining class or a decomposition, so any version of utf8proc gives the
// same for the characters in the tables.

int combining_class(char32_t code) {
  if (!contains(unicode::ordered_marks, code)) return 0;
  return utf8proc_get_property(static_cast<utf8proc_int32_t>(code))->combining_class;
}

void append_decomposed(char32_t code, std::u32string& text) {
  if (!contains(unicode::composites, code)) return text.push_back(code);
  std::array<utf8proc_int32_t, 8> parts{};
  const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                             parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  text.append(parts.begin(), parts.begin() + count);
}

/// Finishes NFD on decomposed text, and drops the accents.
void drop_accents(std::u32string& text) {
  const auto is_accent = [](char32_t code) { return contains(unicode::accents, code); };
  const auto is_ordered = [](char32_t code) { return combining_class(code) > 0; };
  // An accent of class zero must stay while the marks are sorted, since it divides their runs.
  std::erase_if(text, [&](char32_t code) { return is_ordered(code) && is_accent(code); });
  for (auto run = text.begin(); (run = std::find_if(run, text.end(), is_ordered)) != text.end();) {
    const auto end = std::find_if_not(run, text.end(), is_ordered);
    std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
  std::erase_if(text, is_accent);
}

std::u32string to_lowercase(std::u32string_view text) {
  constexpr char32_t dotted_capital_i = 0x130;
  constexpr char32_t dot_above = 0x307;
  std::u32string lower;
  lower.reserve(text.size());
  for (const char32_t code : text) {
    const unicode::CaseRun* run = find_run(unicode::capitals, code);
    const bool capital = run != nullptr && (code - run->first) % run->step == 0;
    lower.push_back(capital ? code + run->offset : code);
    // The one letter whose lower case is two code points.
    if (code == dotted_capital_i) lower.push_back(dot_above);
  }
  return lower;
}

}  // namespace

std::u32string decode_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  std::u32string codes;
  codes.reserve(text.size());
  for (utf8proc_ssize_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t used = utf8proc_iterate(bytes + at, std::ssize(text) - at, &code);
    if (used < 0) fail<ArgumentError>("byte {} (0x{:02X}) is not valid UTF-8", at + 1, bytes[at]);
    codes.push_back(code);
    at += used;
  }
  return codes;
}

bool is_space(char32_t code) { return contains(unicode::spaces, code); }

bool is_punctuation(char32_t code) { return contains(unicode::punctuation, code); }

bool is_word_character(char32_t code) {
  // The joiners, and the circled and squared letters, which are symbols by category.
  constexpr unicode::Range others[] = {{0x200C, 0x200D},
                                       {0x24B6, 0x24E9},
                                       {0x1F130, 0x1F149},
                                       {0x1F150, 0x1F169},
                                       {0x1F170, 0x1F189}};
  const std::string_view category = utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
  return category[0] == 'L' || category[0] == 'M' || category == "Nd" || category == "Nl" ||
         category == "Pc" || contains(others, code);
}

std::u32string Normalizer::operator()(std::u32string_view text) const {
  std::u32string result;
  result.reserve(text.size());
  for (char32_t code : text) {
    if (clean && contains(unicode::controls, code)) continue;
    if (clean && is_space(code)) code = ' ';
    const bool spaced = space_ideographs && contains(unicode::ideographs, code);
    if (spaced) result.push_back(' ');
    if (strip_accents) {
      append_decomposed(code, result);
    } else {
      result.push_back(code);
    }
    if (spaced) result.push_back(' ');
  }
  if (strip_accents) drop_accents(result);
  return lowercase ? to_lowercase(result) : result;
}

}  // namespace tenslet::models
