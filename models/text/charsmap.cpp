// SentencePiece's precompiled normalizer. Its table is a 32-bit count of bytes, a double-array trie
// of that size in Darts' format, and then the replacements, each ended by a zero.
#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "text/normalizers.hpp"

namespace tenslet::models {
namespace {

/// The longest of NFKC's takes 33.
constexpr std::size_t max_replacement_bytes = 64;

std::string decode_base64(const Json& value) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t bits = 0;
  int count = 0;
  for (const char letter : value.string()) {
    if (letter == '=') break;
    const std::size_t digit = digits.find(letter);
    if (digit == digits.npos) value.reject("Base64");
    bits = bits << 6 | static_cast<std::uint32_t>(digit);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(static_cast<char>(bits >> count));
  }
  return bytes;
}

class Charsmap {
 public:
  explicit Charsmap(const Json& value) {
    const std::string table = value.is_null() ? "" : decode_base64(value);
    if (table.empty()) return;
    std::uint32_t trie_bytes = 0;
    std::memcpy(&trie_bytes, table.data(), std::min(table.size(), sizeof(trie_bytes)));
    if (trie_bytes < sizeof(std::uint32_t) || sizeof(trie_bytes) + trie_bytes > table.size()) {
      value.reject("a whole table of SentencePiece's");
    }
    units_.resize(trie_bytes / sizeof(std::uint32_t));
    std::memcpy(units_.data(), &table[sizeof(trie_bytes)], units_.size() * sizeof(std::uint32_t));
    replacements_ = table.substr(sizeof(trie_bytes) + trie_bytes);
    if (utf8::valid_length(replacements_) < replacements_.size()) value.reject("a table in UTF-8");
    for (std::size_t at = 0; at < replacements_.size();) {
      const std::size_t length = std::strlen(&replacements_[at]);
      if (length > max_replacement_bytes) value.reject("a table of short replacements");
      at += length + 1;
    }
  }

  void operator()(const TextView& text, Text& result) const {
    utf8proc_int32_t state = 0;
    utf8proc_int32_t before = 0;
    std::size_t start = 0;
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t end = at;
      const auto code = static_cast<utf8proc_int32_t>(utf8::next(text.bytes, at));
      if (end > 0 && utf8proc_grapheme_break_stateful(before, code, &state)) {
        map_grapheme(text.slice(start, end), result);
        start = end;
      }
      before = code;
    }
    map_grapheme(text.slice(start, text.size()), result);
  }

 private:
  /// As in `tokenizers`, a short grapheme is replaced whole, and another a character at a time.
  void map_grapheme(const TextView& grapheme, Text& result) const {
    constexpr std::size_t longest_whole = 5;
    if (grapheme.size() <= longest_whole && replace(grapheme, result)) return;
    for (std::size_t at = 0; at < grapheme.size();) {
      const std::size_t start = at;
      utf8::next(grapheme.bytes, at);
      const TextView character = grapheme.slice(start, at);
      if (!replace(character, result)) result.append(character);
    }
  }

  bool replace(const TextView& text, Text& result) const {
    const std::optional<std::string_view> replacement = find(text.bytes);
    if (!replacement) return false;
    // Each new character takes the origin of the old one in its place, or of the last.
    std::size_t old = 0;
    for (std::size_t at = 0; at < replacement->size();) {
      result.append(utf8::next(*replacement, at), text.origin(std::min(old, text.size() - 1)));
      if (old < text.size()) utf8::next(text.bytes, old);
    }
    return true;
  }

  /// The replacement for the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const {
    const auto unit_at = [&](std::size_t at) { return at < units_.size() ? units_[at] : 0U; };
    const auto offset = [](std::uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); };
    std::uint32_t node = offset(unit_at(0));
    for (const char letter : text) {
      const auto byte = static_cast<unsigned char>(letter);
      node ^= byte;
      const std::uint32_t unit = unit_at(node);
      if (byte == 0 || (unit & 0x800000FF) != byte) return {};
      node ^= offset(unit);
      if ((unit & 0x100) == 0) continue;
      const std::size_t at = unit_at(node) & 0x7FFFFFFF;
      if (at >= replacements_.size() || utf8::is_continuation(replacements_[at])) return {};
      return &replacements_[at];
    }
    return {};
  }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

}  // namespace

NormalizerStage read_charsmap(const Json& charsmap) { return Charsmap(charsmap); }

}  // namespace tenslet::models
