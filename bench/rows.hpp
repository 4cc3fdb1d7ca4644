// The benchmarks, as data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/device.hpp>
#include <tenslet/dtype.hpp>
#include <tenslet/settings.hpp>
#include <tenslet/shape.hpp>

namespace tenslet::bench {

/// What a row computes, and what its sizes are.
enum class Kind : std::uint8_t {
  linear,             ///< m, n, k
  linear_gelu,        ///< m, n, k
  batched,            ///< batch, m, n, k
  attention,          ///< batch, heads, length, dim
  causal_attention,   ///< batch, heads, length, dim
  grouped_attention,  ///< batch, heads, key heads, keys, dim: one query
  paged_decode,       ///< the same, to a paged KV cache
  paged_decode_fp8,   ///< the same, with the cache in E4M3
  paged_prefill,      ///< the same, with a new token for each key
  convolution,        ///< batch, channels, filters, side, taps, stride
  conv_gradients,     ///< batch, channels, filters, side, taps, stride
  layer_norm,         ///< rows, columns
  softmax,            ///< rows, columns
  sum,                ///< rows, columns
  column_sum,         ///< rows, columns
  gelu,               ///< elements
  adamw,              ///< layers, width, vocabulary, positions
  rmsprop,            ///< layers, width, vocabulary, positions
  bert,               ///< layers, width, heads, batch, length
  whisper_encoder,    ///< layers, width, heads, batch, length
  linear_gradients,   ///< m, n, k: the two gradients alone
  attention_step,     ///< batch, heads, length, dim: causal, forward and backward
  gpt2_step,          ///< layers, width, heads, vocabulary, batch, length
  gpt2_token,         ///< layers, width, heads, vocabulary, earlier tokens
  llama_step,         ///< layers, width, hidden, vocabulary, tokens: 32 heads over 8
  llama_step_q4,      ///< the same, with 4-bit weights
  resnet,             ///< stem width, batch, side
  resnet_step,        ///< stem width, batch, side
  fp8_linear,         ///< m, n, k: E4M3 operands, with a scale each
  fp8_quantize,       ///< elements
  fp8_bert,           ///< as bert, after to_fp8
  quantized_linear,   ///< m, n, k: Q4_0 weights
};

std::string_view name_of(Kind kind);

struct Row {
  std::string id;
  Kind kind;
  Dims sizes;
  /// What compare.py times it against.
  std::string peer;
  /// For the peer's time over Tenslet's. It holds for the row's own dtype and kind of device.
  std::optional<double> target;
  DType dtype = bfloat16;
  Settings settings{};
  Device device = Device(DeviceKind::cuda);
};

struct Selection {
  /// Each is an id, the start of ids, or a glob. "ID:2x3x4" gives a row other sizes, and there
  /// "gemm", "attention" and "encoder" are ids too. Without any, the rows meant for `device`.
  std::vector<std::string> patterns;
  /// The cpu- and webgpu- rows stay on their own kind of device.
  Device device;
  std::optional<DType> dtype;
  /// Multiplies the sizes that vary in practice: not a model's widths, nor its heads.
  double scale = 1;
};

/// Products and attention of seeded random sizes. Only a pattern that starts with "sweep" has them.
std::vector<Row> sweep_rows();

/// Throws ArgumentError if a pattern is malformed or matches nothing.
std::vector<Row> select_rows(const Selection& selection);

}  // namespace tenslet::bench
