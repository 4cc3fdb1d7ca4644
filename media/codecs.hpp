// The decoders that need FFmpeg or libtiff. They lie in libtenslet_codecs.so, because FFmpeg brings
// over a hundred libraries with it, which JPEG and PNG should neither need nor wait for.
#pragma once

#include <memory>
#include <string>

#include <tenslet/media.hpp>

#include "input_file.hpp"
#include "pictures/picture.hpp"

namespace tenslet::media {

/// A damaged header's rate outside these would have the resampler fill memory or run for days.
inline constexpr int lowest_rate = 1'000;
inline constexpr int highest_rate = 4'000'000;

struct Codecs {
  PictureDecoder bmp;
  PictureDecoder gif;
  PictureDecoder netpbm;
  PictureDecoder tiff;
  PictureDecoder webp;
  /// The reader's errors and warning start with `name`, but this call's own do not.
  std::unique_ptr<AudioReader> (*open_audio)(InputFile file, const std::string& name, int rate);
};

/// Throws an UnsupportedError that starts with `purpose` if they cannot be loaded.
const Codecs& codecs(const std::string& purpose);

}  // namespace tenslet::media
