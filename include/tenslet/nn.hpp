// Layers that own parameters. Their meaning, initial values and parameter names are PyTorch's.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/compile.hpp>
#include <tenslet/export.hpp>
#include <tenslet/module.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::nn {

// A layer's `set_options` takes effect at its next call, compiled or not, and on all its copies. It
// throws ArgumentError, and changes nothing, if an option is out of range or if one that shaped the
// parameters differs.

/// Parameters: weight [out, in] and bias [out], uniform within 1 / sqrt(in).
class TENSLET_API Linear : public Module {
 public:
  struct Options {
    std::int64_t in = 0;
    std::int64_t out = 0;
    bool bias = true;
  };

  explicit Linear(const Options& options, const Init& init = {});
  /// Adopts existing tensors, which is how a head is tied to an embedding.
  static Linear from(const Tensor& weight, const std::optional<Tensor>& bias = {},
                     Projection::Order order = Projection::Order::out_in);

  /// [..., in] gives [..., out].
  Tensor operator()(const Tensor& x) const;

  Options options() const;
  const Tensor& weight() const { return projection_.weight(); }
  const std::optional<Tensor>& bias() const { return projection_.bias(); }
  const Projection& projection() const { return projection_; }

 private:
  Linear(const Tensor& weight, const std::optional<Tensor>& bias, Projection::Order order);

  Projection projection_;
};

/// Over the last axis, or the last few. Parameters, of their shape: weight of ones, and bias of
/// zeros.
class TENSLET_API LayerNorm : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    float eps = 1e-5F;
    bool bias = true;
    /// False leaves out both parameters.
    bool elementwise_affine = true;
    /// The sizes of several axes, in place of `width`. `options` gives both, and `width` is then
    /// their product.
    Shape normalized_shape{};

    bool operator==(const Options&) const = default;
  };

  explicit LayerNorm(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  const Tensor& weight() const { return *weight_; }
  const std::optional<Tensor>& bias() const { return bias_.get(); }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
  Parameter bias_ = parameter("bias");
};

/// Over the axes that LayerNorm would take. Parameter: weight of ones.
class TENSLET_API RMSNorm : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    float eps = 1e-6F;
    bool elementwise_affine = true;
    Shape normalized_shape{};

    bool operator==(const Options&) const = default;
  };

  explicit RMSNorm(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  const Tensor& weight() const { return *weight_; }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
};

/// Parameter: weight [count, width], standard normal.
class TENSLET_API Embedding : public Module {
 public:
  struct Options {
    std::int64_t count = 0;
    std::int64_t width = 0;
    /// A row that starts as zeros and gets no gradient. A negative one counts from the end.
    std::optional<std::int64_t> padding_idx{};
  };

  explicit Embedding(const Options& options, const Init& init = {});

  /// Integer ids [...] give [..., width].
  Tensor operator()(const Tensor& ids) const;

  Options options() const;
  void set_options(const Options& options) const;
  const Tensor& weight() const { return *weight_; }

 private:
  Watched<std::optional<std::int64_t>> padding_idx_;
  Parameter weight_ = parameter("weight");
};

/// `dropout` in training mode, and nothing otherwise.
class TENSLET_API Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

  Tensor operator()(const Tensor& x) const;

  double p() const { return p_.get(); }
  void set_p(double p) const;
  Dropout rebuild() const { return Dropout(p()); }

 private:
  Watched<double> p_;
};

/// Parameters: in_proj_weight [width + 2 * key_width, width] and in_proj_bias, whose rows are the
/// queries', then the keys', then the values'; out_proj.weight [width, width] and out_proj.bias.
/// Here key_width is key_heads * width / heads.
class TENSLET_API MultiHeadAttention : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    /// Divides `width`.
    std::int64_t heads = 0;
    /// Divides `heads`, and equals it by default.
    std::optional<std::int64_t> key_heads{};
    bool bias = true;
    /// Of the attention weights, in training mode, unless a call's options give their own.
    double dropout = 0;

    bool operator==(const Options&) const = default;
  };

  explicit MultiHeadAttention(const Options& options, const Init& init = {});

  /// Self-attention over x, which is [batch, length, width] or [length, width], as is the result.
  /// As in `attention`, a mask broadcasts to [batch, heads, queries, keys], and true attends.
  Tensor operator()(const Tensor& x, const AttentionOptions& options = {}) const;

  /// Cross-attention: keys and values come from `context`, which may have another length.
  Tensor cross(const Tensor& x, const Tensor& context, const AttentionOptions& options = {}) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;

 private:
  Tensor attend(const Tensor& queries, const Tensor& keys_and_values,
                const AttentionOptions& options) const;

  Watched<Options> options_;
  Projection in_;
  Child<Linear> out_;
};

/// Self-attention, then a two-layer GELU network, each with a residual and a layer norm. Children,
/// as in PyTorch's TransformerEncoderLayer: self_attn, linear1, linear2, norm1 and norm2.
class TENSLET_API EncoderBlock : public Module {
 public:
  struct Options {
    std::int64_t width = 0;
    std::int64_t heads = 0;
    /// The size between the two linear layers.
    std::int64_t hidden = 0;
    /// True gives x + f(norm(x)), as in GPT-2 and Whisper. False gives BERT's norm(x + f(x)).
    bool norm_first = true;
    Approximate gelu = Approximate::none;
    float eps = 1e-5F;
    /// In training mode: of the attention weights, the hidden layer, and each residual branch.
    double dropout = 0;

    bool operator==(const Options&) const = default;
  };

  explicit EncoderBlock(const Options& options, const Init& init = {});

  /// Shapes and options are those of MultiHeadAttention. To hide padding, pass `{.mask = keep}`
  /// with a bool `keep` [batch, 1, 1, length].
  Tensor operator()(const Tensor& x, const AttentionOptions& options = {}) const;

  Options options() const { return options_.get(); }
  /// A new `eps` is passed on to the norms, and a new `dropout` to the attention.
  void set_options(const Options& options) const;

 private:
  Watched<Options> options_;
  Child<MultiHeadAttention> attention_;
  Child<Linear> up_;
  Child<Linear> down_;
  Child<LayerNorm> attention_norm_;
  Child<LayerNorm> network_norm_;
};

}  // namespace tenslet::nn
