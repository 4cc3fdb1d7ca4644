#pragma once

#include <cstdint>

namespace tenslet::models {

/// Draw number `position` of a seed's sequence, through SplitMix64's mixing function. The standard
/// library's distributions would differ from one compiler to the next.
constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t position) {
  const auto mix = [](std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  };
  return mix(mix(seed) + (position + 1) * 0x9e3779b97f4a7c15);
}

}  // namespace tenslet::models
