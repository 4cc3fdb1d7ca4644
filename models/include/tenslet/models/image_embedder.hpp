#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/image_network.hpp>
#include <tenslet/models/image_processor.hpp>
#include <tenslet/models/job.hpp>

namespace tenslet::models {

class PictureRunner;

/// Turns pictures into vectors with its child `model`, an ImageNetwork without a head. Copies share
/// the model, and many threads may use one.
class TENSLET_API ImageEmbedder : public Model {
 public:
  /// Throws FileError, or an UnsupportedError that names what is not implemented.
  explicit ImageEmbedder(const Checkpoint& checkpoint, DType dtype = float32,
                         Device device = default_device());

  /// float32 [pictures, dimensions], on the CPU. The vectors are not normalized. Throws Error if
  /// the model's values are not finite, as when they overflow float16.
  Tensor embed(const std::vector<Picture>& pictures) const;
  /// The same for a job's pictures, which are decoded and resized on all cores.
  void embed(Job<OwnedPicture, std::span<const float>>& job) const;

  std::int64_t dimensions() const { return model().spec().width; }
  const ImageProcessor& processor() const;
  const ImageNetwork& model() const { return *model_; }

  ModelFiles files() const override { return model().files(); }

 private:
  nn::Child<ImageNetwork> model_ = child("model");
  std::shared_ptr<const PictureRunner> runner_;
};

}  // namespace tenslet::models
