// A Whisper small enough to generate in every test, laid out as Hugging Face lays one out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/tiny_gpt2.hpp"

namespace tenslet::testing {

// The tiny GPT-2's vocabulary goes on with these, and then 151 timestamps: a window is 3 seconds.
inline constexpr std::int32_t token_start = 260;
inline constexpr std::int32_t token_english = 261;
inline constexpr std::int32_t token_german = 262;
inline constexpr std::int32_t token_translate = 263;
inline constexpr std::int32_t token_transcribe = 264;
inline constexpr std::int32_t token_no_timestamps = 266;
inline constexpr std::int32_t token_first_time = 267;
inline constexpr std::int64_t tiny_whisper_vocabulary = 418;
inline constexpr std::int64_t tiny_whisper_window = 48'000;
inline constexpr std::int64_t tiny_whisper_positions = 24;

/// Writes the configuration, tokenizer and random weights, the same every time.
void write_tiny_whisper(const Scratch& folder);

/// Writes generation_config.json. `extra` members, such as `"num_beams": 2`, override the usual.
void write_generation_config(const Scratch& folder, const std::string& extra = "");

/// Two tones that glide and swell, well under 4 kHz. Any rate gives the same sound.
std::vector<float> warble(double seconds, int rate = 16'000);

}  // namespace tenslet::testing
