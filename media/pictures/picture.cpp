#include "pictures/picture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include <tenslet/error.hpp>

namespace tenslet::media {
namespace {

/// So few cost little, whatever their file holds.
constexpr std::int64_t few_pixels = 1'000'000;

/// The values of black and of white.
std::pair<double, double> range_of(std::span<const float> samples) {
  double least = INFINITY;
  double greatest = -least;
  for (const double sample : samples) {
    if (!std::isfinite(sample)) continue;
    least = std::min(least, sample);
    greatest = std::max(greatest, sample);
  }
  for (const double white : {1, 255, 65535}) {
    // Resizing and sharpening overshoot a little at edges.
    const bool fits = least >= -white / 4 && greatest <= white * 5 / 4;
    if (fits && (greatest >= white / 16 || least >= greatest)) return {0, white};
  }
  return {least, greatest};
}

}  // namespace

void SizeLimits::check(std::int64_t width, std::int64_t height,
                       std::int64_t pixels_per_byte) const {
  const auto refuse = [&](const std::string& reason) {
    throw FileError(fmt::format("is {} by {} pixels, which is {}", width, height, reason));
  };
  if (std::min(width, height) < 1) refuse("empty");
  if (width > max_pixels / height) {
    refuse(fmt::format("past the limit of {:g} million", static_cast<double>(max_pixels) / 1e6));
  }
  if (std::max(width, height) > max_picture_side) {
    refuse(fmt::format("past the limit of {} to a side", max_picture_side));
  }
  if (width * height > few_pixels && width * height / pixels_per_byte > file_bytes) {
    refuse(fmt::format("more than its {} bytes can hold: it is damaged or cut short", file_bytes));
  }
  if (reserve) reserve(width * height);
}

std::vector<std::uint8_t> over_white(std::vector<std::uint8_t> rgba, Alpha alpha) {
  std::size_t size = 0;
  for (std::size_t pixel = 0; pixel < rgba.size(); pixel += 4) {
    const int opacity = rgba[pixel + 3];
    const int weight = alpha == Alpha::straight ? opacity : 255;
    for (std::size_t at = pixel; at < pixel + 3; ++at) {
      const int value = (rgba[at] * weight + 127) / 255 + 255 - opacity;
      rgba[size++] = static_cast<std::uint8_t>(std::min(value, 255));
    }
  }
  rgba.resize(size);
  return rgba;
}

std::vector<std::uint8_t> scaled_to_bytes(std::span<const float> samples) {
  const std::pair<double, double> range = range_of(samples);
  std::vector<std::uint8_t> bytes(samples.size());
  std::ranges::transform(samples, bytes.begin(), [&](double sample) {
    const double share = (sample - range.first) / (range.second - range.first);
    return static_cast<std::uint8_t>(share > 0 ? std::lround(255 * std::min(share, 1.0)) : 0);
  });
  return bytes;
}

}  // namespace tenslet::media
