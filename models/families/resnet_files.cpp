// ResNet's Hugging Face folder, read and written.
#include <nlohmann/json.hpp>

#include <numeric>

#include <tenslet/files.hpp>
#include <tenslet/models/resnet.hpp>

#include "fail.hpp"
#include "families/architecture.hpp"
#include "loading/loading.hpp"
#include "loading/text_file.hpp"
#include "loading/weights.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t max_width = 1 << 16;
constexpr std::int64_t max_labels = 1 << 20;

constexpr const char* preprocessor_name = "preprocessor_config.json";

bool is_counter(const std::string& name) { return name.ends_with(".num_batches_tracked"); }
bool is_in_head(const std::string& name) { return name.starts_with("classifier."); }

void read_sizes(const Json& list, std::int64_t low, std::int64_t high,
                std::vector<std::int64_t>& sizes) {
  if (list.is_null()) return;
  sizes.clear();
  for (const Json& size : list.elements()) sizes.push_back(size.integer(low, high));
  if (sizes.empty()) list.reject("a list with a number for each stage");
}

void read_labels(const Json& json, std::vector<std::string>& labels) {
  const Json names = json["id2label"];
  if (names.is_null()) {
    if (json["num_labels"].is_null()) return;
    labels.resize(json["num_labels"].integer(1, max_labels));
    for (std::size_t at = 0; at < labels.size(); ++at) labels[at] = fmt::format("LABEL_{}", at);
    return;
  }
  labels.clear();
  names.for_each_member([&](const std::string&, const Json&) {
    labels.push_back(names[std::to_string(labels.size())].string());
  });
  if (labels.empty()) names.reject("a name for each label");
}

std::string config_file(const ResNetConfig& config, DType dtype) {
  nlohmann::json json{{"architectures", {"ResNetForImageClassification"}},
                      {"model_type", "resnet"},
                      {"dtype", to_string(dtype)},
                      {"num_channels", config.channels},
                      {"embedding_size", config.stem_width},
                      {"hidden_sizes", config.widths},
                      {"depths", config.depths},
                      {"layer_type", config.bottleneck ? "bottleneck" : "basic"},
                      {"hidden_act", "relu"},
                      {"downsample_in_first_stage", config.downsample_in_first_stage},
                      {"downsample_in_bottleneck", config.downsample_in_bottleneck}};
  if (config.multi_label) json["problem_type"] = "multi_label_classification";
  for (std::size_t at = 0; at < config.labels.size(); ++at) {
    json["id2label"][std::to_string(at)] = config.labels[at];
    json["label2id"][config.labels[at]] = at;
  }
  try {
    return json.dump(2) + "\n";
  } catch (const nlohmann::json::type_error&) {
    fail<ArgumentError>("ResNet: cannot save a label that is not UTF-8");
  }
}

/// Under a classifier's names, which a ResNetModel stores without their prefix.
NamedTensors stored_weights(const Checkpoint& checkpoint) {
  return renamed_weights(checkpoint, [](const std::string& stored) {
    const bool is_bare = stored.starts_with("embedder.") || stored.starts_with("encoder.");
    return is_bare ? "resnet." + stored : stored;
  });
}

NamedTensors extract_if(NamedTensors& weights, bool (*is_wanted)(const std::string&)) {
  NamedTensors taken;
  for (auto entry = weights.begin(); entry != weights.end();) {
    const auto here = entry++;
    if (is_wanted(here->first)) taken.insert(weights.extract(here));
  }
  return taken;
}

Tensor counter_in(const NamedTensors& counters, const std::string& name) {
  const auto found = counters.find(name);
  const bool is_stored = found != counters.end() && found->second.rank() == 0;
  return is_stored ? found->second : zeros({}, int32, "cpu");
}

NamedTensors fresh_head(const ResNetConfig& config) {
  const nn::Linear head({.in = config.widths.back(), .out = std::ssize(config.labels)},
                        {.device = "cpu"});
  NamedTensors weights;
  for (const auto& [name, tensor] : head.state_dict()) {
    weights[fmt::format("{}.{}", resnet::head_name, name)] = tensor.detach();
  }
  return weights;
}

/// Cast and laid out on the host, a tensor is one upload, and the device compiles no kernel.
Tensor uploaded_like(const Tensor& stored, const Tensor& model) {
  const Tensor cast = stored.to(model.dtype());
  if (cast.rank() != 4) return cast.to(model.device());
  return cast.permute({0, 2, 3, 1}).contiguous().to(model.device()).permute({0, 3, 1, 2}).detach();
}

}  // namespace

ResNetConfig ResNetConfig::read(const Checkpoint& checkpoint) {
  const Json json(checkpoint.require("config.json"));
  json["model_type"].allow_only({"resnet"});
  json["layer_type"].allow_only({"bottleneck", "basic"});
  json["hidden_act"].allow_only({"relu"});
  json["problem_type"].allow_only({"single_label_classification", "multi_label_classification"});
  for (const char* key : {"auto_map", "quantization_config"}) json[key].allow_only_unset();

  ResNetConfig config;
  config.bottleneck = json["layer_type"].string_or("bottleneck") == "bottleneck";
  config.downsample_in_first_stage = json["downsample_in_first_stage"].boolean_or(false);
  config.downsample_in_bottleneck = json["downsample_in_bottleneck"].boolean_or(false);
  config.multi_label = json["problem_type"].string_or("") == "multi_label_classification";
  read_size(json["num_channels"], config.channels, max_width);
  read_size(json["embedding_size"], config.stem_width, max_width);
  read_sizes(json["hidden_sizes"], config.bottleneck ? resnet::bottleneck_reduction : 1, max_width,
             config.widths);
  read_sizes(json["depths"], 1, max_layers, config.depths);
  if (config.depths.size() != config.widths.size()) {
    json["depths"].reject("as long as hidden_sizes");
  }
  if (std::reduce(config.depths.begin(), config.depths.end()) > max_layers) {
    json["depths"].reject(fmt::format("at most {} layers in all", max_layers));
  }
  read_labels(json, config.labels);
  return config;
}

ResNet ResNet::load(const Checkpoint& checkpoint, DType dtype, Device device,
                    const std::vector<std::string>& labels) {
  if (!is_float(dtype)) {
    fail<ArgumentError>("ResNet: expected a float dtype, but got {}", to_string(dtype));
  }
  ResNetConfig config = ResNetConfig::read(checkpoint);
  const auto preprocessor = checkpoint.find(preprocessor_name);
  NamedTensors weights = stored_weights(checkpoint);
  // No result depends on a counter, and converted checkpoints often have none.
  const NamedTensors counters = extract_if(weights, is_counter);
  NamedShapes shapes = resnet::backbone_shapes(config);
  if (labels.empty()) {
    const std::int64_t count = std::ssize(config.labels);
    shapes.emplace_back(resnet::head_name + ".weight", Shape{count, config.widths.back()});
    shapes.emplace_back(resnet::head_name + ".bias", Shape{count});
  } else {
    config.labels = labels;
    extract_if(weights, is_in_head);
  }
  check_weights(checkpoint, shapes, weights);
  if (!labels.empty()) weights.merge(fresh_head(config));

  ResNet model(config, {.dtype = dtype, .device = device, .fill = false});
  for (const auto& [name, tensor] : model.state_dict()) {
    const Tensor stored =
        is_counter(name) ? counter_in(counters, name) : weights.extract(name).mapped();
    tensor.set_data(uploaded_like(stored, tensor));
  }
  if (preprocessor) model.preprocessor_file_ = read_text_file(*preprocessor);
  model.eval();
  return model;
}

void ResNet::save(const std::filesystem::path& folder) const {
  if (is_fp8(head_.weight().dtype())) {
    fail<UnsupportedError>(
        "ResNet: a model's folder cannot hold FP8 weights; save it before to_fp8");
  }
  const std::string config = config_file(config_, head_.weight().dtype());
  NamedTensors weights = state_dict();
  for (auto& [name, tensor] : weights) {
    if (is_counter(name)) tensor = tensor.to("cpu").to(int64);
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    fail<FileError>("{}: cannot make a folder of it: {}", folder.string(), error.message());

  // The weights go first. They are what a full disk stops, and the folder is then as it was.
  tenslet::save(folder / "model.safetensors", weights, {{"format", "pt"}});
  write_file(folder / "config.json", config);
  if (preprocessor_file_) write_file(folder / preprocessor_name, *preprocessor_file_);
}

}  // namespace tenslet::models
