// Reading pictures and sound from files. A file's contents say what it is, not its name, and they
// can make the library open no other file and no URL.
//
// Every function throws a FileError that starts with the file's name, or an UnsupportedError if the
// format needs libtenslet_codecs.so and that cannot be loaded. JPEG and PNG do not need it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tenslet/export.hpp>

namespace tenslet::media {

/// Room for a phone's largest photograph, of 200 million pixels.
inline constexpr std::int64_t max_picture_pixels = 250'000'000;
/// Resizing takes time and memory for each row and each column, however few pixels they have.
inline constexpr std::int64_t max_picture_side = 1'000'000;

/// Rows of red, green and blue bytes, from the top left.
struct Bitmap {
  std::vector<std::uint8_t> rgb;
  std::int64_t width = 0;
  std::int64_t height = 0;
};

/// Decodes JPEG, PNG, WebP, GIF, BMP, TIFF or Netpbm: the first frame or page, turned as its EXIF
/// data says, with whatever is transparent laid over white. Colour profiles are not applied. A
/// picture of more than `max_pixels` is refused before it is decoded.
TENSLET_API Bitmap read_picture(const std::filesystem::path& path,
                                std::int64_t max_pixels = max_picture_pixels);

/// Scales the samples of a picture that does not say which value is white, such as floats, to
/// bytes. White is 1, 255 or 65535 if the samples fit one of those ranges and use a sixteenth of
/// it. Otherwise they are stretched from their least to their greatest. NaN is black.
TENSLET_API std::vector<std::uint8_t> to_8_bits(std::span<const float> samples);

/// A recording as one channel of floats, a piece at a time, so that its length costs no memory.
class TENSLET_API AudioReader {
 public:
  virtual ~AudioReader() = default;

  /// The next piece, which lasts until the next call. It is empty only at the end.
  virtual std::span<const float> read() = 0;
  /// The length, if the file gives one that can be believed. It may be an estimate.
  virtual std::optional<double> seconds() const = 0;
  /// A recording that is cut short or damaged is read as far as it can be. Once it has been, this
  /// names the file and says where it ends or is damaged. It is empty for a sound file.
  virtual std::string warning() const = 0;
};

/// Opens an audio file or the sound of a video, or standard input for "-". The channels are mixed,
/// so that an inverted one does not cancel the others, and resampled to `rate`. Throws
/// ArgumentError unless that is from 1 kHz to 4 MHz.
TENSLET_API std::unique_ptr<AudioReader> open_audio(const std::filesystem::path& path,
                                                    int rate = 16'000);

struct Audio {
  std::vector<float> samples;
  /// As `AudioReader::warning`.
  std::string warning;
};

/// All that `open_audio` gives, at once.
TENSLET_API Audio read_audio(const std::filesystem::path& path, int rate = 16'000);

}  // namespace tenslet::media
