#include "text/utf8.hpp"

#include <algorithm>

#include "fail.hpp"

namespace tenslet::models::utf8 {

std::size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

Sequence first_sequence(std::string_view bytes) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {1, 0};
  Sequence sequence{1, lead < 0xE0 ? 2U : lead < 0xF0 ? 3U : 4U};
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  while (sequence.length < std::min(sequence.needed, bytes.size()) &&
         byte(sequence.length) >= low && byte(sequence.length) <= high) {
    ++sequence.length;
    low = 0x80;
    high = 0xBF;
  }
  return sequence;
}

std::size_t valid_length(std::string_view bytes) {
  std::size_t at = 0;
  while (at < bytes.size()) {
    const auto [length, needed] = first_sequence(bytes.substr(at));
    if (length != needed) break;
    at += length;
  }
  return at;
}

void require_valid(std::string_view bytes) {
  const std::size_t at = valid_length(bytes);
  if (at == bytes.size()) return;
  fail<ArgumentError>("byte {} (0x{:02X}) is not valid UTF-8", at + 1,
                      static_cast<unsigned char>(bytes[at]));
}

}  // namespace tenslet::models::utf8
