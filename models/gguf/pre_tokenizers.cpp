#include "gguf/pre_tokenizers.hpp"

#include "text/pre_tokenizers.hpp"

namespace tenslet::models::gguf {
namespace {

constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view tekken_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view gpt4o_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

}  // namespace

std::span<const NamedPreTokenizer> named_pre_tokenizers() {
  static const std::vector<NamedPreTokenizer> all{
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {llama3_pattern},
       .ignores_merges = true,
       .adds_start = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {llama3_pattern}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {qwen2_pattern}, .composes = true},
      {.names = {"tekken"},
       .patterns = {tekken_pattern},
       .ignores_merges = true,
       .adds_start = true},
      {.names = {"gpt-4o"}, .patterns = {gpt4o_pattern}},
      {.names = {"smollm", "starcoder", "refact"}, .patterns = {digit_pattern, gpt2_pattern}},
      {.names = {"gpt-2", "phi-2"}, .patterns = {gpt2_pattern}},
  };
  return all;
}

}  // namespace tenslet::models::gguf
