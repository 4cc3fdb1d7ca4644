#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include <tenslet/lora_dropout.hpp>
#include <tenslet/models/adapter.hpp>
#include <tenslet/models/causal_lm.hpp>

#include "fail.hpp"
#include "loading/json.hpp"

namespace tenslet::models {
namespace {

constexpr std::string_view name_start = "base_model.model.";
constexpr std::string_view a_ending = ".lora_A.weight";
constexpr std::string_view b_ending = ".lora_B.weight";

/// The settings that are followed, that the weights' names repeat, or that do not change what a
/// trained adapter computes. peft keeps gaining variants, so any other must be unset.
constexpr auto known_settings = std::to_array<std::string_view>({"auto_mapping",
                                                                 "base_model_name_or_path",
                                                                 "bias",
                                                                 "ensure_weight_tying",
                                                                 "eva_config",
                                                                 "exclude_modules",
                                                                 "fan_in_fan_out",
                                                                 "inference_mode",
                                                                 "init_lora_weights",
                                                                 "layers_pattern",
                                                                 "layers_to_transform",
                                                                 "lora_alpha",
                                                                 "lora_dropout",
                                                                 "megatron_core",
                                                                 "merge_weights",
                                                                 "peft_type",
                                                                 "peft_version",
                                                                 "qalora_group_size",
                                                                 "r",
                                                                 "revision",
                                                                 "runtime_config",
                                                                 "target_modules",
                                                                 "task_type",
                                                                 "use_rslora"});

void require_plain_lora(const Json& config) {
  config["peft_type"].allow_only({"LORA"});
  config["bias"].allow_only({"none"});
  config.for_each_member([](const std::string& key, const Json& value) {
    if (std::ranges::count(known_settings, key) == 0) value.allow_only_unset();
  });
  // The other ways to start also change the base model's weights.
  if (const Json start = config["init_lora_weights"]; start.is_string()) {
    start.allow_only({"gaussian", "eva", "orthogonal"});
  }
}

/// The number that was given, though the scale went through a float32.
nlohmann::json alpha_of(const nn::LoraAdapter& adapter) {
  const double product = adapter.scale * static_cast<double>(adapter.a.size(0));
  if (std::abs(product - std::round(product)) < 1e-6 * product) return std::llround(product);
  return product;
}

}  // namespace

void load_adapter(nn::Module& module, const Checkpoint& adapter) {
  const Json config = Json::required(adapter, adapter_config_file);
  require_plain_lora(config);
  const std::int64_t rank = config["r"].integer(1);
  const auto divisor = static_cast<double>(rank);
  const double scale = config["lora_alpha"].number() /
                       (config["use_rslora"].boolean_or(false) ? std::sqrt(divisor) : divisor);
  const Json dropout = config["lora_dropout"];
  const double p = dropout.is_null() ? 0 : dropout.number();
  if (p < 0 || static_cast<float>(p) >= 1) dropout.reject("at least 0, and less than 1");

  const std::filesystem::path path = adapter.require(adapter_weights_file);
  nn::LoraAdapters adapters;
  for (const auto& [name, tensor] : tenslet::load(path, "cpu")) {
    const bool is_a = name.ends_with(a_ending);
    if (!name.starts_with(name_start) || !(is_a || name.ends_with(b_ending)) ||
        name.size() < name_start.size() + a_ending.size()) {
      fail<UnsupportedError>("{}: holds {}, which is not the A or B of a linear layer",
                             path.string(), name);
    }
    if (tensor.rank() != 2 || tensor.size(is_a ? 0 : 1) != rank || !is_float(tensor.dtype())) {
      fail<FileError>("{}: {} should be a float matrix of rank {}, but is {} {}", path.string(),
                      name, rank, to_string(tensor.dtype()), to_string(tensor.shape()));
    }
    nn::LoraAdapter& entry =
        adapters[name.substr(name_start.size(), name.size() - name_start.size() - a_ending.size())];
    (is_a ? entry.a : entry.b) = tensor;
    entry.scale = scale;
  }
  for (const auto& [layer, entry] : adapters) {
    if (entry.a.defined() && entry.b.defined()) continue;
    fail<FileError>("{}: has only one of the A and B of {}", path.string(), layer);
  }
  try {
    nn::set_lora(module, adapters);
  } catch (const ArgumentError& error) {
    fail<FileError>("{}: does not fit this model: {}", adapter.name(), error.what());
  }
  nn::set_lora_dropout(module, p);
}

ModelFiles adapter_files(const nn::Module& module, const std::string& base_model,
                         const NamedTensors& state) {
  const nn::LoraAdapters adapters = nn::lora_adapters(module, state);
  if (adapters.empty()) fail<ArgumentError>("save_adapter: the module has no LoRA adapter");
  const nn::LoraAdapter& first = adapters.begin()->second;
  nlohmann::json config{{"peft_type", "LORA"},
                        {"base_model_name_or_path", nullptr},
                        {"task_type", nullptr},
                        {"r", first.a.size(0)},
                        {"lora_alpha", alpha_of(first)},
                        {"lora_dropout", nn::lora_dropout(module)},
                        {"bias", "none"},
                        {"fan_in_fan_out", first.is_transposed},
                        {"inference_mode", true}};
  if (!base_model.empty()) config["base_model_name_or_path"] = base_model;
  if (dynamic_cast<const CausalLM*>(&module) != nullptr) config["task_type"] = "CAUSAL_LM";

  ModelFiles files;
  NamedTensors& weights = files.weights[adapter_weights_file];
  for (const auto& [layer, adapter] : adapters) {
    if (adapter.a.size(0) != first.a.size(0) || adapter.scale != first.scale) {
      fail<ArgumentError>("save_adapter: {} and {} differ in rank or scale",
                          adapters.begin()->first, layer);
    }
    config["target_modules"].push_back(layer);
    weights[fmt::format("{}{}{}", name_start, layer, a_ending)] = adapter.a;
    weights[fmt::format("{}{}{}", name_start, layer, b_ending)] = adapter.b;
  }
  files.contents[adapter_config_file] =
      config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  return files;
}

}  // namespace tenslet::models
