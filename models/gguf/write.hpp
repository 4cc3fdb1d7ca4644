// The metadata of a GGUF file, from a checkpoint. Each function throws an UnsupportedError that
// names a setting which GGUF cannot hold.
#pragma once

#include <tenslet/gguf.hpp>
#include <tenslet/io.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/models/llama.hpp>

#include "gguf/architecture.hpp"

namespace tenslet::models::gguf {

/// The architecture's keys and the defaults for sampling. Returns the tensors that hold settings.
NamedTensors write_config(const Checkpoint& checkpoint, const LlamaConfig& config,
                          const Architecture& architecture, GgufMetadata& metadata);

/// The tokenizer, its chat templates and the tokens that end a text.
void write_tokenizer(const Checkpoint& checkpoint, const LlamaConfig& config,
                     GgufMetadata& metadata);

}  // namespace tenslet::models::gguf
