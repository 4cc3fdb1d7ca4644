// A Llama in GGUF that is nearly all header.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include <tenslet/gguf.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/quantized_weight.hpp>

namespace tenslet::testing {

/// Its tokenizer is SentencePiece's, which makes {1, 7} of "ab".
inline GgufMetadata tiny_gguf_metadata() {
  using Strings = std::vector<std::string>;
  return {{"general.architecture", std::string("llama")},
          {"llama.attention.head_count", std::int64_t{2}},
          {"llama.attention.layer_norm_rms_epsilon", 1e-5},
          {"llama.block_count", std::int64_t{1}},
          {"llama.context_length", std::int64_t{64}},
          {"llama.embedding_length", std::int64_t{32}},
          {"llama.feed_forward_length", std::int64_t{32}},
          {"tokenizer.chat_template", std::string("{{ bos_token + messages[0].content }}")},
          {"tokenizer.ggml.model", std::string("llama")},
          {"tokenizer.ggml.scores", std::vector<double>{0, 0, 0, -3, -4, -5, -1, -2}},
          {"tokenizer.ggml.token_type", std::vector<std::int64_t>{2, 3, 3, 1, 1, 1, 1, 1}},
          {"tokenizer.ggml.tokens",
           Strings{"<unk>", "<s>", "</s>", "\u2581", "a", "b", "ab", "\u2581ab"}}};
}

/// `rows` is the size of its vocabulary. The weights are the same every time.
inline void write_tiny_gguf(const std::filesystem::path& path,
                            const GgufMetadata& metadata = tiny_gguf_metadata(),
                            std::int64_t rows = 8) {
  GgufTensorInfos tensors{{"token_embd.weight", {WeightFormat::q8_0, {rows, 32}}},
                          {"rope_freqs.weight", {float32, {8}}}};
  for (const std::string name : {"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"}) {
    tensors[name + ".weight"] = {float32, {32}};
  }
  for (const std::string name :
       {"blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v", "blk.0.attn_output", "blk.0.ffn_gate",
        "blk.0.ffn_up", "blk.0.ffn_down"}) {
    tensors[name + ".weight"] = {WeightFormat::q4_0, {32, 32}};
  }
  manual_seed(0);
  write_gguf(path, metadata, tensors, [&](const std::string& name) {
    const auto& [type, shape] = tensors.at(name);
    const WeightFormat* format = std::get_if<WeightFormat>(&type);
    if (format == nullptr) return ones(shape, float32, "cpu");
    return to_gguf_blocks(quantize_weight(randn(shape, float32, "cpu") / 8, *format));
  });
}

}  // namespace tenslet::testing
