// The members of `Codecs`.
#pragma once

#include "codecs.hpp"

namespace tenslet::media {

Bitmap decode_bmp(const InputFile& file, const SizeLimits& limits);
Bitmap decode_gif(const InputFile& file, const SizeLimits& limits);
Bitmap decode_netpbm(const InputFile& file, const SizeLimits& limits);
Bitmap decode_tiff(const InputFile& file, const SizeLimits& limits);
Bitmap decode_webp(const InputFile& file, const SizeLimits& limits);
std::unique_ptr<AudioReader> open_recording(InputFile file, const std::string& name, int rate);

/// These formats pack a blank picture almost without bound, so only a bare header is refused.
inline constexpr std::int64_t most_pixels_per_blank_byte = 1 << 16;

extern "C" TENSLET_API const Codecs tenslet_codecs_plugin;

}  // namespace tenslet::media
