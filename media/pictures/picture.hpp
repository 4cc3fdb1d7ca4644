// What the decoders of pictures share. A decoder's FileError does not name the file.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include <tenslet/media.hpp>

#include "input_file.hpp"

namespace tenslet::media {

struct SizeLimits {
  std::int64_t file_bytes;
  std::int64_t max_pixels;
  /// If set, `check` calls it with the pixels that it lets through. It may wait for memory.
  std::function<void(std::int64_t pixels)> reserve{};

  /// Throws FileError if a picture of that size is past a limit, or if its file is too short to
  /// hold it even where each byte stands for `pixels_per_byte`. So a header alone takes little
  /// memory.
  void check(std::int64_t width, std::int64_t height, std::int64_t pixels_per_byte) const;
};

using PictureDecoder = Bitmap (*)(const InputFile& file, const SizeLimits& limits);

Bitmap decode_jpeg(const InputFile& file, const SizeLimits& limits);
Bitmap decode_png(const InputFile& file, const SizeLimits& limits);

/// Whether colours have been multiplied by their alpha already.
enum class Alpha : std::uint8_t { straight, premultiplied };

/// From pixels of red, green, blue and alpha to pixels of three bytes, in the same memory.
std::vector<std::uint8_t> over_white(std::vector<std::uint8_t> rgba, Alpha alpha = Alpha::straight);

/// As `to_8_bits`, which only one of the two libraries exports.
std::vector<std::uint8_t> scaled_to_bytes(std::span<const float> samples);

/// The orientation in EXIF data, which is in TIFF's format: from 1 to 8, unless it is damaged.
std::uint64_t orientation_in(std::string_view exif);

/// Turns and mirrors a picture. An orientation that is not from 2 to 8 changes nothing.
Bitmap upright(Bitmap bitmap, std::uint64_t orientation);

}  // namespace tenslet::media
