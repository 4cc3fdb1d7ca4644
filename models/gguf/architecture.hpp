// How GGUF stores each family's tensors, in both directions.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <tenslet/tensor.hpp>

#include "gguf/model.hpp"

namespace tenslet::models::gguf {

inline constexpr const char* embedding_tensor = "token_embd.weight";
inline constexpr const char* head_tensor = "output.weight";
/// These divide RoPE's frequencies: always, in a short text, and in a long one.
inline constexpr const char* rope_factors_tensor = "rope_freqs.weight";
inline constexpr const char* short_factors_tensor = "rope_factors_short.weight";
inline constexpr const char* long_factors_tensor = "rope_factors_long.weight";

/// Of Gemma 3's layers, all but each sixth have a window. Their RoPE has this base.
inline constexpr std::int64_t gemma_window_period = 6;
inline constexpr double gemma_window_base = 10000;

/// Gemma 3's query_pre_attn_scalar, which no key states. llama.cpp knows the 27B model by its
/// depth.
constexpr std::int64_t gemma_query_scalar(std::int64_t layers, std::int64_t width,
                                          std::int64_t heads, std::int64_t head_dim) {
  return layers == 62 ? width / heads : head_dim;
}

struct Architecture {
  /// The value of general.architecture, which also starts the keys of its settings.
  std::string_view name;
  /// In config.json.
  std::string_view model_type;
  std::string_view class_name;

  bool is_llama() const { return name == "llama"; }
  bool is_gemma() const { return name == "gemma3"; }
  bool is_phi() const { return name == "phi3"; }

  /// A tensor's name in transformers, and the reverse. One that is not known stays as it is.
  std::string from_file_name(const std::string& tensor) const;
  std::string to_file_name(const std::string& tensor) const;

  // These two take the file's names.

  /// Llama's RoPE turns neighbouring rows of a head there, and rows half a head apart here.
  bool has_interleaved_rows(std::string_view tensor) const;
  /// Gemma multiplies by 1 + weight, and the file has that sum.
  bool has_one_added(std::string_view tensor) const;
};

/// Mistral's comes after Llama's, whose name it shares.
std::span<const Architecture> architectures();

/// Throws an UnsupportedError that lists those that are supported.
const Architecture& architecture_of(const GgufModel& model);

std::int64_t head_dim_of(const GgufModel& model);

/// For the rows of whole heads, of any dtype.
Tensor interleave_rows(const Tensor& rows, std::int64_t head_dim);
Tensor deinterleave_rows(const Tensor& rows, std::int64_t head_dim);

}  // namespace tenslet::models::gguf
