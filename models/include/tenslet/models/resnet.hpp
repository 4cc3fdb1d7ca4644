#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/export.hpp>
#include <tenslet/models/image_network.hpp>

namespace tenslet::models {

/// The defaults are those of transformers: ResNet-50, with two labels.
struct TENSLET_API ResNetConfig {
  /// Of the pictures.
  std::int64_t channels = 3;
  std::int64_t stem_width = 64;
  /// For each stage, its channels and its number of layers.
  std::vector<std::int64_t> widths{256, 512, 1024, 2048};
  std::vector<std::int64_t> depths{3, 4, 6, 3};
  /// A layer is a 1x1, a 3x3 and a 1x1 convolution, a quarter as wide inside. Otherwise it is two
  /// 3x3, as in ResNet-18 and ResNet-34.
  bool bottleneck = true;
  /// Every later stage begins with a stride of two. This says whether the first does too.
  bool downsample_in_first_stage = false;
  /// Whether a bottleneck's stride sits on its first 1x1 convolution, and not on the 3x3.
  bool downsample_in_bottleneck = false;
  /// A name for each logit.
  std::vector<std::string> labels{"LABEL_0", "LABEL_1"};
  /// Whether several labels may hold at once.
  bool multi_label = false;

  /// Reads config.json. Throws FileError, or an UnsupportedError that names the setting.
  static ResNetConfig read(const Checkpoint& checkpoint);
};

/// Runs its children in the order that they were added, each on the result of the one before.
class TENSLET_API Chain : public nn::Module {
 public:
  Tensor operator()(const Tensor& x) const;
};

/// Its child `embedder`, a ReLU, and a 3x3 max pool with a stride of two.
class TENSLET_API Stem : public nn::Module {
 public:
  Tensor operator()(const Tensor& x) const;

 private:
  nn::Child<> unit_ = child("embedder");
};

/// relu(layer(x) + shortcut(x)), where `layer` is a list with a ReLU between each two of its
/// children. Without a `shortcut`, x itself is added.
class TENSLET_API ResidualLayer : public nn::Module {
 public:
  Tensor operator()(const Tensor& x) const;

 private:
  nn::Child<> shortcut_ = child("shortcut");
  nn::Child<nn::ModuleList> branch_{child("layer")};
};

/// transformers' ResNetForImageClassification, with its parameters' names and initial values.
class TENSLET_API ResNet : public ImageNetwork {
 public:
  /// Throws ArgumentError if a size is out of range.
  explicit ResNet(const ResNetConfig& config, const nn::Init& init = {});

  /// The model is in eval mode. Given `labels`, it has a fresh head for them in place of any that
  /// is stored, which is how fine-tuning starts. Throws as ResNetConfig::read and `load_weights`
  /// do.
  static ResNet load(const Checkpoint& checkpoint, DType dtype = float32,
                     Device device = default_device(), const std::vector<std::string>& labels = {});

  /// What the head reads: [batch, the last width].
  Tensor features(const Tensor& pixels) const;

  const ResNetConfig& config() const { return config_; }

  Tensor operator()(const Tensor& pixels) const override { return head_(features(pixels)); }
  Spec spec() const override { return {config_.channels, config_.labels, config_.multi_label}; }

 private:
  ResNetConfig config_;
  nn::Child<> backbone_;
  nn::Child<> head_;
};

}  // namespace tenslet::models
