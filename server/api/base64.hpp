#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tenslet::server {

inline std::string base64(std::span<const std::byte> bytes) {
  constexpr std::string_view alphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  text.reserve((bytes.size() + 2) / 3 * 4);
  for (std::size_t start = 0; start < bytes.size(); start += 3) {
    const std::size_t count = std::min<std::size_t>(3, bytes.size() - start);
    std::uint32_t group = 0;
    for (std::size_t at = 0; at < count; ++at) {
      group |= std::to_integer<std::uint32_t>(bytes[start + at]) << (16 - 8 * at);
    }
    for (std::size_t at = 0; at < 4; ++at) {
      text += at <= count ? alphabet[group >> (18 - 6 * at) & 63] : '=';
    }
  }
  return text;
}

}  // namespace tenslet::server
