#include "loading/rope_fields.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "layers/rope.hpp"

namespace tenslet::models {
namespace {

constexpr const char* original_key = "original_max_position_embeddings";
constexpr const char* share_key = "partial_rotary_factor";

/// In the order of RopeScaling.
constexpr std::array<std::string_view, 5> scaling_names{"default", "linear", "llama3", "yarn",
                                                        "longrope"};

constexpr auto known_keys = std::to_array<std::string_view>(
    {"rope_type", "type", "rope_theta", share_key, "factor", original_key, "low_freq_factor",
     "high_freq_factor", "beta_fast", "beta_slow", "truncate", "attention_factor", "mscale",
     "mscale_all_dim", "short_factor", "long_factor", "finetuned", "attn_factor"});

const Json& first_given(const Json& preferred, const Json& other) {
  return preferred.is_null() ? other : preferred;
}

double positive(const Json& value) {
  if (value.number() <= 0) value.reject("above 0");
  return value.number();
}

void read_if_given(const Json& value, double& setting) {
  if (!value.is_null()) setting = positive(value);
}

std::vector<double> factors_in(const Json& list) {
  if (!list.is_array()) list.reject("a list of numbers");
  std::vector<double> factors;
  for (const Json& factor : list.elements()) factors.push_back(positive(factor));
  return factors;
}

RopeScaling scaling_in(const Json& parameters) {
  const Json type = first_given(parameters["rope_type"], parameters["type"]);
  const std::string name = type.string_or("default");
  // The first releases of Phi-3 had these names for it.
  if ((name == "su" || name == "yarn") && !parameters["long_factor"].is_null()) {
    return RopeScaling::longrope;
  }
  const auto* const found = std::ranges::find(scaling_names, name);
  if (found == scaling_names.end()) type.refuse(" (supported: linear, llama3, yarn, longrope)");
  return static_cast<RopeScaling>(found - scaling_names.begin());
}

void read_yarn(const Json& parameters, RopeConfig& rope) {
  if (parameters["beta_fast"].is_set()) rope.beta_fast = positive(parameters["beta_fast"]);
  if (parameters["beta_slow"].is_set()) rope.beta_slow = positive(parameters["beta_slow"]);
  rope.truncate = parameters["truncate"].boolean_or(true);
  const Json above = parameters["mscale"];
  const Json below = parameters["mscale_all_dim"];
  const Json multiplier = parameters["attn_factor"];
  if (rope.attention_factor) {
    if (!multiplier.is_null()) multiplier.refuse(" beside attention_factor");
    return;
  }
  if (above.is_set() && below.is_set()) {
    rope.attention_factor = yarn_attention_factor(rope.factor, positive(above)) /
                            yarn_attention_factor(rope.factor, positive(below));
  }
  // This key is from YaRN's own code. DeepSeek's Qwen3 has it, to bring the product back to 1.
  if (!multiplier.is_null()) {
    rope.attention_factor = attention_factor_of(rope) * positive(multiplier);
  }
}

void read_scaling(const ConfigFields& fields, const Json& parameters, std::int64_t positions,
                  RopeConfig& rope) {
  rope.scaling = scaling_in(parameters);
  if (rope.scaling == RopeScaling::none) return;
  if (rope.scaling == RopeScaling::linear) {
    rope.factor = positive(parameters["factor"]);
    return;
  }
  const Json original = first_given(fields[original_key], parameters[original_key]);
  if (!original.is_null()) rope.original_positions = original.integer(2);
  if (rope.original_positions == 0) rope.original_positions = positions;
  if (rope.scaling == RopeScaling::llama3) {
    rope.factor = positive(parameters["factor"]);
    rope.low_freq_factor = positive(parameters["low_freq_factor"]);
    rope.high_freq_factor = positive(parameters["high_freq_factor"]);
    return;
  }
  rope.factor = static_cast<double>(positions) / static_cast<double>(rope.original_positions);
  read_if_given(parameters["factor"], rope.factor);
  if (const Json factor = parameters["attention_factor"]; !factor.is_null()) {
    rope.attention_factor = positive(factor);
  }
  if (rope.scaling == RopeScaling::yarn) return read_yarn(parameters, rope);
  rope.short_factor = factors_in(parameters["short_factor"]);
  rope.long_factor = factors_in(parameters["long_factor"]);
}

/// `older` takes the place of `newer` if it is set, and `theta` is where older files keep that.
void read_rope(const ConfigFields& fields, const Json& newer, const Json& older, const Json& theta,
               std::int64_t positions, RopeConfig& rope) {
  if (!fields.has_file()) return;
  const Json& parameters = older.is_set() ? older : newer;
  read_scaling(fields, parameters, positions, rope);
  parameters.for_each_member([](const std::string& key, const Json& value) {
    if (!value.is_null() && std::ranges::count(known_keys, key) == 0) value.refuse();
  });
  for (const Json& value : {theta, newer["rope_theta"], older["rope_theta"]}) {
    read_if_given(value, rope.theta);
  }
  read_if_given(first_given(parameters[share_key], fields[share_key]), rope.partial_rotary_factor);
}

nlohmann::json parameters_of(const RopeConfig& rope) {
  nlohmann::json parameters{{"rope_type", scaling_names.at(static_cast<std::size_t>(rope.scaling))},
                            {"rope_theta", rope.theta}};
  if (rope.partial_rotary_factor != 1) parameters[share_key] = rope.partial_rotary_factor;
  if (rope.scaling == RopeScaling::none) return parameters;
  parameters["factor"] = rope.factor;
  if (rope.scaling == RopeScaling::linear) return parameters;
  parameters[original_key] = rope.original_positions;
  if (rope.scaling == RopeScaling::llama3) {
    parameters["low_freq_factor"] = rope.low_freq_factor;
    parameters["high_freq_factor"] = rope.high_freq_factor;
    return parameters;
  }
  if (rope.attention_factor) parameters["attention_factor"] = *rope.attention_factor;
  if (rope.scaling == RopeScaling::yarn) {
    parameters["beta_fast"] = rope.beta_fast;
    parameters["beta_slow"] = rope.beta_slow;
    parameters["truncate"] = rope.truncate;
  } else {
    parameters["short_factor"] = rope.short_factor;
    parameters["long_factor"] = rope.long_factor;
  }
  return parameters;
}

}  // namespace

void list_rope(ConfigFields& fields, LlamaConfig& config) {
  read_rope(fields, fields["rope_parameters"], fields["rope_scaling"], fields["rope_theta"],
            config.positions, config.rope);
  fields.set("rope_theta", config.rope.theta);
  fields.set("rope_parameters", parameters_of(config.rope));
}

void list_rope_by_layer_type(ConfigFields& fields, LlamaConfig& config) {
  const Json by_type = fields["rope_parameters"];
  by_type.for_each_member([](const std::string& key, const Json& value) {
    if (key != "full_attention" && key != "sliding_attention") {
      value.refuse(": expected the settings of full_attention and of sliding_attention");
    }
  });
  RopeConfig sliding = config.sliding_rope.value_or(config.rope);
  read_rope(fields, by_type["full_attention"], fields["rope_scaling"], fields["rope_theta"],
            config.positions, config.rope);
  read_rope(fields, by_type["sliding_attention"], {}, fields["rope_local_base_freq"],
            config.positions, sliding);
  config.sliding_rope = sliding;
  fields.set("rope_theta", config.rope.theta);
  fields.set("rope_local_base_freq", sliding.theta);
  fields.set("rope_parameters", {{"full_attention", parameters_of(config.rope)},
                                 {"sliding_attention", parameters_of(sliding)}});
}

}  // namespace tenslet::models
