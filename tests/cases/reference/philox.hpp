#pragma once

#include <array>
#include <cstdint>

namespace tenslet::reference {

using Words = std::array<std::uint32_t, 4>;

/// Philox4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
inline Words philox(Words x, std::uint64_t key) {
  auto low = static_cast<std::uint32_t>(key);
  auto high = static_cast<std::uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * x[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * x[2];
    x = {static_cast<std::uint32_t>(second >> 32) ^ x[1] ^ low, static_cast<std::uint32_t>(second),
         static_cast<std::uint32_t>(first >> 32) ^ x[3] ^ high, static_cast<std::uint32_t>(first)};
    low += 0x9E3779B9;
    high += 0xBB67AE85;
  }
  return x;
}

}  // namespace tenslet::reference
