#include "layers/sentence_head.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <tenslet/math.hpp>
#include <tenslet/nn.hpp>

#include "loading/sentence_files.hpp"

namespace tenslet::models {
namespace {

struct Mode {
  const char* name;
  /// Older configurations have a flag for each mode, and join them in the order of this table.
  const char* flag;
  Pooling pooling;
};

constexpr std::array<Mode, 6> modes{{
    {"cls", "pooling_mode_cls_token", Pooling::first},
    {"max", "pooling_mode_max_tokens", Pooling::max},
    {"mean", "pooling_mode_mean_tokens", Pooling::mean},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::mean_sqrt_length},
    {"weightedmean", "pooling_mode_weightedmean_tokens", Pooling::weighted_mean},
    {"lasttoken", "pooling_mode_lasttoken", Pooling::last},
}};

const Mode* find_mode(std::string_view name) { return std::ranges::find(modes, name, &Mode::name); }

std::vector<const Mode*> chosen_modes(const Json& config) {
  std::vector<const Mode*> chosen;
  const Json names = config["pooling_mode"];
  if (names.is_null()) {
    for (const Mode& mode : modes) {
      if (config[mode.flag].boolean_or(false)) chosen.push_back(&mode);
    }
  } else {
    for (const Json& name : names.is_string() ? std::vector{names} : names.elements()) {
      chosen.push_back(find_mode(name.string()));
      if (chosen.back() == modes.end()) name.refuse();
      if (chosen.size() > modes.size()) names.reject("a list of at most six modes");
    }
  }
  if (chosen.empty()) chosen.push_back(find_mode("mean"));
  return chosen;
}

void check_works_on_sentences(const Json& config) {
  config["module_input_name"].allow_only({"sentence_embedding"});
  config["module_output_name"].allow_only({"sentence_embedding"});
}

NameTable dense_names() { return {.rules = {{"", {"linear."}}}}; }

}  // namespace

SentenceHead::SentenceHead(nn::Module& owner, const Checkpoint& checkpoint,
                           const std::vector<Json>& modules, std::int64_t width, Device device)
    : dense_(owner.add_child("dense", nn::ModuleList())), dimensions_(width) {
  if (modules.empty()) read_pooling(Json());
  for (const Json& module : modules) {
    const std::string kind = module_class(module);
    const Checkpoint folder = checkpoint.subfolder(module["path"].string());
    if (pools_.empty()) {
      if (kind != "Pooling") module["type"].refuse(" here: Pooling must follow the Transformer");
      read_pooling(Json(folder.require("config.json")));
    } else if (kind == "Dense") {
      const nn::Linear layer = read_dense(folder, device);
      dense_folders_.emplace_back(module["path"].string(), shapes_of(layer.state_dict()));
    } else if (kind == "Normalize") {
      check_works_on_sentences(Json::if_present(folder, "config.json"));
      steps_.emplace_back([](const Tensor& x) { return normalize(x); });
      description_ += ", normalized";
    } else {
      module["type"].refuse(" here: only Dense and Normalize may follow Pooling");
    }
  }
}

void SentenceHead::read_pooling(const Json& config) {
  for (const Mode* mode : chosen_modes(config)) {
    description_ += fmt::format("{}{}", pools_.empty() ? "" : " and ", mode->name);
    pools_.push_back(mode->pooling);
  }
  description_ += " pooling";
  dimensions_ *= std::ssize(pools_);
}

nn::Linear SentenceHead::read_dense(const Checkpoint& folder, Device device) {
  constexpr const char* tanh_class = "torch.nn.modules.activation.Tanh";
  const Json config(folder.require("config.json"));
  check_works_on_sentences(config);
  config["use_residual"].allow_only_unset();
  config["activation_function"].allow_only({tanh_class, "torch.nn.modules.linear.Identity"});
  const bool squashes = config["activation_function"].string_or(tanh_class) == tanh_class;

  const nn::Linear::Options sizes{.in = config["in_features"].integer(dimensions_, dimensions_),
                                  .out = config["out_features"].integer(1),
                                  .bias = config["bias"].boolean_or(true)};
  const nn::Linear linear(sizes, {.device = "cpu", .fill = false, .allocate = false});
  load_weights(linear, folder, dense_names(), device);
  steps_.emplace_back([dense = dense_, at = std::ssize(*dense_), squashes](const Tensor& x) {
    // The model may have been cast since it was loaded.
    const std::vector<Tensor> weights = dense->parameters();
    const Tensor y = (*dense)[at](weights.empty() ? x : x.to(weights[0].dtype())).to(float32);
    return squashes ? tanh(y) : y;
  });
  dense_->append(linear);
  dimensions_ = sizes.out;
  description_ += ", dense layer";
  return linear;
}

void SentenceHead::add_weights(ModelFiles& files) const {
  for (std::int64_t at = 0; at < std::ssize(dense_folders_); ++at) {
    const auto& [folder, shapes] = dense_folders_[at];
    const NamedTensors state = (*dense_)[at]->state_dict();
    require_shapes(state, shapes);
    files.weights[file_in(folder, weights_file)] = stored_weights(state, dense_names());
  }
}

void SentenceHead::truncate(std::int64_t dimensions) {
  dimensions_ = std::min(dimensions_, dimensions);
}

Tensor SentenceHead::operator()(const Tensor& states, const TextSpans& spans) const {
  std::vector<Tensor> pooled;
  pooled.reserve(pools_.size());
  for (const Pooling pooling : pools_) pooled.push_back(pool(states, spans, pooling));
  Tensor x = pooled.size() == 1 ? pooled[0] : concat(pooled, 1);
  for (const auto& step : steps_) x = step(x);
  return x.slice(1, 0, dimensions_).contiguous();
}

}  // namespace tenslet::models
