// A GGUF file is little-endian. It has the four letters "GGUF", a 32-bit version, 64-bit counts of
// its tensors and keys, each key with its type and value, each tensor's name, sizes, type and
// offset, and then their aligned data. A string is a 64-bit length and that many bytes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include <tenslet/gguf.hpp>

namespace tenslet::io::gguf {

inline constexpr std::string_view magic = "GGUF";
inline constexpr std::uint32_t latest_version = 3;
inline constexpr const char* alignment_key = "general.alignment";
inline constexpr std::int64_t default_alignment = 32;
inline constexpr int max_axes = 4;

enum class ValueType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64,
};

struct TensorType {
  std::uint32_t number;
  std::variant<DType, WeightFormat> type;
  std::int64_t block_weights;
  std::int64_t block_bytes;
};

inline constexpr std::array<TensorType, 11> tensor_types{{
    {0, float32, 1, 4},
    {1, float16, 1, 2},
    {30, bfloat16, 1, 2},
    {2, WeightFormat::q4_0, 32, 18},
    {3, WeightFormat::q4_1, 32, 20},
    {6, WeightFormat::q5_0, 32, 22},
    {7, WeightFormat::q5_1, 32, 24},
    {8, WeightFormat::q8_0, 32, 34},
    {12, WeightFormat::q4_k, 256, 144},
    {13, WeightFormat::q5_k, 256, 176},
    {14, WeightFormat::q6_k, 256, 210},
}};

/// A tensor as it is read and written: floats as they are, and blocks as bytes.
struct StoredForm {
  DType dtype;
  Shape shape;
  std::int64_t bytes;
};

/// Nothing if the tensor is not made of whole blocks, or if its size is negative or overflows.
inline std::optional<StoredForm> stored_form(const TensorType& type, const Shape& shape) {
  constexpr std::int64_t max_weights = std::int64_t{1} << 56;
  std::int64_t weights = 1;
  std::int64_t extent = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > max_weights / extent) return {};
    weights *= size;
    extent *= size == 0 ? 1 : size;
  }
  if (shape.empty() || shape.size() > max_axes) return {};
  const std::int64_t bytes = weights / type.block_weights * type.block_bytes;
  if (const DType* dtype = std::get_if<DType>(&type.type)) return {{*dtype, shape, bytes}};
  if (shape.size() != 2 || shape[1] % type.block_weights != 0) return {};
  return {{uint8, {shape[0], shape[1] / type.block_weights * type.block_bytes}, bytes}};
}

}  // namespace tenslet::io::gguf
