#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/image_network.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::models {

/// The defaults are ConvNeXt-tiny's, without a head.
struct TENSLET_API ConvNextConfig {
  std::int64_t channels = 3;
  std::int64_t patch_size = 4;
  /// For each stage, its channels and its number of layers.
  std::vector<std::int64_t> widths{96, 192, 384, 768};
  std::vector<std::int64_t> depths{3, 3, 9, 3};
  Approximate gelu = Approximate::none;
  /// Of the last norm.
  float eps = 1e-12F;
  /// With zero, the layers have no scale.
  double layer_scale = 1e-6;
  /// That of the last layer. It rises evenly from zero at the first.
  double drop_path = 0;
  /// A name for each logit. With none there is no head.
  std::vector<std::string> labels{};
  bool multi_label = false;

  /// Reads config.json. Throws FileError, or an UnsupportedError that names the setting.
  static ConvNextConfig read(const Checkpoint& checkpoint);
};

/// Without a head it gives the normalized mean of the last stage. Children: `patches`,
/// `patch_norm`, `stages`, `norm`, and perhaps `classifier`.
class TENSLET_API ConvNext : public ImageNetwork {
 public:
  /// Throws ArgumentError if a size is out of range.
  explicit ConvNext(const ConvNextConfig& config, const nn::Init& init = {});

  /// The model is in eval mode. Given `labels`, it has a fresh head for them in place of any that
  /// is stored. Throws as ConvNextConfig::read and `load_weights` do.
  static ConvNext load(const Checkpoint& checkpoint, DType dtype = float32,
                       Device device = default_device(),
                       const std::vector<std::string>& labels = {});

  const ConvNextConfig& config() const { return config_; }

  Tensor operator()(const Tensor& pixels) const override;
  Spec spec() const override {
    return {config_.channels, config_.labels, config_.multi_label, config_.widths.back()};
  }

 private:
  ConvNextConfig config_;
  nn::Child<> patches_ = child("patches");
  nn::Child<> patch_norm_ = child("patch_norm");
  nn::Child<> stages_ = child("stages");
  nn::Child<> norm_ = child("norm");
  nn::Child<> head_ = child("classifier");
};

}  // namespace tenslet::models
