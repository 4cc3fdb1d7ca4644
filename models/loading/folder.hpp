// The files that a model has beside its weights.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include <tenslet/models/model.hpp>

namespace tenslet::models {

inline constexpr const char* config_file = "config.json";
inline constexpr const char* weights_file = "model.safetensors";
/// Of modules.json. Each may load weights, or cost a request to the hub.
inline constexpr std::size_t max_modules = 32;

/// The name by which ModelFiles knows a file of a subfolder, whose own name may be empty.
std::string file_in(const std::string& folder, const std::string& file);

/// config.json, and those of the tokenizer, the preprocessor and sentence-transformers.
ModelFiles read_companions(const Checkpoint& checkpoint);

/// modules.json and all that goes with it, but for the transformer's own files.
void add_sentence_files(const Checkpoint& checkpoint, ModelFiles& files);

using Shapes = std::map<std::string, Shape>;

Shapes shapes_of(const NamedTensors& state);
/// Throws UnsupportedError if `state` is not what was `expected`, since it would not load again.
void require_shapes(const NamedTensors& state, Shapes expected);

/// The text of a config.json with these settings and this dtype, and the `original`'s other keys.
std::string updated_config(const std::string& original, const Metadata& settings, DType dtype);

}  // namespace tenslet::models
