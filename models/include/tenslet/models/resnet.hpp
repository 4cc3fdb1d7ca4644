#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>

namespace tenslet::models {

namespace resnet {
struct UnitPlan;
}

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

/// transformers' ResNetForImageClassification, with its parameters' names and initial values.
class TENSLET_API ResNet : public nn::Module {
 public:
  /// Throws ArgumentError if a size is out of range.
  explicit ResNet(const ResNetConfig& config, const nn::Init& init = {});

  /// The model is in eval mode. Given `labels`, it has a fresh head for them in place of any that
  /// is stored, which is how fine-tuning starts. Throws as ResNetConfig::read does, and a FileError
  /// that lists every missing, unknown and misshapen weight.
  static ResNet load(const Checkpoint& checkpoint, DType dtype = float32,
                     Device device = default_device(), const std::vector<std::string>& labels = {});

  /// Writes a folder that transformers opens: model.safetensors, config.json, and the
  /// preprocessor_config.json that it was loaded with. Each is replaced atomically. Throws
  /// FileError, or UnsupportedError after `to_fp8`.
  void save(const std::filesystem::path& folder) const;

  /// Pixels [batch, channels, height, width] give logits [batch, labels]. They may have any layout
  /// and size, and are cast to the model's dtype.
  Tensor operator()(const Tensor& pixels) const;
  /// What the head reads: [batch, the last width].
  Tensor features(const Tensor& pixels) const;

  const ResNetConfig& config() const { return config_; }

 private:
  struct Unit {
    nn::Conv2d convolution;
    nn::BatchNorm2d normalization;

    Tensor operator()(const Tensor& x) const { return normalization(convolution(x)); }
  };

  struct Layer {
    std::optional<Unit> shortcut;
    std::vector<Unit> units;

    Tensor operator()(const Tensor& x) const;
  };

  Unit add_unit(const resnet::UnitPlan& plan, const nn::Init& init);
  std::vector<Layer> add_layers(const nn::Init& init);

  ResNetConfig config_;
  Unit stem_;
  std::vector<Layer> layers_;
  nn::Linear head_;
  std::optional<std::string> preprocessor_file_;
};

}  // namespace tenslet::models
