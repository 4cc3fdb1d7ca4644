#pragma once

#include <cstdint>
#include <span>

#include <tenslet/models/image_processor.hpp>

namespace tenslet::models {

/// Along one axis: the length to resize to, and the part of that to keep.
struct Cut {
  std::int64_t resized = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Writes the bytes that Pillow's `resize` and then `crop` give. Only what is kept is computed, so
/// a picture of extreme proportions costs no more than any other.
void resize(const Picture& picture, const Cut& across, const Cut& down,
            ImageProcessor::Filter filter, std::span<std::uint8_t> result);

}  // namespace tenslet::models
