#include <png.h>

#include <array>
#include <csetjmp>
#include <new>
#include <utility>

#include <tenslet/error.hpp>

#include "pictures/picture.hpp"

namespace tenslet::media {
namespace {

/// Deflate packs at most 1,032 bytes into one.
constexpr std::int64_t most_bits_per_byte = std::int64_t{8} * 1032;

class Decoder {
 public:
  Decoder()
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Bitmap decode(std::FILE* file, const SizeLimits& limits) {
    if (info_ == nullptr) throw std::bad_alloc();
    file_bytes_ = limits.file_bytes;
    guarded([&] {
      png_set_read_fn(png_, file, read);
      // SizeLimits has the limits, and says which one a picture is past.
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // Texts and colour profiles are never used, so they are not inflated.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, unused_chunks,
                                  sizeof(unused_chunks) / chunk_name_bytes);
      png_read_info(png_, info_);
    });
    const std::int64_t width = png_get_image_width(png_, info_);
    const std::int64_t height = png_get_image_height(png_, info_);
    const int pixel_bits = png_get_bit_depth(png_, info_) * png_get_channels(png_, info_);
    limits.check(width, height, most_bits_per_byte / pixel_bits);

    const bool has_alpha = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 ||
                           png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    const std::int64_t row_bytes = (has_alpha ? 4 : 3) * width;
    std::vector<std::uint8_t> pixels;
    // It grows with the rows that are really there.
    pixels.reserve(row_bytes * height);
    guarded([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      if (!std::cmp_equal(png_get_rowbytes(png_, info_), row_bytes)) {
        png_error(png_, "its transparency is damaged");
      }
      for (int pass = 0; pass < passes; ++pass) {
        for (std::int64_t row = 0; row < height; ++row) {
          if (pass == 0) pixels.resize(row_bytes * (row + 1));
          png_read_row(png_, pixels.data() + row_bytes * row, nullptr);
        }
      }
      // EXIF data may follow the pixels.
      png_read_end(png_, info_);
    });
    png_uint_32 bytes = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &bytes, &exif);
    if (has_alpha) pixels = over_white(std::move(pixels));
    return upright({std::move(pixels), width, height},
                   orientation_in({reinterpret_cast<const char*>(exif), bytes}));
  }

 private:
  static constexpr int chunk_name_bytes = 5;
  static constexpr png_byte unused_chunks[] = "iCCP\0iTXt\0tEXt\0zTXt";  // NOLINT(*-c-arrays)

  static Decoder& of(png_structp png) { return *static_cast<Decoder*>(png_get_error_ptr(png)); }

  static void read(png_structp png, png_bytep to, std::size_t count) {
    auto* file = static_cast<std::FILE*>(png_get_io_ptr(png));
    if (std::fread(to, 1, count, file) != count) {
      png_error(png, std::feof(file) != 0 ? "it is cut short" : "it cannot be read");
    }
    // libpng takes memory for some chunks before it has read them.
    const bool starts_chunk = (png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0;
    if (starts_chunk && png_get_uint_32(to) > of(png).file_bytes_)
      png_error(png, "it is cut short");
  }

  [[noreturn]] static void fail(png_structp png, png_const_charp message) {
    auto& cause = of(png).cause_;
    std::snprintf(cause.data(), cause.size(), "%s", message);
    png_longjmp(png, 1);
  }

  /// `call` holds nothing with a destructor.
  template <class Call>
  void guarded(const Call& call) {
    // NOLINTNEXTLINE(cert-err52-cpp,modernize-avoid-setjmp-longjmp): no exception may cross C.
    if (setjmp(png_jmpbuf(png_)) != 0) {
      throw FileError(std::string("cannot decode this PNG: ") + cause_.data());
    }
    call();
  }

  std::array<char, 256> cause_{};
  std::int64_t file_bytes_ = 0;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Bitmap decode_png(const InputFile& file, const SizeLimits& limits) {
  return Decoder().decode(file.stream(), limits);
}

}  // namespace tenslet::media
