#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/image_network.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::models {

/// The defaults are ViT-base's, without a head.
struct TENSLET_API VitConfig {
  /// "vit" or "dinov2".
  std::string model_type = "vit";
  std::int64_t channels = 3;
  /// The size that the position embeddings are for. They are interpolated for any other.
  std::int64_t image_height = 224;
  std::int64_t image_width = 224;
  std::int64_t patch_size = 16;
  std::int64_t width = 768;
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  /// The size inside the MLP. DINOv2's is `mlp_ratio` times the width instead.
  std::int64_t hidden = 3072;
  Approximate gelu = Approximate::none;
  float eps = 1e-12F;
  bool qkv_bias = true;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  /// A name for each logit. With none there is no head.
  std::vector<std::string> labels{};
  bool multi_label = false;

  // These are DINOv2's alone.
  double mlp_ratio = 4;
  bool swiglu = false;
  double layer_scale = 1;
  double drop_path = 0;
  bool mask_token = true;

  /// Reads config.json. Throws FileError, or an UnsupportedError that names the setting.
  static VitConfig read(const Checkpoint& checkpoint);
};

/// A vision transformer: ViT or DINOv2. Without a head it gives the last state of the class token.
/// Children: `patches`, `blocks`, `norm`, and perhaps `classifier`.
class TENSLET_API Vit : public ImageNetwork {
 public:
  /// Throws ArgumentError if a size is out of range.
  explicit Vit(const VitConfig& config, const nn::Init& init = {});

  /// The model is in eval mode. Given `labels`, it has a fresh head for them in place of any that
  /// is stored. Throws as VitConfig::read and `load_weights` do.
  static Vit load(const Checkpoint& checkpoint, DType dtype = float32,
                  Device device = default_device(), const std::vector<std::string>& labels = {});

  /// The last states of the class token and then of each patch: [batch, 1 + patches, width].
  Tensor hidden_states(const Tensor& pixels) const;

  const VitConfig& config() const { return config_; }

  Tensor operator()(const Tensor& pixels) const override;
  Spec spec() const override {
    return {config_.channels, config_.labels, config_.multi_label, config_.width};
  }

 private:
  /// [1, 1 + rows * columns, width].
  Tensor positions_for(std::int64_t rows, std::int64_t columns) const;

  VitConfig config_;
  nn::Parameter class_token_ = parameter("cls_token");
  nn::Parameter positions_ = parameter("position_embeddings");
  nn::Child<> patches_ = child("patches");
  nn::Child<nn::ModuleList> blocks_{child("blocks")};
  nn::Child<> norm_ = child("norm");
  nn::Child<> head_ = child("classifier");
};

}  // namespace tenslet::models
