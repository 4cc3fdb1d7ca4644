// Reading JPEG and PNG files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenslet::cli {

/// Room for a phone's largest photograph, of 200 million pixels.
inline constexpr std::int64_t max_picture_pixels = 250'000'000;
/// Resizing takes time and memory for each row and each column, however few pixels they have.
inline constexpr std::int64_t max_picture_side = 1'000'000;

/// Rows of red, green and blue bytes.
struct Bitmap {
  std::vector<std::uint8_t> rgb;
  std::int64_t width = 0;
  std::int64_t height = 0;
};

/// Goes by the contents and not the name, and turns the picture as its EXIF data says. As in
/// transformers' pipeline, alpha and colour profiles are left out. Throws a FileError that names
/// the file.
Bitmap read_picture(const std::string& path);

}  // namespace tenslet::cli
