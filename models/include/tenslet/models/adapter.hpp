// LoRA adapters in peft's format: adapter_config.json and adapter_model.safetensors.
#pragma once

#include <filesystem>
#include <string>

#include <tenslet/export.hpp>
#include <tenslet/lora.hpp>
#include <tenslet/models/model.hpp>

namespace tenslet::models {

inline constexpr const char* adapter_config_file = "adapter_config.json";
inline constexpr const char* adapter_weights_file = "adapter_model.safetensors";

/// Gives a module the adapters of a folder, as `nn::set_lora` does. Their dropout acts in
/// training mode. Throws FileError if they do not fit it, or an UnsupportedError that
/// names a setting which goes beyond plain LoRA. Nothing has changed then.
TENSLET_API void load_adapter(nn::Module& module, const Checkpoint& adapter);

/// `base_model` is the id or folder by which peft finds the model, and `state` is as
/// `nn::lora_adapters` takes it. Throws ArgumentError if the module has no adapters, or if they
/// differ in rank or scale.
TENSLET_API ModelFiles adapter_files(const nn::Module& module, const std::string& base_model = {},
                                     const NamedTensors& state = {});

inline void save_adapter(const nn::Module& module, const std::filesystem::path& folder,
                         const std::string& base_model = {}) {
  adapter_files(module, base_model).save(folder);
}

}  // namespace tenslet::models
