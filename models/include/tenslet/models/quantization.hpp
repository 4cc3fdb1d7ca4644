// Writing a language model as a GGUF file, and measuring what its format has cost.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/models/tokenizer.hpp>

namespace tenslet::models {

struct ConversionOptions {
  /// "q4_0", "q8_0", "f16", "bf16" or "f32". In q4_0, the head is q8_0. A matrix whose rows are not
  /// whole groups of 32 is f16 in either. Norms and biases are always f32.
  std::string type = "q4_0";
  /// Where the weights are rounded.
  Device device = Device(DeviceKind::cpu);
  /// Called with the number of weights so far, and in all.
  std::function<void(std::int64_t, std::int64_t)> on_progress{};
};

/// Writes a checkpoint of one of `Llama`'s families, with its tokenizer and chat template, as one
/// file that llama.cpp runs too. The host holds a tensor at a time, and after a failure what was at
/// `path` is still whole. Throws ArgumentError, FileError, or an UnsupportedError that names a
/// setting which GGUF cannot hold.
TENSLET_API void convert_to_gguf(const Checkpoint& checkpoint, const std::filesystem::path& path,
                                 const ConversionOptions& options = {});

struct Perplexity {
  double value = 0;
  double standard_error = 0;
  /// How many tokens were scored, and in how many windows of what length.
  std::int64_t tokens = 0;
  std::int64_t windows = 0;
  std::int64_t context = 0;
};

struct PerplexityOptions {
  /// The tokens in a window: by default 512, or the model's context if that is shorter.
  std::optional<std::int64_t> context{};
  /// Called after each window with the result so far, and the number of windows in all.
  std::function<void(const Perplexity&, std::int64_t)> on_progress{};
};

/// Scores a text as llama.cpp's llama-perplexity does. Its tokens are cut into windows, and a short
/// last one is left out. Each starts with the start token, if the tokenizer adds one, and only the
/// predictions that its second half makes are scored. Throws ArgumentError if the text does not
/// fill a window, or if a window is past the model's context.
TENSLET_API Perplexity perplexity(const CausalLM& model, const Tokenizer& tokenizer,
                                  std::string_view text, const PerplexityOptions& options = {});

}  // namespace tenslet::models
