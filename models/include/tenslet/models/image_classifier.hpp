#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/image_network.hpp>
#include <tenslet/models/image_processor.hpp>
#include <tenslet/models/job.hpp>
#include <tenslet/models/predictions.hpp>
#include <tenslet/models/resnet.hpp>

namespace tenslet::models {

class PictureRunner;

/// Names what pictures show, with its child `model`, an ImageNetwork. Copies share the model, and
/// many threads may use one.
class TENSLET_API ImageClassifier : public Model {
 public:
  /// The most pictures in a batch.
  static constexpr std::int64_t batch_size = 32;

  /// Throws FileError, or an UnsupportedError that names what is not implemented.
  explicit ImageClassifier(const Checkpoint& checkpoint, DType dtype = float32,
                           Device device = default_device());

  /// The `top` labels, or all if there are fewer. Throws ArgumentError if `top` is not positive,
  /// and Error if the model's values are not finite, as when they overflow float16.
  Predictions classify(const Picture& picture, std::int64_t top = 5) const;
  /// The same for a job's pictures, which are decoded and resized on all cores.
  void classify(Job<OwnedPicture, Predictions>& job, std::int64_t top = 5) const;
  /// The same for any number of the processor's results.
  std::vector<Predictions> classify(const std::vector<Tensor>& pixels, std::int64_t top = 5) const;

  const ImageProcessor& processor() const;
  /// Throws ArgumentError if the network is of another family.
  template <class Family = ResNet>
  const Family& model() const {
    return *nn::Child<Family>(model_);
  }

  ModelFiles files() const override { return model<ImageNetwork>().files(); }

 private:
  nn::Child<> model_ = child("model");
  std::shared_ptr<const PictureRunner> runner_;
};

}  // namespace tenslet::models
