#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/image_network.hpp>
#include <tenslet/models/predictions.hpp>
#include <tenslet/models/resnet.hpp>

namespace tenslet::models {

/// A view of rows of pixels, from the top left and without gaps. A pixel is three bytes: red, green
/// and blue.
struct Picture {
  std::span<const std::uint8_t> rgb;
  std::int64_t width = 0;
  std::int64_t height = 0;
};

/// Turns a picture into a model's input as preprocessor_config.json says, and as transformers'
/// ConvNextImageProcessor does through Pillow: the resized bytes are the same.
class TENSLET_API ImageProcessor {
 public:
  /// Pillow's filters, by its numbers.
  enum class Filter : std::uint8_t { lanczos = 1, bilinear = 2, bicubic = 3 };

  /// Throws FileError, or an UnsupportedError that names the setting.
  explicit ImageProcessor(const Checkpoint& checkpoint);

  /// float32 [3, side, side], channels-last and on the CPU. Throws ArgumentError if the picture is
  /// empty, or its sizes do not fit its bytes.
  Tensor operator()(const Picture& picture) const;

  std::int64_t side() const { return side_; }

 private:
  std::int64_t side_;
  /// What the shorter edge is resized to, before the middle is cut out. If it is zero, the picture
  /// is squeezed into the square.
  std::int64_t shorter_edge_ = 0;
  Filter filter_ = Filter::bicubic;
  /// For each channel, what each byte becomes.
  std::array<std::array<float, 256>, 3> levels_{};
};

/// Names what pictures show, with its child `model`, an ImageNetwork. Copies share the model, and
/// many threads may use one.
class TENSLET_API ImageClassifier : public Model {
 public:
  /// The most pictures that are on the device at once.
  static constexpr std::int64_t batch_size = 32;

  /// Throws FileError, or an UnsupportedError that names what is not implemented.
  explicit ImageClassifier(const Checkpoint& checkpoint, DType dtype = float32,
                           Device device = default_device());

  /// The `top` labels, or all if there are fewer. Throws ArgumentError if `top` is not positive,
  /// and Error if the model's values are not finite, as when they overflow float16.
  Predictions classify(const Picture& picture, std::int64_t top = 5) const;
  /// The same for any number of the processor's results, in batches.
  std::vector<Predictions> classify(const std::vector<Tensor>& pixels, std::int64_t top = 5) const;

  const ImageProcessor& processor() const;
  /// Throws ArgumentError if the network is of another family.
  template <class Family = ResNet>
  const Family& model() const {
    return *nn::Child<Family>(model_);
  }

  ModelFiles files() const override { return model<ImageNetwork>().files(); }

 private:
  struct State;

  nn::Child<> model_ = child("model");
  std::shared_ptr<const State> state_;
};

}  // namespace tenslet::models
