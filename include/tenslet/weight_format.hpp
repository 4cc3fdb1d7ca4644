#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tenslet {

/// How a quantized weight's integers and scales are stored. All but the last are GGUF's types.
/// `uint4` is AWQ's and GPTQ's: 4 bits, with a float16 scale and an integer zero point.
enum class WeightFormat : std::uint8_t { q4_0, q4_1, q5_0, q5_1, q8_0, q4_k, q5_k, q6_k, uint4 };

/// In the order of the enumerators.
inline constexpr std::array<std::string_view, 9> weight_format_names{
    "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "uint4"};

constexpr std::string_view to_string(WeightFormat format) {
  return weight_format_names[static_cast<std::size_t>(format)];
}

}  // namespace tenslet
