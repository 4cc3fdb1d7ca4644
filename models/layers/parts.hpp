// The pieces that blocks and families are put together from.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/transformer.hpp>

namespace tenslet::models {

/// As PyTorch's TransformerEncoderLayer names its children.
BlockNames encoder_layer_names();

inline Activation activation_of(Approximate gelu) {
  return gelu == Approximate::tanh ? Activation::gelu_tanh : Activation::gelu;
}

Tensor activate(const Tensor& x, Activation activation);

/// The probability that applies now: none outside training mode.
inline double live_dropout(double p, const nn::Module& module, const BlockContext& context = {}) {
  return p > 0 && !context.inference && module.is_training() ? p : 0;
}

/// These start as transformers' do, with normal weights and a bias of zeros.
nn::Linear normal_linear(std::int64_t in, std::int64_t out, double deviation, bool has_bias,
                         nn::Projection::Order order, const nn::Init& init);
nn::Embedding normal_embedding(std::int64_t count, std::int64_t width, const nn::Init& init);

/// Registers a norm of the kind that `options` ask for.
nn::Child<> add_norm(nn::Module& owner, const std::string& name, std::int64_t width,
                     const BlockOptions& options, const nn::Init& init);

/// The weight of an embedding that the head shares. Throws ArgumentError for a child of another
/// type.
const Tensor& tied_weight(const nn::Child<nn::Embedding>& table);

// In these a `QuantizedEmbedding` may have taken the table's place.

/// `dtype` is for a quantized table, which has none of its own.
Tensor embed_tokens(const nn::Child<nn::Embedding>& table, const Tensor& ids, DType dtype);
/// These two throw as `tied_weight` does.
std::int64_t tied_rows(const nn::Child<nn::Embedding>& table);
Tensor tied_head(const nn::Child<nn::Embedding>& table, const Tensor& x);

/// An embedding of 0, 1, 2... up to `count`, which for a plain table is a view of it.
Tensor first_rows(const nn::Child<nn::Embedding>& table, std::int64_t count, Device device);
/// An embedding of the positions of `ids`: those that the cache says, or else the first.
Tensor embed_positions(const nn::Child<nn::Embedding>& table, const Tensor& ids,
                       const std::optional<KvCache>& cache);

nn::ModuleList make_blocks(std::int64_t count, const BlockOptions& options, const nn::Init& init);
/// For causal blocks.
BlockContext context_of(const TrainingRows& rows);
Tensor run_block(const nn::Child<>& block, const Tensor& x, const BlockContext& context);
/// `cross_kv` is empty, or has a tensor for each block.
Tensor run_blocks(const nn::ModuleList& blocks, Tensor x, BlockContext context,
                  std::span<const Tensor> cross_kv = {});

}  // namespace tenslet::models
