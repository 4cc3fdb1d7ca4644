// Small random models of the families that `Llama` serves.
#pragma once

#include <string>
#include <vector>

#include <tenslet/models/llama.hpp>

namespace tenslet::testing {

/// One for each family, with the settings that set it apart. Their heads are of a size that the
/// GPUs' kernels take, and texts of 40 tokens pass their windows and their original contexts.
inline std::vector<models::LlamaConfig> tiny_llama_configs() {
  using models::RopeScaling;
  const auto tiny = [](const std::string& type) {
    return models::LlamaConfig{.model_type = type,
                               .vocabulary = 300,
                               .positions = 96,
                               .width = 128,
                               .layers = 2,
                               .heads = 4,
                               .kv_heads = 2,
                               .head_dim = 64,
                               .hidden = 192};
  };
  models::LlamaConfig llama = tiny("llama");
  llama.rope = {.scaling = RopeScaling::llama3, .factor = 4, .original_positions = 24};
  models::LlamaConfig mistral = tiny("mistral");
  mistral.window = 7;
  models::LlamaConfig qwen2 = tiny("qwen2");
  qwen2.tied_head = true;
  qwen2.rope = {.scaling = RopeScaling::yarn, .factor = 4, .original_positions = 24};
  models::LlamaConfig qwen3 = tiny("qwen3");
  qwen3.head_dim = 128;
  models::LlamaConfig gemma = tiny("gemma3_text");
  gemma.head_dim = 256;
  gemma.tied_head = true;
  gemma.window = 7;
  gemma.sliding_layers = {true, false};
  gemma.sliding_rope = models::RopeConfig{.theta = 100};
  models::LlamaConfig phi3 = tiny("phi3");
  phi3.rope = {.partial_rotary_factor = 0.5,
               .scaling = RopeScaling::longrope,
               .factor = 4,
               .original_positions = 24,
               .short_factor = std::vector(16, 1.0),
               .long_factor = std::vector(16, 3.0)};
  return {llama, mistral, qwen2, qwen3, gemma, phi3};
}

/// In float32 on the CPU, and the same every time. Its norms and biases are random too, and
/// bfloat16 holds each of its values.
inline models::Llama tiny_llama(const models::LlamaConfig& config = tiny_llama_configs().front()) {
  manual_seed(0);
  models::Llama model(config, {.device = "cpu"});
  const NoGradScope no_grad;
  for (const Tensor& parameter : model.parameters()) {
    const double deviation = parameter.rank() == 1 ? 0.2 : 0.06;
    const Tensor noise = randn(parameter.shape(), float32, "cpu") * deviation;
    parameter.copy_((parameter + noise).to(bfloat16));
  }
  model.eval();
  return model;
}

}  // namespace tenslet::testing
