// The one block that every transformer here is a stack of, in prefill, decoding and training.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/nn.hpp>

namespace tenslet::models {

enum class Norm : std::uint8_t { layer, rms, zero_centred_rms };
enum class Activation : std::uint8_t { gelu, gelu_tanh, relu, silu };

/// What a block's children are called, so that each family has its own state_dict.
struct BlockNames {
  /// If it is empty, self-attention has no norm.
  std::string attention_norm = "input_layernorm";
  std::string attention = "self_attn";
  /// With an underscore at its end, it starts the names of two parameters, and is no child.
  std::string qkv = "qkv_proj";
  std::string out = "o_proj";
  std::string cross_attention_norm = "encoder_attn_layer_norm";
  std::string cross_attention = "encoder_attn";
  std::string mlp_norm = "post_attention_layernorm";
  /// If it is empty, `up` and `down` are the block's own children.
  std::string mlp = "mlp";
  std::string up = "up_proj";
  std::string down = "down_proj";
  /// Those that `sandwich_norm` adds.
  std::string attention_result_norm = "attention_result_norm";
  std::string mlp_result_norm = "mlp_result_norm";
  /// Whether `parameters` lists the norms after the rest, or each before its sublayer.
  bool norms_last = false;
};

struct BlockOptions {
  std::int64_t width = 0;
  std::int64_t heads = 0;
  /// Divides `heads`, and equals it by default. Fewer give grouped-query attention.
  std::optional<std::int64_t> kv_heads{};
  /// By default `width / heads`.
  std::optional<std::int64_t> head_dim{};
  /// The size inside the MLP.
  std::int64_t hidden = 0;

  /// True gives x + f(norm(x)), and false norm(x + f(x)).
  bool norm_first = true;
  /// With `norm_first`, gives x + norm(f(norm(x))).
  bool sandwich_norm = false;
  /// Whether each head's queries and keys are normalised, by children q_norm and k_norm.
  bool qk_norm = false;
  Norm norm = Norm::layer;
  float eps = 1e-5F;
  /// Whether a layer norm has one.
  bool norm_bias = true;
  Activation activation = Activation::gelu;
  /// Whether the MLP is activation(gate) * up. The rows of `up` are then the gate's, and its own.
  bool gated = false;
  bool bias = true;
  /// For self-attention's two projections, if they differ from the other layers.
  std::optional<bool> qkv_bias{};
  std::optional<bool> out_bias{};
  bool causal = false;
  /// A sliding window for causal attention: a token attends to this many, itself included.
  std::optional<std::int64_t> window{};
  /// Of self-attention's scores. By default 1 / sqrt(head_dim).
  std::optional<float> scale{};
  bool cross_attention = false;

  /// In training mode: of the attention weights, the MLP's hidden layer, and each sublayer's
  /// result.
  double attention_dropout = 0;
  double activation_dropout = 0;
  double residual_dropout = 0;

  /// The standard deviation of the first weights, and of those that write to the residual stream.
  double deviation = 0.02;
  std::optional<double> residual_deviation{};
  nn::Projection::Order order = nn::Projection::Order::out_in;
  BlockNames names{};
};

/// The keys and values of earlier tokens, as one step sees them. The step's new tokens are packed:
/// those of each sequence follow those of the one before.
struct KvCache {
  /// int32 [tokens]: each new token's place in its sequence.
  Tensor positions;
  /// int32 [tokens]: the length of each one's whole text, by which LongRoPE chooses its angles.
  Tensor text_lengths;
  /// These three are as `attention_with_kv_cache` takes them. Without `starts`, each sequence has
  /// the same number of new tokens.
  Tensor lengths;
  std::optional<Tensor> page_table{};
  std::optional<Tensor> starts{};
  /// For each layer, [pages, kv_heads, page size, head_dim]. Without a page table, a sequence has
  /// one page.
  std::vector<Tensor> keys{};
  std::vector<Tensor> values{};
  /// int32 [fewer than the tokens]: those whose hidden states are wanted, if not all are. The last
  /// layer's block gives only theirs, and so saves the others' MLP.
  std::optional<Tensor> wanted{};
};

/// The cosines and sines by which RoPE turns each token's queries and keys: [length, pairs].
struct Rotation {
  Tensor cos;
  Tensor sin;
};

/// What a block needs beside its input.
struct BlockContext {
  /// As `attention` takes it, or int32 [2, batch, length]: what `packed_attention` takes.
  std::optional<Tensor> mask{};
  /// What cross-attention reads: an encoder's states, or this block's `cross_kv` of them.
  std::optional<Tensor> memory{};
  std::optional<Tensor> cross_kv{};
  /// For a caller that keeps those keys and values itself. It is given a layer's queries [batch,
  /// heads, length, dim], and returns their attention.
  std::function<Tensor(const Tensor& queries, std::int64_t layer)> cross_attend{};
  std::optional<KvCache> cache{};
  std::optional<Rotation> rotation{};
  /// What the sublayers of a `norm_first` block compute in, if the residual stream is wider.
  std::optional<DType> sublayer_dtype{};
  /// Turns dropout off, whatever the mode.
  bool inference = false;
  /// The block's place in its stack.
  std::int64_t layer = 0;
  /// Whether the stack runs each block under `checkpoint`.
  bool checkpoint_activations = false;
};

/// An RMS norm that multiplies by 1 + weight, as Gemma's does. Parameter: weight [width] of zeros.
class TENSLET_API ZeroCentredRMSNorm : public nn::Module {
 public:
  explicit ZeroCentredRMSNorm(const nn::RMSNorm::Options& options, const nn::Init& init = {});

  Tensor operator()(const Tensor& x) const;

  float eps() const { return eps_; }

 private:
  float eps_;
  nn::Parameter weight_ = parameter("weight");
};

/// In these layers x is [batch, length, width] or [length, width], as is the result.
class TENSLET_API SelfAttention : public nn::Module {
 public:
  explicit SelfAttention(const BlockOptions& options, const nn::Init& init = {});

  Tensor operator()(const Tensor& x, const BlockContext& context = {}) const;

  const BlockOptions& options() const { return options_; }

 private:
  BlockOptions options_;
  std::function<Tensor(const Tensor&)> qkv_;
  nn::Child<> query_norm_;
  nn::Child<> key_norm_;
  nn::Child<> out_;
};

/// Children: q_proj, kv_proj, and the names' `out`.
class TENSLET_API CrossAttention : public nn::Module {
 public:
  explicit CrossAttention(const BlockOptions& options, const nn::Init& init = {});

  /// Throws ArgumentError if the context has no `memory`, `cross_kv` or `cross_attend`.
  Tensor operator()(const Tensor& x, const BlockContext& context) const;
  /// The keys and values of an encoder's states, side by side.
  Tensor cross_kv(const Tensor& memory) const { return kv_(memory); }

  const BlockOptions& options() const { return options_; }

 private:
  BlockOptions options_;
  nn::Child<> queries_;
  nn::Child<> kv_;
  nn::Child<> out_;
};

class TENSLET_API Mlp : public nn::Module {
 public:
  explicit Mlp(const BlockOptions& options, const nn::Init& init = {});

  Tensor operator()(const Tensor& x, const BlockContext& context = {}) const;

  const BlockOptions& options() const { return options_; }

 private:
  BlockOptions options_;
  nn::Child<> up_;
  nn::Child<> down_;
};

/// Self-attention, perhaps cross-attention, and an MLP, each with a norm and a residual.
class TENSLET_API TransformerBlock : public nn::Module {
 public:
  /// Throws ArgumentError if a size or a probability is out of range.
  explicit TransformerBlock(const BlockOptions& options, const nn::Init& init = {});

  Tensor operator()(const Tensor& x, const BlockContext& context = {}) const;
  /// What a decoder computes once for an encoder's states, and then passes in every context.
  Tensor cross_kv(const Tensor& memory) const { return cross_attention_->cross_kv(memory); }

  const BlockOptions& options() const { return options_; }

 private:
  BlockOptions options_;
  nn::Child<> attention_norm_;
  nn::Child<> attention_;
  nn::Child<> attention_result_norm_;
  nn::Child<> cross_attention_norm_;
  nn::Child<CrossAttention> cross_attention_;
  nn::Child<> mlp_norm_;
  nn::Child<> mlp_result_norm_;
  /// Either this, or the next two.
  nn::Child<> mlp_;
  nn::Child<> up_;
  nn::Child<> down_;
};

}  // namespace tenslet::models
