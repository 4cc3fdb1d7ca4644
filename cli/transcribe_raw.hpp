#pragma once

#include <filesystem>
#include <memory>

#include <tenslet/media.hpp>

namespace tenslet::cli {

/// As `media::open_audio`, for one channel of signed 16-bit little-endian samples at that `rate`,
/// with no header. It needs no media library.
std::unique_ptr<media::AudioReader> open_raw_audio(const std::filesystem::path& path, int rate);

}  // namespace tenslet::cli
