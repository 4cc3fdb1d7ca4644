#pragma once

#include <cstdint>
#include <vector>

#include <tenslet/models/image_classifier.hpp>

namespace tenslet::models {

/// Along one axis: the length to resize to, and the part of that to keep.
struct Cut {
  std::int64_t resized = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// The bytes that Pillow's `resize` and then `crop` give. Only what is kept is computed, so a
/// picture of extreme proportions costs no more than any other.
std::vector<std::uint8_t> resize(const Picture& picture, const Cut& across, const Cut& down,
                                 ImageProcessor::Filter filter);

}  // namespace tenslet::models
