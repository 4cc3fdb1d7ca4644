// What the loaders of all models do alike with config.json and the names of weights.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <tenslet/models/checkpoint.hpp>
#include <tenslet/ops.hpp>

#include "fail.hpp"
#include "loading/json.hpp"

namespace tenslet::models {

/// Other sizes are held to the weights before they cost anything. Layers cost memory in being
/// listed.
inline constexpr std::int64_t max_layers = 1024;

/// Leaves `size` as it is if the file does not give it.
template <class Size>
void read_size(const Json& json, Size& size, std::int64_t limit = INT32_MAX) {
  if (!json.is_null()) size = json.integer(1, limit);
}

/// Likewise, and refuses any other activation.
inline void read_gelu(const Json& name, Approximate& gelu) {
  name.allow_only({"gelu", "gelu_python", "gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  if (name.is_null()) return;
  const bool is_exact = name.string() == "gelu" || name.string() == "gelu_python";
  gelu = is_exact ? Approximate::none : Approximate::tanh;
}

inline std::string without_prefix(const std::string& name, std::string_view prefix) {
  return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
}

/// The weights on the host, under the names that `rename` gives. An empty name leaves one out.
template <class Rename>
NamedTensors renamed_weights(const Checkpoint& checkpoint, const Rename& rename) {
  NamedTensors weights;
  for (const auto& entry : checkpoint.load_weights("cpu")) {
    const std::string name = rename(entry.first);
    if (!name.empty() && !weights.emplace(name, entry.second).second) {
      fail<FileError>("{}: holds {} under two names", checkpoint.name(), name);
    }
  }
  return weights;
}

}  // namespace tenslet::models
