#include <cmath>

#include <tenslet/models/gpt2.hpp>

#include "layers/parts.hpp"
#include "loading/config_fields.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

void list_tokens(ConfigFields& fields, Gpt2Config& config) {
  fields.token("bos_token_id", config.start_token);
  fields.tokens("eos_token_id", config.end_tokens);
}

void list_fields(ConfigFields& fields, Gpt2Config& config) {
  fields.model_type("gpt2", "GPT2LMHeadModel");
  fields.refuse_if_set({"scale_attn_by_inverse_layer_idx", "add_cross_attention"});
  fields.refuse_if_false({"scale_attn_weights", "tie_word_embeddings"});
  fields.size("vocab_size", config.vocabulary);
  fields.size("n_positions", config.positions);
  fields.size("n_embd", config.width);
  fields.size("n_layer", config.layers, max_layers);
  fields.heads("n_head", config.heads, config.width);
  fields.size("n_inner", config.hidden);
  fields.gelu("activation_function", config.gelu);
  fields.fraction("layer_norm_epsilon", config.eps);
  fields.fraction("embd_pdrop", config.embedding_dropout);
  fields.fraction("attn_pdrop", config.attention_dropout);
  fields.fraction("resid_pdrop", config.residual_dropout);
  list_tokens(fields, config);
}

NameTable names() {
  return {.rules = {{"", {"transformer."}}},
          .base_prefix = "transformer.",
          .ignored = {"h.#.attn.bias", "h.#.attn.masked_bias"},
          .tied = {{"lm_head.weight", "wte.weight"}},
          .token_embedding = "wte"};
}

BlockOptions block_of(const Gpt2Config& config) {
  return {
      .width = config.width,
      .heads = config.heads,
      .hidden = config.hidden.value_or(4 * config.width),
      .eps = config.eps,
      .activation = activation_of(config.gelu),
      .causal = true,
      .attention_dropout = config.attention_dropout,
      .residual_dropout = config.residual_dropout,
      // Each block adds twice to the residual stream, whose variance should not grow with depth.
      .residual_deviation = 0.02 / std::sqrt(2 * static_cast<double>(config.layers)),
      .order = nn::Projection::Order::in_out,
      .names = {.attention_norm = "ln_1",
                .attention = "attn",
                .qkv = "c_attn",
                .out = "c_proj",
                .mlp_norm = "ln_2",
                .up = "c_fc",
                .down = "c_proj"}};
}

}  // namespace

Gpt2Config Gpt2Config::read(const Checkpoint& checkpoint) {
  Gpt2Config config = read_config(checkpoint, list_fields);
  ConfigFields generation(Json::if_present(checkpoint, "generation_config.json"));
  list_tokens(generation, config);
  config.generation = GenerationSettings::read(checkpoint);
  return config;
}

Gpt2::Gpt2(const Gpt2Config& config, const nn::Init& init)
    : config_(config),
      words_(add_child("wte", normal_embedding(config.vocabulary, config.width, init))),
      positions_(add_child("wpe", normal_embedding(config.positions, config.width, init))),
      norm_(add_child("ln_f", nn::LayerNorm({config.width, config.eps}, init))),
      blocks_(add_child("h", make_blocks(config.layers, block_of(config), init))) {
  set_format(settings_of(config, list_fields), names());
}

Gpt2 Gpt2::load(const Checkpoint& checkpoint, DType dtype, Device device) {
  return load_network<Gpt2>(checkpoint, Gpt2Config::read(checkpoint), dtype, device);
}

CausalLM::Spec Gpt2::spec() const {
  return {.vocabulary = tied_rows(words_),
          .positions = config_.positions,
          .layers = std::ssize(*blocks_),
          .heads = config_.heads,
          .kv_heads = config_.heads,
          .head_dim = config_.width / config_.heads,
          .start_token = config_.start_token,
          .end_tokens = config_.end_tokens,
          .generation = config_.generation};
}

Tensor Gpt2::hidden_states(const Tensor& ids, const std::optional<KvCache>& cache) const {
  const BlockContext context{.cache = cache, .inference = cache.has_value()};
  const Tensor x = embed_tokens(words_, ids, dtype()) + embed_positions(positions_, ids, cache);
  return run_blocks(*blocks_, dropout(x, live_dropout(config_.embedding_dropout, *this, context)),
                    context);
}

Tensor Gpt2::training_states(const TrainingRows& rows) const {
  const Tensor x =
      embed_tokens(words_, rows.ids, dtype()) +
      (rows.positions ? positions_(*rows.positions) : embed_positions(positions_, rows.ids, {}));
  return run_blocks(*blocks_, dropout(x, live_dropout(config_.embedding_dropout, *this)),
                    context_of(rows));
}

Tensor Gpt2::logits(const Tensor& hidden) const { return tied_head(words_, norm_(hidden)); }

}  // namespace tenslet::models
