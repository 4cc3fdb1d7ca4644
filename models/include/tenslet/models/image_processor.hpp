#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::models {

/// A view of rows of pixels, from the top left and without gaps. A pixel is three bytes: red, green
/// and blue.
struct Picture {
  std::span<const std::uint8_t> rgb;
  std::int64_t width = 0;
  std::int64_t height = 0;
};

/// The input of a `Job`: a picture, and what keeps its bytes until they have been resized.
struct OwnedPicture {
  Picture picture;
  std::shared_ptr<const void> owner{};
};

/// Turns a picture into a model's input as preprocessor_config.json says, and as transformers'
/// processors for ConvNeXt, ViT, DeiT and BiT do through Pillow: the resized bytes are the same.
class TENSLET_API ImageProcessor {
 public:
  /// Pillow's filters, by its numbers.
  enum class Filter : std::uint8_t { lanczos = 1, bilinear = 2, bicubic = 3 };

  /// Throws FileError, or an UnsupportedError that names the setting.
  explicit ImageProcessor(const Checkpoint& checkpoint);

  /// float32 [3, height, width], channels-last and on the CPU. Throws ArgumentError if the picture
  /// is empty, or its sizes do not fit its bytes.
  Tensor operator()(const Picture& picture) const;

  /// Its first half, which writes the bytes [height, width, 3]. Also throws ArgumentError if
  /// `result` has another size.
  void resize(const Picture& picture, std::span<std::uint8_t> result) const;
  /// Its second half, on any device: uint8 [..., 3] gives float32.
  Tensor normalize(const Tensor& bytes) const;

  std::int64_t height() const { return cropped_.height; }
  std::int64_t width() const { return cropped_.width; }
  /// Both of those, for the usual processor that gives squares. Throws ArgumentError for another.
  std::int64_t side() const;

 private:
  struct Extent {
    std::int64_t height = 0;
    std::int64_t width = 0;
  };

  /// What a picture is resized to. If it keeps its proportions, both are its shorter edge.
  Extent resized_;
  bool keeps_proportions_ = false;
  /// The middle of that, which is the result.
  Extent cropped_;
  Filter filter_ = Filter::bicubic;
  double factor_ = 1;
  std::array<float, 3> means_{0, 0, 0};
  std::array<float, 3> deviations_{1, 1, 1};
};

}  // namespace tenslet::models
