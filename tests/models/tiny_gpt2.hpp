// A GPT-2 small enough to generate in every test, laid out as Hugging Face lays one out.
#pragma once

#include <cstdint>

#include "io/scratch.hpp"

namespace tenslet::testing {

// Ids 0 to 255 are the bytes. Then come the merges, in their order, and the end of text.
inline constexpr std::int32_t token_ab = 256;
inline constexpr std::int32_t token_aa = 257;
inline constexpr std::int32_t token_space_ab = 258;
inline constexpr std::int32_t token_end = 259;
inline constexpr std::int64_t tiny_gpt2_positions = 160;

/// Writes config.json, vocab.json, merges.txt and model.safetensors, the same every time.
void write_tiny_gpt2(const Scratch& folder);

}  // namespace tenslet::testing
