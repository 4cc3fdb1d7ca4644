// EXIF's orientation: a camera stores pixels as its sensor lay, and notes which way was up.
#include <algorithm>

#include "pictures/picture.hpp"

namespace tenslet::media {
namespace {

constexpr std::uint64_t orientation_tag = 0x0112;
constexpr std::uint64_t entry_bytes = 12;
constexpr std::uint64_t long_type = 4;

}  // namespace

std::uint64_t orientation_in(std::string_view exif) {
  const auto number = [&](std::uint64_t start, std::uint64_t bytes) {
    return number_at(exif, start, bytes, exif.starts_with('M'));
  };
  const std::uint64_t directory = number(4, 4);
  for (std::uint64_t at = 0; at < number(directory, 2); ++at) {
    const std::uint64_t entry = directory + 2 + at * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    return number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
  }
  return 1;
}

Bitmap upright(Bitmap bitmap, std::uint64_t orientation) {
  if (orientation < 2 || orientation > 8) return bitmap;
  const bool exchanges_axes = orientation >= 5;
  // Of the upright picture's axes. The codes go round a square, twice.
  const bool reverses_across = orientation % 4 == 2 || orientation % 4 == 3;
  const bool reverses_down = orientation % 4 == 3 || orientation % 4 == 0;

  Bitmap turned{.rgb = std::vector<std::uint8_t>(bitmap.rgb.size()),
                .width = exchanges_axes ? bitmap.height : bitmap.width,
                .height = exchanges_axes ? bitmap.width : bitmap.height};
  std::uint8_t* to = turned.rgb.data();
  for (std::int64_t y = 0; y < turned.height; ++y) {
    for (std::int64_t x = 0; x < turned.width; ++x) {
      const std::int64_t across = reverses_across ? turned.width - 1 - x : x;
      const std::int64_t down = reverses_down ? turned.height - 1 - y : y;
      const std::int64_t from =
          exchanges_axes ? across * bitmap.width + down : down * bitmap.width + across;
      to = std::copy_n(bitmap.rgb.data() + 3 * from, 3, to);
    }
  }
  return turned;
}

}  // namespace tenslet::media
