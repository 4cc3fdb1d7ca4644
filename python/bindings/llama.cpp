// Llama and its kin.
#include <tenslet/models/llama.hpp>

#include "fields.hpp"
#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::Llama;
using models::LlamaConfig;
using models::RopeConfig;

void bind_rope(nb::module_& module) {
  using models::RopeScaling;
  nb::enum_<RopeScaling>(module, "RopeScaling", "How RoPE is changed for a longer context.")
      .value("none", RopeScaling::none)
      .value("linear", RopeScaling::linear)
      .value("llama3", RopeScaling::llama3)
      .value("yarn", RopeScaling::yarn)
      .value("longrope", RopeScaling::longrope);
  bind_fields(module, "RopeConfig", "What transformers calls `rope_parameters`.",
              Field{"theta", &RopeConfig::theta},
              Field{"partial_rotary_factor", &RopeConfig::partial_rotary_factor},
              Field{"scaling", &RopeConfig::scaling}, Field{"factor", &RopeConfig::factor},
              Field{"original_positions", &RopeConfig::original_positions},
              Field{"low_freq_factor", &RopeConfig::low_freq_factor},
              Field{"high_freq_factor", &RopeConfig::high_freq_factor},
              Field{"beta_fast", &RopeConfig::beta_fast},
              Field{"beta_slow", &RopeConfig::beta_slow}, Field{"truncate", &RopeConfig::truncate},
              Field{"attention_factor", &RopeConfig::attention_factor},
              Field{"short_factor", &RopeConfig::short_factor},
              Field{"long_factor", &RopeConfig::long_factor});
}

void bind_config(nb::module_& module) {
  using models::Activation;
  nb::enum_<Activation>(module, "Activation", "The function inside an MLP.")
      .value("gelu", Activation::gelu)
      .value("gelu_tanh", Activation::gelu_tanh)
      .value("relu", Activation::relu)
      .value("silu", Activation::silu);
  bind_fields(
      module, "LlamaConfig", "The defaults are those of transformers' LlamaConfig.",
      Field{"model_type", &LlamaConfig::model_type}, Field{"vocabulary", &LlamaConfig::vocabulary},
      Field{"positions", &LlamaConfig::positions}, Field{"width", &LlamaConfig::width},
      Field{"layers", &LlamaConfig::layers}, Field{"heads", &LlamaConfig::heads},
      Field{"kv_heads", &LlamaConfig::kv_heads}, Field{"head_dim", &LlamaConfig::head_dim},
      Field{"hidden", &LlamaConfig::hidden}, Field{"activation", &LlamaConfig::activation},
      Field{"eps", &LlamaConfig::eps}, Field{"tied_head", &LlamaConfig::tied_head},
      Field{"attention_bias", &LlamaConfig::attention_bias},
      Field{"mlp_bias", &LlamaConfig::mlp_bias},
      Field{"query_pre_attn_scalar", &LlamaConfig::query_pre_attn_scalar},
      Field{"window", &LlamaConfig::window}, Field{"sliding_layers", &LlamaConfig::sliding_layers},
      Field{"rope", &LlamaConfig::rope}, Field{"sliding_rope", &LlamaConfig::sliding_rope},
      Field{"attention_dropout", &LlamaConfig::attention_dropout},
      Field{"residual_dropout", &LlamaConfig::residual_dropout},
      Field{"start_token", &LlamaConfig::start_token},
      Field{"end_tokens", &LlamaConfig::end_tokens}, Field{"pad_token", &LlamaConfig::pad_token});
}

}  // namespace

void bind_llama(nb::module_& module) {
  bind_rope(module);
  bind_config(module);
  bind_part<models::ZeroCentredRMSNorm>(module, "ZeroCentredRMSNorm",
                                        "An RMS norm that multiplies by 1 + weight.");
  bind_network<Llama, models::CausalLM>(
      module, "Llama",
      "A decoder of the families llama, mistral, qwen2, qwen3, gemma3_text or phi3.")
      .def_static("load", with_load_options(&Llama::load), "folder_or_id"_a, nb::kw_only(),
                  "dtype"_a = nb::none(), "device"_a = nb::none(), "quantize"_a = nb::none(),
                  "revision"_a = "main", "progress"_a = nb::none(), "on_progress"_a = nb::none(),
                  "As `tenslet.models.load`, for these families alone.");
}

}  // namespace tenslet::python
