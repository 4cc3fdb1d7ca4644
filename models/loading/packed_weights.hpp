// AWQ and GPTQ folders, which pack eight 4-bit codes into each int32.
#pragma once

#include <memory>
#include <string>

#include <tenslet/models/checkpoint.hpp>

#include "loading/json.hpp"

namespace tenslet::models {

/// Throws an UnsupportedError that names the setting, unless config.json's quantization_config is
/// one that `unpacking_reader` follows. It needs no weights, so none are downloaded in vain.
void require_supported_quantization(const Json& config);

/// Shows each layer's qweight, qzeros, scales and g_idx as its one quantized weight. Throws
/// FileError if they do not belong together.
std::unique_ptr<WeightReader> unpacking_reader(std::string model_name, const Json& config,
                                               std::unique_ptr<WeightReader> stored);

}  // namespace tenslet::models
