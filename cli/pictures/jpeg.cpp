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

#include <tenslet/error.hpp>

#include "codecs.hpp"

namespace tenslet::cli {
namespace {

using namespace std::string_view_literals;

/// A progressive file has about ten. Each costs a pass over the picture, however short it is.
constexpr int max_scans = 100;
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

  Decoded decode(std::FILE* file) {
    guarded([&] {
      jpeg_stdio_src(&info_, file);
      jpeg_save_markers(&info_, exif_marker, 0xffff);
      jpeg_read_header(&info_, TRUE);
    });
    check_picture_size(info_.image_width, info_.image_height);
    Decoded decoded{{.width = info_.image_width, .height = info_.image_height}, exif()};

    const bool has_inks = info_.out_color_space == JCS_CMYK;
    if (!has_inks) info_.out_color_space = JCS_RGB;
    guarded([&] { jpeg_start_decompress(&info_); });
    std::vector<std::uint8_t> row(std::size_t{info_.output_width} * info_.output_components);
    std::vector<std::uint8_t>& rgb = decoded.bitmap.rgb;
    rgb.reserve(3 * decoded.bitmap.width * decoded.bitmap.height);
    while (info_.output_scanline < info_.output_height) {
      std::uint8_t* start = row.data();
      guarded([&] { jpeg_read_scanlines(&info_, &start, 1); });
      if (has_inks) {
        append_inks(row, rgb);
      } else {
        rgb.insert(rgb.end(), row.begin(), row.end());
      }
    }
    return decoded;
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

  std::vector<std::uint8_t> exif() const {
    for (const auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(exif_signature))
        return {data.begin() + exif_signature.size(), data.end()};
    }
    return {};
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
};

}  // namespace

Decoded decode_jpeg(std::FILE* file) { return Decoder().decode(file); }

}  // namespace tenslet::cli
