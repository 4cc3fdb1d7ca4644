// libjpeg's header needs these first.
#include <cstddef>
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <png.h>
#include <zlib.h>
// clang-format on

#include <numeric>

#include <tenslet/media.hpp>

#include "fuzz/target.hpp"
#include "media/ffmpeg_command.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::read_file;
using testing::Scratch;

constexpr int width = 9;
constexpr int height = 5;
/// A short file may fairly hold a picture that is past the fuzzer's cap on memory.
constexpr std::int64_t most_pixels = 1'000'000;

/// One entry, which turns the picture: as a short with the high byte first, and as a long without.
std::string exif(bool is_big_endian) {
  return is_big_endian ? "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"s
                       : "II*\0\x08\0\0\0\1\0\x12\1\4\0\1\0\0\0\3\0\0\0\0\0\0\0"s;
}

/// Enough for any kind of pixel.
std::vector<std::uint8_t> some_row() {
  std::vector<std::uint8_t> row(std::size_t{8} * width);
  std::iota(row.begin(), row.end(), 0);
  return row;
}

struct JpegKind {
  J_COLOR_SPACE colours;
  int components;
  bool is_progressive = false;
  bool is_arithmetic = false;
};

void write_jpeg(std::FILE* file, const JpegKind& kind) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  jpeg_stdio_dest(&info, file);
  info.image_width = width;
  info.image_height = height;
  info.input_components = kind.components;
  info.in_color_space = kind.colours;
  jpeg_set_defaults(&info);
  info.arith_code = kind.is_arithmetic ? TRUE : FALSE;
  info.optimize_coding = kind.is_arithmetic ? FALSE : TRUE;
  if (kind.is_progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  const std::string marker = "Exif\0\0"s + exif(kind.is_progressive);
  jpeg_write_marker(&info, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(marker.data()),
                    marker.size());
  std::vector<std::uint8_t> row = some_row();
  std::uint8_t* start = row.data();
  for (int at = 0; at < height; ++at) jpeg_write_scanlines(&info, &start, 1);
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
}

struct PngKind {
  int colours;
  int depth;
  bool is_interlaced = false;
};

void write_png(std::FILE* file, const PngKind& kind) {
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  png_init_io(png, file);
  // A change to rows that are stored as they are leaves the others readable.
  png_set_compression_level(png, 0);
  png_set_IHDR(png, info, width, height, kind.depth, kind.colours,
               kind.is_interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  std::vector<std::uint8_t> row = some_row();
  if (kind.colours == PNG_COLOR_TYPE_PALETTE) {
    const std::vector<png_color> palette(std::size_t{1} << kind.depth, {1, 2, 3});
    png_set_PLTE(png, info, palette.data(), static_cast<int>(palette.size()));
    png_set_tRNS(png, info, row.data(), 2, nullptr);
  }
  std::string turn = exif(kind.is_interlaced);
  png_set_eXIf_1(png, info, turn.size(), reinterpret_cast<png_bytep>(turn.data()));
  std::vector<png_bytep> rows(height, row.data());
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
}

template <class Kind>
Strings seeds_of(const Scratch& folder, void (*write)(std::FILE*, const Kind&),
                 const std::vector<Kind>& kinds) {
  Strings seeds;
  for (const Kind& kind : kinds) {
    std::FILE* file = std::fopen((folder / "picture").c_str(), "wb");
    write(file, kind);
    std::fclose(file);
    seeds.push_back(read_file(folder / "picture"));
  }
  return seeds;
}

Strings jpeg_seeds(const Scratch& folder) {
  return seeds_of(folder, write_jpeg,
                  {{JCS_RGB, 3},
                   {JCS_CMYK, 4},
                   {JCS_RGB, 3, true},
                   {JCS_GRAYSCALE, 1, true},
                   {JCS_RGB, 3, false, true},
                   {JCS_GRAYSCALE, 1, true, true}});
}

Strings png_seeds(const Scratch& folder) {
  return seeds_of(folder, write_png,
                  {{PNG_COLOR_TYPE_RGB, 8},
                   {PNG_COLOR_TYPE_RGB_ALPHA, 16, true},
                   {PNG_COLOR_TYPE_GRAY, 1, true},
                   {PNG_COLOR_TYPE_GRAY_ALPHA, 8},
                   {PNG_COLOR_TYPE_PALETTE, 2}});
}

Strings rarer_seeds(const Scratch& folder) {
  testing::ffmpeg(folder,
                  "-f lavfi -i testsrc=s=9x5:d=0.08 a.gif -c:v libwebp_anim moving.webp "
                  "-vframes 1 a.webp -vframes 1 a.bmp -vframes 1 -pix_fmt gray16be a.pgm "
                  "-vframes 1 a.tiff -vframes 1 -pix_fmt ya16le deep.tiff");
  Strings seeds;
  for (const char* name :
       {"a.gif", "moving.webp", "a.webp", "a.bmp", "a.pgm", "a.tiff", "deep.tiff"}) {
    seeds.push_back(read_file(folder / name));
  }
  return seeds;
}

/// Without this, nearly every change would be refused for its checksum alone.
std::string with_png_checksums(std::string file) {
  constexpr std::size_t signature_bytes = 8;
  constexpr std::size_t field_bytes = 4;
  auto* bytes = reinterpret_cast<png_bytep>(file.data());
  for (std::size_t at = signature_bytes; at + field_bytes <= file.size();) {
    const std::size_t covered = field_bytes + png_get_uint_32(bytes + at);
    const std::size_t checksum = at + field_bytes + covered;
    if (checksum + field_bytes > file.size()) break;
    png_save_uint_32(bytes + checksum, crc32_z(0, bytes + at + field_bytes, covered));
    at = checksum + field_bytes;
  }
  return file;
}

void read_as_picture(const fs::path& folder, const std::string& bytes) {
  const fs::path path = folder / "assembled";
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  const auto [rgb, across, down] = media::read_picture(path, most_pixels);
  expect(across > 0 && down > 0 && std::ssize(rgb) == 3 * across * down,
         "a picture has three bytes for each of its pixels");
}

void read_as_it_is(const fs::path& folder) {
  read_as_picture(folder, read_file(folder / "picture"));
}

void read_png(const fs::path& folder) {
  read_as_picture(folder, with_png_checksums(read_file(folder / "picture")));
}

}  // namespace

std::vector<Target> picture_targets() {
  return {{"jpeg", {"picture"}, jpeg_seeds, read_as_it_is, mutate_number},
          {"png", {"picture"}, png_seeds, read_png, mutate_number},
          {"picture", {"picture"}, rarer_seeds, read_as_it_is, mutate_number}};
}

}  // namespace tenslet::fuzz
