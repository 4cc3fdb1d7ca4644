// TIFF goes through libtiff, since FFmpeg refuses grey floats, 32-bit integers, Zstandard and
// BigTIFF.
#include <fmt/core.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdarg>
#include <cstring>
#include <iterator>
#include <memory>
#include <new>
#include <utility>

#include <tenslet/error.hpp>

#include "codecs/decoders.hpp"

namespace tenslet::media {
namespace {

using ReadSample = float (*)(const std::uint8_t* samples, std::size_t index);

template <class Sample>
float read_sample(const std::uint8_t* samples, std::size_t index) {
  Sample sample{};
  std::memcpy(&sample, samples + index * sizeof sample, sizeof sample);
  return static_cast<float>(sample);
}

ReadSample reader_of(int format, int bits) {
  if (format == SAMPLEFORMAT_IEEEFP && bits == 32) return read_sample<float>;
  if (format == SAMPLEFORMAT_IEEEFP && bits == 64) return read_sample<double>;
  if (format == SAMPLEFORMAT_INT && bits == 16) return read_sample<std::int16_t>;
  if (format == SAMPLEFORMAT_INT && bits == 32) return read_sample<std::int32_t>;
  if (format == SAMPLEFORMAT_UINT && bits == 16) return read_sample<std::uint16_t>;
  if (format == SAMPLEFORMAT_UINT && bits == 32) return read_sample<std::uint32_t>;
  return nullptr;
}

class Decoder {
 public:
  Decoder(const InputFile& file, const SizeLimits& limits) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), &TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_message, &cause_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), keep_message, nullptr);
    // "m" reads the file in place of mapping it, which would crash if it shrank meanwhile.
    tiff_.reset(TIFFFdOpenExt(fileno(file.stream()), "TIFF", "rm", options.get()));
    if (!tiff_) fail(cause_.data());
    width_ = field<std::uint32_t>(TIFFTAG_IMAGEWIDTH);
    height_ = field<std::uint32_t>(TIFFTAG_IMAGELENGTH);
    limits.check(width_, height_, most_pixels_per_blank_byte);
    samples_ = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    if (samples_ > max_samples) fail(fmt::format("it has {} samples to a pixel", samples_));
    const bool is_tiled = TIFFIsTiled(tiff_.get()) != 0;
    block_width_ = is_tiled ? field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width_;
    block_height_ = is_tiled ? field<std::uint32_t>(TIFFTAG_TILELENGTH)
                             : std::min(field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), height_);
    limits.check(block_width_, block_height_, most_pixels_per_blank_byte);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  Bitmap decode() {
    const int photometric = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    const int bits = field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    const int format = field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    const int orientation = field<std::uint16_t>(TIFFTAG_ORIENTATION);
    const bool is_grey = photometric <= PHOTOMETRIC_MINISBLACK;
    const int extra = first_extra_sample();
    const bool has_alpha = extra == EXTRASAMPLE_ASSOCALPHA || extra == EXTRASAMPLE_UNASSALPHA;
    Alpha alpha = extra == EXTRASAMPLE_ASSOCALPHA ? Alpha::premultiplied : Alpha::straight;

    std::vector<std::uint8_t> rgba;
    const bool is_unsigned = format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID;
    // libtiff's own conversion drops the alpha of 16-bit grey.
    if (is_unsigned && bits <= (is_grey && has_alpha ? 8 : 16)) {
      rgba = convert(orientation);
      // It multiplies colours by their alpha, but not grey.
      if (!is_grey) alpha = Alpha::premultiplied;
    } else if (const ReadSample read = reader_of(format, bits);
               read != nullptr && (is_grey || (photometric == PHOTOMETRIC_RGB && samples_ >= 3))) {
      const std::size_t colours = is_grey ? 1 : 3;
      rgba = scale(read_samples(read), colours, has_alpha && samples_ > colours,
                   photometric == PHOTOMETRIC_MINISWHITE);
    } else {
      fail(fmt::format("its {}-bit samples of format {} are not supported", bits, format));
    }
    return upright({over_white(std::move(rgba), alpha), width_, height_}, orientation);
  }

 private:
  using Message = std::array<char, 256>;

  /// Cyan, magenta, yellow, black and alpha.
  static constexpr std::size_t max_samples = 5;

  static int keep_message(TIFF*, void* place, const char*, const char* format,
                          std::va_list values) {
    if (auto* message = static_cast<Message*>(place)) {
      std::vsnprintf(message->data(), message->size(), format, values);
    }
    return 1;
  }

  [[noreturn]] static void fail(const std::string& cause) {
    throw FileError("cannot decode this TIFF: " + cause);
  }

  template <class Value>
  Value field(std::uint32_t tag) const {
    Value value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  int first_extra_sample() const {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  /// Asking for the file's own orientation leaves the pixels as they are stored. libtiff can mirror
  /// them, but cannot turn them.
  std::vector<std::uint8_t> convert(int orientation) {
    static_assert(std::endian::native == std::endian::little, "red is a pixel's lowest byte");
    std::vector<std::uint8_t> rgba(std::size_t{4} * width_ * height_);
    auto* pixels = reinterpret_cast<std::uint32_t*>(rgba.data());
    if (TIFFReadRGBAImageOriented(tiff_.get(), width_, height_, pixels, orientation, 1) == 0) {
      fail(cause_.data());
    }
    return rgba;
  }

  /// All samples, pixel by pixel, from strips or tiles that hold one plane or all of them.
  std::vector<float> read_samples(ReadSample read) {
    TIFF* tiff = tiff_.get();
    const bool is_tiled = TIFFIsTiled(tiff) != 0;
    const bool is_planar = field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const std::size_t stored = is_planar ? 1 : samples_;
    std::vector<std::uint8_t> block(is_tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff));
    if (block.empty()) fail(cause_.data());
    std::vector<float> values(samples_ * width_ * height_);
    const auto read_block = [&](std::uint32_t left, std::uint32_t top, std::uint16_t plane) {
      const tmsize_t size =
          is_tiled
              ? TIFFReadTile(tiff, block.data(), left, top, 0, plane)
              : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), block.data(), -1);
      if (size < 0) fail(cause_.data());
      for (std::size_t y = 0; y < std::min(block_height_, height_ - top); ++y) {
        for (std::size_t x = 0; x < std::min(block_width_, width_ - left); ++x) {
          float* pixel = &values[((top + y) * width_ + left + x) * samples_ + plane];
          for (std::size_t at = 0; at < stored; ++at) {
            pixel[at] = read(block.data(), (y * block_width_ + x) * stored + at);
          }
        }
      }
    };
    for (std::size_t plane = 0; plane < samples_; plane += stored) {
      for (std::uint32_t top = 0; top < height_; top += block_height_) {
        for (std::uint32_t left = 0; left < width_; left += block_width_) {
          read_block(left, top, static_cast<std::uint16_t>(plane));
        }
      }
    }
    return values;
  }

  /// The colours share one scale, and alpha has its own.
  std::vector<std::uint8_t> scale(const std::vector<float>& values, std::size_t colours,
                                  bool has_alpha, bool is_inverted) const {
    const auto bytes_of = [&](std::size_t first, std::size_t count) {
      std::vector<float> chosen;
      for (std::size_t pixel = 0; pixel < values.size(); pixel += samples_) {
        std::ranges::copy(std::span(values).subspan(pixel + first, count),
                          std::back_inserter(chosen));
      }
      return scaled_to_bytes(chosen);
    };
    const std::vector<std::uint8_t> colour = bytes_of(0, colours);
    const std::vector<std::uint8_t> alpha = bytes_of(colours, has_alpha ? 1 : 0);
    std::vector<std::uint8_t> rgba;
    for (std::size_t pixel = 0; pixel < colour.size() / colours; ++pixel) {
      for (std::size_t channel = 0; channel < 3; ++channel) {
        const std::uint8_t value = colour[pixel * colours + channel % colours];
        rgba.push_back(is_inverted ? 255 - value : value);
      }
      rgba.push_back(has_alpha ? alpha[pixel] : 255);
    }
    return rgba;
  }

  Message cause_{};
  /// TIFFClose would close the file too.
  std::unique_ptr<TIFF, decltype(&TIFFCleanup)> tiff_{nullptr, &TIFFCleanup};
  std::uint32_t width_ = 0;
  std::uint32_t height_ = 0;
  std::size_t samples_ = 0;
  /// Of a strip or a tile.
  std::uint32_t block_width_ = 0;
  std::uint32_t block_height_ = 0;
};

}  // namespace

Bitmap decode_tiff(const InputFile& file, const SizeLimits& limits) {
  return Decoder(file, limits).decode();
}

}  // namespace tenslet::media
