// libjpeg's header needs these first.
#include <cstddef>
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <csetjmp>
#include <string_view>
#include <utility>

#include <tenslet/error.hpp>

#include "pictures/picture.hpp"

namespace tenslet::media {
namespace {

using namespace std::string_view_literals;

/// A progressive file has about ten. Each costs a pass over the picture, however short it is.
constexpr int max_scans = 100;
/// Huffman's codes take a bit or more for each block of 64 samples, and there is at least a sample
/// for every two pixels. Arithmetic coding could go further, but only on a picture of one colour.
constexpr std::int64_t most_pixels_per_byte = 1024;
constexpr int exif_marker = JPEG_APP0 + 1;
constexpr std::string_view exif_signature = "Exif\0\0"sv;

/// libjpeg would go on after these, and fill in the rest of the picture with grey.
constexpr std::array lost_data_warnings{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE,
                                        JWRN_MUST_RESYNC};

class Decoder {
 public:
  Decoder() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = [](j_common_ptr info, int /*level*/) {
      if (std::ranges::count(lost_data_warnings, info->err->msg_code) > 0) fail(info);
    };
    progress_.progress_monitor = [](j_common_ptr info) {
      if (of(info).info_.input_scan_number > max_scans) fail(info);
    };
    guarded([&] { jpeg_create_decompress(&info_); });
    info_.progress = &progress_;
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&info_); }

  Bitmap decode(std::FILE* file, const SizeLimits& limits) {
    guarded([&] {
      jpeg_stdio_src(&info_, file);
      jpeg_set_marker_processor(&info_, exif_marker, read_marker);
      jpeg_read_header(&info_, TRUE);
    });
    limits.check(info_.image_width, info_.image_height, most_pixels_per_byte);
    Bitmap bitmap{.width = info_.image_width, .height = info_.image_height};
    const std::uint64_t orientation =
        has_exif() ? orientation_in(marker_.substr(exif_signature.size())) : 1;

    const bool has_inks = info_.out_color_space == JCS_CMYK;
    if (!has_inks) info_.out_color_space = JCS_RGB;
    guarded([&] { jpeg_start_decompress(&info_); });
    std::vector<std::uint8_t> row(std::size_t{info_.output_width} * info_.output_components);
    std::vector<std::uint8_t>& rgb = bitmap.rgb;
    rgb.reserve(3 * bitmap.width * bitmap.height);
    while (info_.output_scanline < info_.output_height) {
      std::uint8_t* start = row.data();
      guarded([&] { jpeg_read_scanlines(&info_, &start, 1); });
      if (has_inks) {
        append_inks(row, rgb);
      } else {
        rgb.insert(rgb.end(), row.begin(), row.end());
      }
    }
    return upright(std::move(bitmap), orientation);
  }

 private:
  static Decoder& of(j_common_ptr info) { return *static_cast<Decoder*>(info->client_data); }

  // NOLINTBEGIN(cert-err52-cpp,modernize-avoid-setjmp-longjmp): no exception may cross C.
  [[noreturn]] static void fail(j_common_ptr info) { std::longjmp(of(info).escape_, 1); }

  /// `call` holds nothing with a destructor.
  template <class Call>
  void guarded(const Call& call) {
    if (setjmp(escape_) != 0) throw FileError("cannot decode this JPEG: " + cause());
    call();
  }
  // NOLINTEND(cert-err52-cpp,modernize-avoid-setjmp-longjmp)

  std::string cause() {
    if (info_.input_scan_number > max_scans) {
      return "it is past the limit of " + std::to_string(max_scans) + " scans";
    }
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    return message.data();
  }

  bool has_exif() const { return marker_.starts_with(exif_signature); }

  /// Keeps the first that is EXIF data. libjpeg would keep them all, in quadratic time.
  static boolean read_marker(j_decompress_ptr info) {
    const auto next_byte = [info] {
      if (info->src->bytes_in_buffer == 0) info->src->fill_input_buffer(info);
      --info->src->bytes_in_buffer;
      return *info->src->next_input_byte++;
    };
    // The length counts its own two bytes.
    const int high = next_byte();
    const int length = std::max(high * 256 + next_byte() - 2, 0);
    Decoder& self = of(reinterpret_cast<j_common_ptr>(info));
    if (self.has_exif()) {
      info->src->skip_input_data(info, length);
      return TRUE;
    }
    std::generate_n(self.marker_room_.begin(), length, next_byte);
    self.marker_ = {self.marker_room_.data(), static_cast<std::size_t>(length)};
    return TRUE;
  }

  /// Cyan, magenta, yellow and black. Adobe's files hold the light that each ink leaves.
  void append_inks(std::span<const std::uint8_t> row, std::vector<std::uint8_t>& rgb) const {
    const auto light = [&](std::size_t at) {
      return info_.saw_Adobe_marker ? row[at] : 255 - row[at];
    };
    for (std::size_t pixel = 0; pixel < row.size(); pixel += 4) {
      for (std::size_t at = pixel; at < pixel + 3; ++at) {
        rgb.push_back(static_cast<std::uint8_t>((light(at) * light(pixel + 3) + 127) / 255));
      }
    }
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::vector<char> marker_room_ = std::vector<char>(0xffff);
  std::string_view marker_;
};

}  // namespace

Bitmap decode_jpeg(const InputFile& file, const SizeLimits& limits) {
  return Decoder().decode(file.stream(), limits);
}

}  // namespace tenslet::media
