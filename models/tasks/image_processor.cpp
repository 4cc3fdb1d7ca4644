#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/models/image_processor.hpp>
#include <tenslet/ops.hpp>

#include "fail.hpp"
#include "loading/json.hpp"
#include "tasks/resize.hpp"

namespace tenslet::models {
namespace {

using Filter = ImageProcessor::Filter;
using Channels = std::array<float, 3>;

constexpr std::int64_t channels = 3;
constexpr std::int64_t max_side = 4096;
/// From this side on, ConvNeXt's processor squeezes a picture and does not crop it.
constexpr std::int64_t uncropped_side = 384;

/// What one of transformers' processors does where its file says nothing.
struct Kind {
  /// How the names of its classes start.
  std::string_view name;
  std::int64_t size;
  /// Whether a size that is one number is that of the shorter edge, and not of both.
  bool is_shorter_edge = false;
  bool crops = false;
  Filter filter = Filter::bicubic;
  Channels means{0.5F, 0.5F, 0.5F};
  Channels deviations{0.5F, 0.5F, 0.5F};
};

constexpr std::int64_t usual_crop = 224;
constexpr Kind convnext{.name = "ConvNext", .size = uncropped_side, .is_shorter_edge = true};
constexpr Kind vit{.name = "ViT", .size = 224, .filter = Filter::bilinear};
constexpr Kind deit{.name = "DeiT", .size = 256, .crops = true};
constexpr Kind bit{.name = "Bit",
                   .size = 224,
                   .is_shorter_edge = true,
                   .crops = true,
                   .means = {0.48145466F, 0.4578275F, 0.40821073F},
                   .deviations = {0.26862954F, 0.26130258F, 0.27577711F}};

const Kind& kind_named(const Json& type) {
  for (const Kind* kind : {&convnext, &vit, &deit, &bit}) {
    for (const char* ending :
         {"ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor"}) {
      if (type.string() == std::string(kind->name) + ending) return *kind;
    }
  }
  type.refuse(". Supported are the processors of ConvNeXt, ViT, DeiT and BiT");
}

const Kind& kind_of(const Json& json, const Checkpoint& checkpoint) {
  for (const char* key : {"image_processor_type", "feature_extractor_type"}) {
    if (!json[key].is_null()) return kind_named(json[key]);
  }
  const std::string family =
      Json::if_present(checkpoint, "config.json")["model_type"].string_or("");
  if (family == "vit") return vit;
  return family == "dinov2" ? bit : convnext;
}

double number_or(const Json& json, double usual) { return json.is_null() ? usual : json.number(); }

struct Size {
  std::int64_t height;
  std::int64_t width;
  /// Then both are that edge's length.
  bool is_shorter_edge = false;
};

Size square(std::int64_t length, bool is_shorter_edge = false) {
  return {length, length, is_shorter_edge};
}

/// Refuses a size that gives neither both edges nor the shorter one.
Size size_of(const Json& size, const Size& usual) {
  if (size.is_null()) return usual;
  if (size.is_number()) return square(size.integer(1, max_side), usual.is_shorter_edge);
  if (size.is_array()) size.refuse();
  for (const char* key : {"longest_edge", "max_height", "max_width"}) size[key].allow_only_unset();
  if (const Json edge = size["shortest_edge"]; !edge.is_null()) {
    return square(edge.integer(1, max_side), true);
  }
  return {size["height"].integer(1, max_side), size["width"].integer(1, max_side)};
}

struct Geometry {
  Size resized;
  Size cropped;
};

Geometry convnext_geometry(const Json& json, const Size& size) {
  json["do_center_crop"].allow_only_unset();
  if (!size.is_shorter_edge) json["size"].refuse();
  const Size cropped = square(size.height);
  if (size.height >= uncropped_side) return {cropped, cropped};
  const double kept = number_or(json["crop_pct"], 0.875);
  if (kept < 0.01 || kept > 1) json["crop_pct"].reject("from 0.01 to 1");
  const auto resized = static_cast<std::int64_t>(static_cast<double>(size.height) / kept);
  return {square(resized, true), cropped};
}

Geometry geometry_of(const Json& json, const Kind& kind) {
  if (!json["do_resize"].boolean_or(true)) json["do_resize"].refuse();
  const Size size = size_of(json["size"], square(kind.size, kind.is_shorter_edge));
  if (&kind == &convnext) return convnext_geometry(json, size);
  if (!json["do_center_crop"].boolean_or(kind.crops)) {
    if (size.is_shorter_edge) json["size"].refuse(", since uncropped pictures differ in size");
    return {size, size};
  }
  const Size crop = size_of(json["crop_size"], square(usual_crop));
  if (crop.is_shorter_edge) json["crop_size"].refuse();
  if (crop.height > size.height || crop.width > size.width) {
    json["crop_size"].refuse(", since a resized picture may be smaller");
  }
  return {size, crop};
}

/// One number, or one for each channel.
Channels per_channel(const Json& json, Channels values) {
  if (json.is_null()) return values;
  if (!json.is_array()) {
    values.fill(static_cast<float>(json.number()));
    return values;
  }
  const std::vector<Json> elements = json.elements();
  if (elements.size() != channels) json.reject("a number for each of three channels");
  std::ranges::transform(elements, values.begin(),
                         [](const Json& value) { return static_cast<float>(value.number()); });
  return values;
}

/// float32 [3], made without an upload, so that it can be part of a compiled function.
Tensor tensor_of(const Channels& values, Device device) {
  const Tensor channel = arange(channels, int32, device);
  const Tensor last = full({channels}, values[2], float32, device);
  return where(channel == 0, values[0], where(channel == 1, values[1], last));
}

}  // namespace

ImageProcessor::ImageProcessor(const Checkpoint& checkpoint) {
  const Json json(checkpoint.require("preprocessor_config.json"));
  const Kind& kind = kind_of(json, checkpoint);
  for (const char* key : {"do_pad", "auto_map"}) json[key].allow_only_unset();
  const auto [resized, cropped] = geometry_of(json, kind);
  resized_ = {resized.height, resized.width};
  cropped_ = {cropped.height, cropped.width};
  keeps_proportions_ = resized.is_shorter_edge;
  filter_ = kind.filter;
  if (const Json resample = json["resample"]; !resample.is_null()) {
    filter_ = static_cast<Filter>(resample.integer(0, 5));
    if (filter_ < Filter::lanczos || filter_ > Filter::bicubic) resample.refuse();
  }
  if (json["do_rescale"].boolean_or(true)) factor_ = number_or(json["rescale_factor"], 1.0 / 255);
  if (json["do_normalize"].boolean_or(true)) {
    means_ = per_channel(json["image_mean"], kind.means);
    deviations_ = per_channel(json["image_std"], kind.deviations);
    if (std::ranges::min(deviations_) <= 0) json["image_std"].reject("positive");
  }
}

std::int64_t ImageProcessor::side() const {
  if (height() == width()) return height();
  fail<ArgumentError>("ImageProcessor: it gives {} by {} pixels, so ask for its width and height",
                      width(), height());
}

void ImageProcessor::resize(const Picture& picture, std::span<std::uint8_t> result) const {
  const auto [rgb, width, height] = picture;
  const std::int64_t pixels = std::ssize(rgb) / channels;
  if (width < 1 || height < 1 || height > pixels / width ||
      width * height * channels != std::ssize(rgb)) {
    fail<ArgumentError>(
        "ImageProcessor: expected a picture with three bytes to a pixel, but got {} bytes for {} "
        "by {}",
        rgb.size(), width, height);
  }
  if (std::ssize(result) != cropped_.height * cropped_.width * channels) {
    fail<ArgumentError>("ImageProcessor: expected room for {} by {} pixels, but got {} bytes",
                        cropped_.width, cropped_.height, result.size());
  }
  const auto cut = [&, shorter = std::min(width, height)](std::int64_t length, std::int64_t size,
                                                          std::int64_t kept) {
    const std::int64_t resized = keeps_proportions_ ? size * length / shorter : size;
    return Cut{.resized = resized, .first = (resized - kept) / 2, .count = kept};
  };
  models::resize(picture, cut(width, resized_.width, cropped_.width),
                 cut(height, resized_.height, cropped_.height), filter_, result);
}

Tensor ImageProcessor::normalize(const Tensor& bytes) const {
  if (bytes.dtype() != uint8 || bytes.rank() == 0 || bytes.size(-1) != channels) {
    fail<ArgumentError>("ImageProcessor: expected uint8 [..., 3], but got {} {}",
                        to_string(bytes.dtype()), to_string(bytes.shape()));
  }
  const Device device = bytes.device();
  return (bytes.to(float32) * factor_ - tensor_of(means_, device)) / tensor_of(deviations_, device);
}

Tensor ImageProcessor::operator()(const Picture& picture) const {
  std::vector<std::uint8_t> bytes(height() * width() * channels);
  resize(picture, bytes);
  return normalize(tensor(bytes, Shape{height(), width(), channels}, "cpu")).permute({2, 0, 1});
}

}  // namespace tenslet::models
