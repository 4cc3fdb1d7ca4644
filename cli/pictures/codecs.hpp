// What picture_file.cpp and the decoders share. A decoder's FileError does not name the file.
#pragma once

#include <cstdio>
#include <span>

#include "picture_file.hpp"

namespace tenslet::cli {

struct Decoded {
  Bitmap bitmap;
  /// In TIFF's format, or empty.
  std::vector<std::uint8_t> exif;
};

Decoded decode_jpeg(std::FILE* file, std::int64_t file_bytes);
Decoded decode_png(std::FILE* file, std::int64_t file_bytes);

/// Throws FileError if a picture of that size is past a limit, or if its file is too short to hold
/// it even where each byte stands for `pixels_per_byte`. So a header alone takes little memory.
void check_picture_size(std::int64_t width, std::int64_t height, std::int64_t file_bytes,
                        std::int64_t pixels_per_byte);

/// Turns and mirrors a picture as its EXIF data says. Data that is damaged says nothing.
Bitmap upright(Bitmap bitmap, std::span<const std::uint8_t> exif);

}  // namespace tenslet::cli
