#include <algorithm>

#include <tenslet/models/image_classifier.hpp>

#include "fail.hpp"
#include "loading/json.hpp"
#include "tasks/resize.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t channels = 3;
constexpr std::int64_t max_side = 4096;
/// From this side on, the reference squeezes a picture and does not crop it. It is also the
/// default.
constexpr std::int64_t uncropped_side = 384;

double number_or(const Json& json, double usual) { return json.is_null() ? usual : json.number(); }

std::int64_t side_of(const Json& size) {
  if (size.is_null()) return uncropped_side;
  if (size.is_number()) return size.integer(1, max_side);
  if (size.is_array() || size["shortest_edge"].is_null()) size.refuse();
  return size["shortest_edge"].integer(1, max_side);
}

/// One number, or one for each channel.
std::array<float, channels> per_channel(const Json& json) {
  std::array<float, channels> values{};
  if (!json.is_array()) {
    values.fill(static_cast<float>(number_or(json, 0.5)));
    return values;
  }
  const std::vector<Json> elements = json.elements();
  if (elements.size() != channels) json.reject("a number for each of three channels");
  std::ranges::transform(elements, values.begin(),
                         [](const Json& value) { return static_cast<float>(value.number()); });
  return values;
}

void refuse_other_processors(const Json& json) {
  for (const char* key : {"image_processor_type", "feature_extractor_type"}) {
    json[key].allow_only({"ConvNextImageProcessor", "ConvNextImageProcessorFast",
                          "ConvNextImageProcessorPil", "ConvNextFeatureExtractor"});
  }
  for (const char* key : {"do_center_crop", "do_pad", "auto_map"}) json[key].allow_only_unset();
  if (!json["do_resize"].boolean_or(true)) json["do_resize"].refuse();
}

}  // namespace

ImageProcessor::ImageProcessor(const Checkpoint& checkpoint) {
  const Json json(checkpoint.require("preprocessor_config.json"));
  refuse_other_processors(json);
  side_ = side_of(json["size"]);
  if (side_ < uncropped_side) {
    const double kept = number_or(json["crop_pct"], 0.875);
    if (kept < 0.01 || kept > 1) json["crop_pct"].reject("from 0.01 to 1");
    shorter_edge_ = static_cast<std::int64_t>(static_cast<double>(side_) / kept);
  }
  if (const Json resample = json["resample"]; !resample.is_null()) {
    filter_ = static_cast<Filter>(resample.integer(0, 5));
    if (filter_ < Filter::lanczos || filter_ > Filter::bicubic) resample.refuse();
  }

  const bool rescales = json["do_rescale"].boolean_or(true);
  const double factor = rescales ? number_or(json["rescale_factor"], 1.0 / 255) : 1;
  std::array<float, channels> means{0, 0, 0};
  std::array<float, channels> deviations{1, 1, 1};
  if (json["do_normalize"].boolean_or(true)) {
    means = per_channel(json["image_mean"]);
    deviations = per_channel(json["image_std"]);
    if (std::ranges::min(deviations) <= 0) json["image_std"].reject("positive");
  }
  for (std::size_t channel = 0; channel < channels; ++channel) {
    for (int byte = 0; byte < 256; ++byte) {
      levels_[channel][byte] =
          (static_cast<float>(byte * factor) - means[channel]) / deviations[channel];
    }
  }
}

Tensor ImageProcessor::operator()(const Picture& picture) const {
  const auto [rgb, width, height] = picture;
  const std::int64_t pixels = std::ssize(rgb) / channels;
  if (width < 1 || height < 1 || height > pixels / width ||
      width * height * channels != std::ssize(rgb)) {
    fail<ArgumentError>(
        "ImageProcessor: expected a picture with three bytes to a pixel, but got {} bytes for {} "
        "by {}",
        rgb.size(), width, height);
  }
  const auto cut = [&, shorter = std::min(width, height)](std::int64_t length) {
    const std::int64_t resized = shorter_edge_ > 0 ? shorter_edge_ * length / shorter : side_;
    return Cut{.resized = resized, .first = (resized - side_) / 2, .count = side_};
  };
  const std::vector<std::uint8_t> bytes = resize(picture, cut(width), cut(height), filter_);
  std::vector<float> values(bytes.size());
  for (std::size_t at = 0; at < bytes.size(); ++at) values[at] = levels_[at % channels][bytes[at]];
  return tensor(values, Shape{side_, side_, channels}, "cpu").permute({2, 0, 1});
}

}  // namespace tenslet::models
