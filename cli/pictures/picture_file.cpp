#include "picture_file.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include <tenslet/error.hpp>

#include "codecs.hpp"
#include "files.hpp"

namespace tenslet::cli {
namespace {

constexpr int first_of_jpeg = 0xff;
constexpr int first_of_png = 0x89;
/// So few cost little, whatever their file holds.
constexpr std::int64_t few_pixels = 1'000'000;

/// Zero for a pipe.
std::int64_t size_of(const File& file) {
  struct stat status {};
  return fstat(fileno(file.get()), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

}  // namespace

void check_picture_size(std::int64_t width, std::int64_t height, std::int64_t file_bytes,
                        std::int64_t pixels_per_byte) {
  const auto refuse = [&](const std::string& reason) {
    throw FileError(fmt::format("is {} by {} pixels, which is {}", width, height, reason));
  };
  if (width * height > max_picture_pixels) {
    refuse(fmt::format("past the limit of {} million", max_picture_pixels / 1'000'000));
  }
  if (std::max(width, height) > max_picture_side) {
    refuse(fmt::format("past the limit of {} to a side", max_picture_side));
  }
  if (width * height > std::max(few_pixels, file_bytes * pixels_per_byte)) {
    refuse(fmt::format("more than its {} bytes can hold: it is damaged or cut short", file_bytes));
  }
}

Bitmap read_picture(const std::string& path) {
  File file = open_to_read(path);
  // One byte can be put back even into a pipe. The decoders check the rest of the signature.
  const int first = std::ungetc(std::getc(file.get()), file.get());
  if (std::ferror(file.get()) != 0) fail_to("read", path);
  if (first != first_of_jpeg && first != first_of_png) {
    throw FileError(path + (first == EOF ? ": is empty" : ": is not a JPEG or PNG picture"));
  }
  if (size_of(file) == 0) file = temporary_copy(file.get(), path);
  try {
    const auto decode = first == first_of_jpeg ? decode_jpeg : decode_png;
    Decoded decoded = decode(file.get(), size_of(file));
    return upright(std::move(decoded.bitmap), decoded.exif);
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", path, error.what()));
  } catch (const std::bad_alloc&) {
    throw FileError(path + ": there is not enough memory to decode it");
  }
}

}  // namespace tenslet::cli
