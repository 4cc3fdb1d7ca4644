#include "families/image_family.hpp"

#include <algorithm>
#include <utility>

#include <tenslet/models/image_network.hpp>
#include <tenslet/models/layer_scale.hpp>

#include "fail.hpp"

namespace tenslet::models {

void list_image_head(ConfigFields& fields, std::string_view model_type, const std::string& stem,
                     std::vector<std::string>& labels, bool& multi_label) {
  const std::string body = stem + "Model";
  const auto is_body = [&](const Json& name) { return name.string() == body; };
  if (fields.has_file() && std::ranges::none_of(fields["architectures"].elements(), is_body)) {
    labels = {"LABEL_0", "LABEL_1"};
  }
  fields.model_type(model_type, labels.empty() ? body : stem + "ForImageClassification");
  if (!labels.empty()) fields.labels(labels, multi_label);
}

void check_pixels(std::string_view network, const Tensor& pixels, std::int64_t channels) {
  if (pixels.rank() == 4 && pixels.size(1) == channels && is_float(pixels.dtype())) return;
  fail<ArgumentError>("{}: expected float pixels [batch, {}, height, width], but got {} {}",
                      network, channels, to_string(pixels.dtype()), to_string(pixels.shape()));
}

Tensor initial_values(const Shape& shape, double mean, double deviation, const nn::Init& init) {
  if (!init.allocate) return empty({}, init.dtype, init.device).expand(shape).detach();
  if (!init.fill) return empty(shape, init.dtype, init.device);
  if (deviation == 0) return full(shape, mean, init.dtype, init.device);
  return (randn(shape, float32, init.device) * deviation + mean).to(init.dtype);
}

void ImageNetwork::load_with_fresh_head(const Checkpoint& checkpoint, const LoadOptions& options,
                                        const std::function<void(const nn::Init&)>& add_head) {
  Metadata with_head = settings();
  NameTable table = name_table();
  NameTable headless = table;
  headless.ignored.emplace_back("classifier.");
  remove("classifier");
  set_format({}, std::move(headless));
  load_checkpoint(checkpoint, options);
  // Drawn on the CPU, so that a seed gives the same head on every device.
  add_head({.device = "cpu"});
  find_module("classifier")->to(dtype()).to(options.device).eval();
  set_format(std::move(with_head), std::move(table));
}

LayerScale::LayerScale(const Options& options, const nn::Init& init) : options_(options) {
  if (options.width < 1 || !(options.drop_path >= 0 && options.drop_path <= 1)) {
    fail<ArgumentError>(
        "LayerScale: expected a positive width and a drop_path from 0 to 1, but got {} and {}",
        options.width, options.drop_path);
  }
  if (options.initial) {
    add_parameter("weight", initial_values({options.width}, *options.initial, 0, init));
  }
}

Tensor LayerScale::operator()(const Tensor& x) const {
  Tensor scaled = weight_.get() ? x * *weight_ : x;
  if (options_.drop_path == 0 || !is_training()) return scaled;
  Shape samples = x.shape();
  std::fill(samples.begin() + 1, samples.end(), 1);
  return scaled * dropout(ones(samples, x.dtype(), x.device()), options_.drop_path);
}

}  // namespace tenslet::models
