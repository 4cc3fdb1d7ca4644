// The one network of Llama and its kin.
#include <algorithm>
#include <cmath>

#include "fail.hpp"
#include "families/decoder_family.hpp"
#include "layers/block_options.hpp"
#include "layers/parts.hpp"
#include "layers/rope.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

/// What `attention` takes.
constexpr std::int64_t max_head_dim = 256;

/// Without the window, which only some layers may have.
BlockOptions block_of(const LlamaConfig& config) {
  BlockOptions block{.width = config.width,
                     .heads = config.heads,
                     .kv_heads = config.kv_heads,
                     .head_dim = config.head_dim,
                     .hidden = config.hidden,
                     .norm = Norm::rms,
                     .eps = config.eps,
                     .activation = config.activation,
                     .gated = true,
                     .bias = config.mlp_bias,
                     .qkv_bias = config.attention_bias,
                     .out_bias = config.attention_bias,
                     .causal = true,
                     .attention_dropout = config.attention_dropout,
                     .residual_dropout = config.residual_dropout,
                     .names = {.up = "gate_up_proj"}};
  if (const std::optional<std::int64_t> scalar = config.query_pre_attn_scalar) {
    block.scale = static_cast<float>(1 / std::sqrt(static_cast<double>(*scalar)));
  }
  if (const auto set_block = decoder_family(config.model_type).set_block) set_block(block);
  return block;
}

NameTable names_of(const LlamaConfig& config, const BlockOptions& block) {
  NameTable table{.base_prefix = "model.",
                  .ignored = {"layers.#.self_attn.rotary_emb.", "rotary_emb."},
                  .compare_tied = true,
                  .token_embedding = "embed_tokens"};
  if (!decoder_family(config.model_type).is_stored_packed) {
    table.rules = {{"layers.#.self_attn.qkv_proj.",
                    {"model.layers.#.self_attn.q_proj.", "model.layers.#.self_attn.k_proj.",
                     "model.layers.#.self_attn.v_proj."},
                    {block.heads, kv_heads_of(block), kv_heads_of(block)}},
                   {"layers.#.mlp.gate_up_proj.",
                    {"model.layers.#.mlp.gate_proj.", "model.layers.#.mlp.up_proj."}}};
  }
  table.rules.push_back({"lm_head.", {"lm_head."}});
  table.rules.push_back({"", {"model."}});
  if (config.tied_head) table.tied = {{"lm_head.weight", "embed_tokens.weight"}};
  return table;
}

const RopeConfig& sliding_rope_of(const LlamaConfig& config) {
  return config.sliding_rope ? *config.sliding_rope : config.rope;
}

void require_valid(const LlamaConfig& config, std::int64_t head_dim) {
  if (config.layers < 1 || config.positions < 1 || config.query_pre_attn_scalar.value_or(1) < 1) {
    fail<ArgumentError>("Llama: layers, positions and query_pre_attn_scalar must be positive");
  }
  if (head_dim > max_head_dim) {
    fail<ArgumentError>("Llama: head_dim must be at most {}, but is {}", max_head_dim, head_dim);
  }
  if (!config.sliding_layers.empty() && std::ssize(config.sliding_layers) != config.layers) {
    fail<ArgumentError>("Llama: sliding_layers must have an entry for each of {} layers, not {}",
                        config.layers, config.sliding_layers.size());
  }
  rope_frequencies(config.rope, head_dim);
  rope_frequencies(sliding_rope_of(config), head_dim);
  if (config.sliding_rope && depends_on_length(*config.sliding_rope)) {
    fail<ArgumentError>("Llama: the sliding layers cannot have a longrope of their own");
  }
}

/// Those who turn YaRN on are told to add its settings, and leave the positions as they were.
std::int64_t context_of(const LlamaConfig& config) {
  if (config.rope.scaling != RopeScaling::yarn) return config.positions;
  const double scaled = config.rope.factor * static_cast<double>(config.rope.original_positions);
  return std::max(config.positions, static_cast<std::int64_t>(std::min<double>(scaled, INT32_MAX)));
}

}  // namespace

Llama::Llama(const LlamaConfig& config, const nn::Init& init) : config_(config) {
  BlockOptions block = block_of(config);
  require_valid(config, head_dim_of(checked(block)));
  Metadata settings = settings_of(config);

  words_ = add_child("embed_tokens", normal_embedding(config.vocabulary, config.width, init));
  nn::ModuleList blocks;
  for (std::int64_t layer = 0; layer < config.layers; ++layer) {
    block.window = config.is_sliding(layer) ? config.window : std::nullopt;
    blocks.append(TransformerBlock(block, init));
  }
  blocks_ = add_child("layers", blocks);
  norm_ = add_norm(*this, "norm", config.width, block, init);
  head_ = child("lm_head");
  if (!config.tied_head) add_module("lm_head", input_layer(config.vocabulary, false, block, init));
  set_format(std::move(settings), names_of(config, block));
}

Llama Llama::load(const Checkpoint& checkpoint, const LoadOptions& options) {
  const LlamaConfig config = LlamaConfig::read(checkpoint);
  auto model = skeleton<Llama>(checkpoint, config, dtype_for(checkpoint, options));
  model.load_checkpoint(checkpoint, options);
  return model;
}

CausalLM::Spec Llama::spec() const {
  const auto* head = head_.get_if<nn::Linear>();
  const std::int64_t vocabulary = head != nullptr               ? head->options().out
                                  : head_ || !config_.tied_head ? config_.vocabulary
                                                                : tied_rows(words_);
  Spec spec{.vocabulary = vocabulary,
            .positions = context_of(config_),
            .layers = std::ssize(*blocks_),
            .heads = config_.heads,
            .kv_heads = config_.kv_heads.value_or(config_.heads),
            .head_dim = config_.head_dim.value_or(config_.width / config_.heads),
            .start_token = config_.start_token,
            .end_tokens = config_.end_tokens,
            .generation = config_.generation};
  if (depends_on_length(config_.rope)) spec.original_positions = config_.rope.original_positions;
  return spec;
}

Tensor Llama::hidden_states(const Tensor& ids, const std::optional<KvCache>& cache) const {
  const std::int64_t length = ids.size(-1);
  const Tensor positions = cache ? cache->positions : arange(length, int32, ids.device());
  const Tensor text_lengths =
      cache ? cache->text_lengths : full({1}, static_cast<double>(length), int32, ids.device());
  return run_layers(ids, positions, text_lengths, {.cache = cache, .inference = cache.has_value()});
}

Tensor Llama::training_states(const TrainingRows& rows) const {
  const Tensor& ids = rows.ids;
  const std::int64_t length = ids.size(1);
  return run_layers(ids, rows.positions ? *rows.positions : arange(length, int32, ids.device()),
                    rows.text_lengths ? *rows.text_lengths : full({1}, length, int32, ids.device()),
                    context_of(rows));
}

Tensor Llama::encode(const EncoderInput& input) const {
  const Tensor& ids = input.ids;
  const Tensor positions =
      input.positions ? *input.positions : arange(ids.size(-1), int32, ids.device());
  const double length = input.positions ? 0 : static_cast<double>(ids.size(-1));
  return norm_(
      run_layers(ids, positions, full({1}, length, int32, ids.device()), {.mask = input.mask}));
}

Tensor Llama::run_layers(const Tensor& ids, const Tensor& positions, const Tensor& text_lengths,
                         BlockContext context) const {
  Tensor x = embed_tokens(words_, ids, dtype());
  if (decoder_family(config_.model_type).scales_embeddings) {
    const double factor = std::sqrt(static_cast<double>(config_.width));
    if (x.dtype() == float16) {
      // Its residual stream reaches several times what float16 holds.
      context.sublayer_dtype = float16;
      x = x.to(float32);
    }
    x = x * factor;
  }

  // Every block has one of two rotations, so the angles are computed once for all of them.
  const std::int64_t head_dim = config_.head_dim.value_or(config_.width / config_.heads);
  const Rotation usual = rotation_at(positions, text_lengths, config_.rope, head_dim);
  const Rotation sliding =
      config_.sliding_rope ? rotation_at(positions, text_lengths, *config_.sliding_rope, head_dim)
                           : usual;
  for (const nn::Child<>& block : blocks_->items()) {
    const auto* own = block.get_if<TransformerBlock>();
    const bool has_window = own != nullptr
                                ? own->options().window.has_value()
                                : config_.is_sliding(std::min(context.layer, config_.layers - 1));
    context.rotation = has_window ? sliding : usual;
    x = run_block(block, x, context);
    ++context.layer;
  }
  return x;
}

Tensor Llama::logits(const Tensor& hidden) const {
  const Tensor x = norm_(hidden).to(dtype());
  return head_ || !config_.tied_head ? head_(x) : tied_head(words_, x);
}

}  // namespace tenslet::models
