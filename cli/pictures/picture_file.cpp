#include "picture_file.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include <tenslet/error.hpp>

#include "codecs.hpp"

namespace tenslet::cli {
namespace {

constexpr int first_of_jpeg = 0xff;
constexpr int first_of_png = 0x89;

[[noreturn]] void fail_to(std::string_view action) {
  throw FileError(fmt::format("cannot {} it: {}", action, std::generic_category().message(errno)));
}

Decoded decode(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  if (!file) fail_to("open");
  // One byte can be put back even into a pipe. The decoders check the rest of the signature.
  const int first = std::ungetc(std::getc(file.get()), file.get());
  if (first == first_of_jpeg) return decode_jpeg(file.get());
  if (first == first_of_png) return decode_png(file.get());
  if (std::ferror(file.get()) != 0) fail_to("read");
  throw FileError(first == EOF ? "is empty" : "is not a JPEG or PNG picture");
}

}  // namespace

void check_picture_size(std::int64_t width, std::int64_t height) {
  if (width * height <= max_picture_pixels) return;
  throw FileError(fmt::format("is {} by {} pixels, which is past the limit of {} million", width,
                              height, max_picture_pixels / 1'000'000));
}

Bitmap read_picture(const std::string& path) {
  try {
    Decoded decoded = decode(path);
    return upright(std::move(decoded.bitmap), decoded.exif);
  } catch (const FileError& error) {
    throw FileError(fmt::format("{}: {}", path, error.what()));
  } catch (const std::bad_alloc&) {
    throw FileError(path + ": there is not enough memory to decode it");
  }
}

}  // namespace tenslet::cli
