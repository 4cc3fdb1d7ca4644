// config.json and generation_config.json, from a GGUF file's metadata.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <variant>

#include "gguf/architecture.hpp"
#include "gguf/model.hpp"
#include "gguf/tokenizer.hpp"
#include "loading/config_fields.hpp"

namespace tenslet::models::gguf {
namespace {

/// The keys with one start. Each may change the results, so one that nobody takes is refused.
class Keys {
 public:
  Keys(const GgufModel& model, std::string_view section)
      : metadata_(model.metadata()), start_(fmt::format("{}.", section)) {}

  Json take(const std::string& key) { return metadata_[*taken_.insert(start_ + key).first]; }

  /// Takes a number, if it is there, into `object[name]`.
  void copy(const std::string& key, nlohmann::json& object, const char* name) {
    if (const Json value = take(key); !value.is_null()) object[name] = value.number();
  }

  /// Takes a key that may only say what is so already.
  void expect(const std::string& key, double usual) {
    const Json value = take(key);
    if (!value.is_null() && value.number() != usual) {
      value.refuse(fmt::format(" (supported: {})", usual));
    }
  }

  void refuse_the_rest() const {
    metadata_.for_each_member([&](const std::string& key, const Json& value) {
      if (key.starts_with(start_) && !taken_.contains(key)) value.allow_only_unset();
    });
  }

 private:
  const Json& metadata_;
  std::string start_;
  std::set<std::string> taken_;
};

void add_token_ids(const GgufModel& model, nlohmann::json& config) {
  // Null, and not absent, so that no family's default takes their place.
  config["bos_token_id"] = config["eos_token_id"] = config["pad_token_id"] = nullptr;
  if (!has_tokenizer(model)) return;
  const StoredTokenizer tokens(model);
  if (const auto start = tokens.id_of_role("bos")) config["bos_token_id"] = *start;
  if (const auto ends = tokens.end_tokens(); !ends.empty()) config["eos_token_id"] = ends;
}

class ConfigReader {
 public:
  explicit ConfigReader(const GgufModel& model) : model_(model) {}

  nlohmann::json read() && {
    config_["model_type"] = architecture_.model_type;
    config_["architectures"] = {architecture_.class_name};
    read_sizes();
    read_tensor_list();
    read_windows();
    read_rope();
    add_token_ids(model_, config_);
    if (architecture_.is_gemma()) {
      config_["query_pre_attn_scalar"] = gemma_query_scalar(layers_, width_, heads_, head_dim_);
      const Json cap = keys_.take("final_logit_softcapping");
      if (cap.is_set()) config_["final_logit_softcapping"] = cap.number();
    }
    if (const Json causal = keys_.take("attention.causal"); !causal.boolean_or(true)) {
      causal.refuse();
    }
    // No family has a layer norm, and the embedding's rows say how many tokens there are.
    keys_.take("attention.layer_norm_epsilon");
    keys_.take("vocab_size");
    keys_.refuse_the_rest();
    return std::move(config_);
  }

 private:
  void read_sizes() {
    config_["num_hidden_layers"] = layers_;
    config_["hidden_size"] = width_;
    config_["num_attention_heads"] = heads_;
    config_["head_dim"] = head_dim_;
    config_["max_position_embeddings"] = positions_;
    config_["intermediate_size"] = keys_.take("feed_forward_length").integer(1);
    const Json kv_heads = keys_.take("attention.head_count_kv");
    config_["num_key_value_heads"] = kv_heads.is_null() ? heads_ : kv_heads.integer(1);
    config_["rms_norm_eps"] = keys_.take("attention.layer_norm_rms_epsilon").number();
    keys_.take("attention.key_length");
    keys_.expect("attention.value_length", static_cast<double>(head_dim_));
  }

  /// What the file says only by the tensors that it has.
  void read_tensor_list() {
    const auto embedding = model_.tensors().find(embedding_tensor);
    if (embedding == model_.tensors().end()) {
      fail<FileError>("{}: has no {}, so it is not a whole model", model_.name(), embedding_tensor);
    }
    config_["vocab_size"] = embedding->second.shape[0];
    config_["tie_word_embeddings"] = !has(head_tensor);
    if (has("blk.0.attn_output.bias")) config_["attention_bias"] = true;
    if (has("blk.0.ffn_down.bias")) config_["mlp_bias"] = true;

    // A model whose weights are quantized or float16 may have activations that overflow float16.
    const DType* stored = std::get_if<DType>(&embedding->second.type);
    const bool is_as_stored = stored != nullptr && !model_.is_quantized() &&
                              !(architecture_.is_gemma() && *stored == float16);
    config_["dtype"] = to_string(is_as_stored ? *stored : bfloat16);
  }

  void read_windows() {
    if (architecture_.name.starts_with("qwen")) return;
    const Json window = keys_.take("attention.sliding_window");
    if (window.is_set()) config_["sliding_window"] = window.integer(1);
    if (!architecture_.is_gemma()) return;

    const Json pattern = keys_.take("attention.sliding_window_pattern");
    const std::int64_t period = pattern.is_number() ? pattern.integer(1) : gemma_window_period;
    const std::vector<Json> listed = pattern.is_array() ? pattern.elements() : std::vector<Json>();
    if (pattern.is_array() && std::ssize(listed) != layers_) pattern.reject("one flag a layer");
    for (std::int64_t layer = 0; layer < layers_; ++layer) {
      const bool slides = listed.empty() ? (layer + 1) % period != 0 : listed[layer].is_set();
      config_["layer_types"].push_back(window.is_set() && slides ? "sliding_attention"
                                                                 : "full_attention");
    }
  }

  void read_rope() {
    nlohmann::json rope{{"rope_type", "default"}, {"rope_theta", 10000.0}};
    keys_.copy("rope.freq_base", rope, "rope_theta");
    const std::int64_t turned = read_turned_columns(rope);
    const Json original = keys_.take("rope.scaling.original_context_length");
    const std::int64_t original_positions = original.is_set() ? original.integer(1) : positions_;
    if (architecture_.is_phi()) config_["original_max_position_embeddings"] = original_positions;
    const Json type = keys_.take("rope.scaling.type");
    type.allow_only({"none", "linear", "yarn", "longrope"});
    keys_.take("rope.scaling.finetuned");

    if (has(rope_factors_tensor) || has(long_factors_tensor)) {
      type.allow_only({"none", "longrope"});
      keys_.expect("rope.scaling.factor", 1);
      read_factors(rope, turned / 2, original_positions);
    } else {
      type.allow_only({"none", "linear", "yarn"});
      read_scaling(rope, type.string_or("linear"), original_positions);
    }

    if (!architecture_.is_gemma()) {
      config_["rope_parameters"] = std::move(rope);
      return;
    }
    nlohmann::json local{{"rope_type", "default"}, {"rope_theta", gemma_window_base}};
    keys_.copy("rope.freq_base_swa", local, "rope_theta");
    config_["rope_parameters"] = {{"full_attention", rope}, {"sliding_attention", local}};
  }

  std::int64_t read_turned_columns(nlohmann::json& rope) {
    const Json count = keys_.take("rope.dimension_count");
    const std::int64_t turned = count.is_null() ? head_dim_ : count.integer(2, head_dim_);
    if (turned == head_dim_) return turned;
    if (!architecture_.is_phi()) count.refuse(fmt::format(" (supported: {})", head_dim_));
    // The count comes back as the share's product, rounded down.
    const auto columns = static_cast<double>(head_dim_);
    const double share = static_cast<double>(turned) / columns;
    const bool falls_short = share * columns < static_cast<double>(turned);
    rope["partial_rotary_factor"] = falls_short ? std::nextafter(share, 1.0) : share;
    return turned;
  }

  /// Llama 3's scaling is stored as a factor for each frequency, which is longrope with one list.
  void read_factors(nlohmann::json& rope, std::int64_t count, std::int64_t original_positions) {
    const bool is_fixed = has(rope_factors_tensor);
    rope["rope_type"] = "longrope";
    rope["short_factor"] = factors(is_fixed ? rope_factors_tensor : short_factors_tensor, count);
    rope["long_factor"] = factors(is_fixed ? rope_factors_tensor : long_factors_tensor, count);
    const std::int64_t switch_at = is_fixed ? positions_ : original_positions;
    rope["original_max_position_embeddings"] = switch_at;
    rope["factor"] = static_cast<double>(positions_) / static_cast<double>(switch_at);
    rope["attention_factor"] = 1.0;
    keys_.copy("rope.scaling.attn_factor", rope, "attention_factor");
  }

  void read_scaling(nlohmann::json& rope, const std::string& type,
                    std::int64_t original_positions) {
    Json factor = keys_.take("rope.scaling.factor");
    if (const Json older = keys_.take("rope.scale_linear"); factor.is_null()) factor = older;
    if (type != "yarn" || !factor.is_set()) keys_.expect("rope.scaling.attn_factor", 1);
    if (type == "none" || !factor.is_set()) return;
    rope["rope_type"] = type;
    rope["factor"] = factor.number();
    if (type != "yarn") return;
    rope["original_max_position_embeddings"] = original_positions;
    // Both multiply the factor that YaRN gives the attention.
    for (const char* key : {"rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor"}) {
      const Json value = keys_.take(key);
      if (!value.is_null()) rope["attn_factor"] = rope.value("attn_factor", 1.0) * value.number();
    }
    keys_.copy("rope.scaling.yarn_beta_fast", rope, "beta_fast");
    keys_.copy("rope.scaling.yarn_beta_slow", rope, "beta_slow");
    keys_.expect("rope.scaling.yarn_ext_factor", 1);
  }

  std::vector<float> factors(const std::string& tensor, std::int64_t count) const {
    constexpr std::int64_t max_factors = 4096;
    std::vector<float> values;
    if (count <= max_factors && has(tensor) && model_.tensors().at(tensor).shape == Shape{count}) {
      values = model_.part_with(tensor).read(tensor).to_vector<float>();
    }
    const auto is_factor = [](float value) { return value > 0 && std::isfinite(value); };
    if (values.empty() || !std::ranges::all_of(values, is_factor)) {
      fail<FileError>("{}: {} should be {} positive numbers", model_.name(), tensor, count);
    }
    return values;
  }

  bool has(const std::string& tensor) const { return model_.tensors().contains(tensor); }

  const GgufModel& model_;
  const Architecture& architecture_ = architecture_of(model_);
  Keys keys_{model_, architecture_.name};
  const std::int64_t layers_ = keys_.take("block_count").integer(1, max_layers);
  const std::int64_t width_ = keys_.take("embedding_length").integer(1);
  const std::int64_t heads_ = keys_.take("attention.head_count").integer(1);
  const std::int64_t positions_ = keys_.take("context_length").integer(1);
  const std::int64_t head_dim_ = head_dim_of(model_);
  nlohmann::json config_;
};

}  // namespace

nlohmann::json read_config(const GgufModel& model) { return ConfigReader(model).read(); }

nlohmann::json read_generation_config(const GgufModel& model) {
  nlohmann::json config;
  Keys keys(model, "general.sampling");
  keys.copy("temp", config, "temperature");
  keys.copy("top_p", config, "top_p");
  keys.copy("min_p", config, "min_p");
  // llama.cpp takes any number under 1 for all tokens, and a temperature of 0 for greedy decoding.
  if (const Json top_k = keys.take("top_k"); !top_k.is_null()) {
    config["top_k"] = std::max<std::int64_t>(top_k.integer(INT32_MIN), 0);
  }
  if (config.contains("temperature") && config["temperature"] <= 0) {
    config = {{"do_sample", false}};
  } else if (!config.is_null()) {
    config["do_sample"] = true;
  }
  keys.copy("penalty_repeat", config, "repetition_penalty");
  keys.refuse_the_rest();
  add_token_ids(model, config);
  return config;
}

}  // namespace tenslet::models::gguf
