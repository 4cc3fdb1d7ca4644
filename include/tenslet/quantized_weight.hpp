// Linear layers and embeddings whose weights stay in 4 to 8 bits.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>
#include <tenslet/weight_format.hpp>

namespace tenslet {

/// A matrix [out, in] of small integers, with a scale and perhaps an offset for each 32 of a row.
struct QuantizedWeight {
  /// uint8, in the order in which the kernels read it, which is the same on every device. Its first
  /// axis has an entry for each 16 rows, so weights of one format can be joined or cut along it.
  Tensor data;
  std::int64_t out = 0;
  std::int64_t in = 0;
  WeightFormat format = WeightFormat::q4_0;
};

/// In any letter case. Throws an ArgumentError that lists the names.
TENSLET_API WeightFormat parse_weight_format(std::string_view name);

/// Rounds a float matrix [out, in] to q4_0 or q8_0 as llama.cpp does, on its own device. Throws
/// ArgumentError unless `in` is a multiple of 32. The result has no gradient.
TENSLET_API QuantizedWeight quantize_weight(const Tensor& weight,
                                            WeightFormat format = WeightFormat::q4_0);

// These three change the order of the bytes and no value. They take and give tensors on the CPU.

/// From a GGUF file's blocks, as uint8 [out, bytes of a row].
TENSLET_API QuantizedWeight from_gguf_blocks(const Tensor& blocks, WeightFormat format);
TENSLET_API Tensor to_gguf_blocks(const QuantizedWeight& weight);

/// The `uint4` matrix scales * (codes - zero_points), for uint8 codes [out, in] under 16, float16
/// scales [out, groups] and uint8 zero points [out, groups]. A group is a multiple of 32 columns.
TENSLET_API QuantizedWeight pack_weight(const Tensor& codes, const Tensor& scales,
                                        const Tensor& zero_points);

/// The matrix [out, in] that it stands for, in a float dtype.
TENSLET_API Tensor dequantize_weight(const QuantizedWeight& weight, DType dtype = float32);

/// The rows that integer `ids` [...] name, as [..., in]. An id out of range is as for `embedding`.
TENSLET_API Tensor quantized_embedding(const Tensor& ids, const QuantizedWeight& weight,
                                       DType dtype = float32);

/// A float x [..., in] times the weight's transpose, plus a float bias [out], in x's dtype. x and
/// the bias get gradients.
TENSLET_API Tensor quantized_linear(const Tensor& x, const QuantizedWeight& weight,
                                    const std::optional<Tensor>& bias = {});

}  // namespace tenslet
