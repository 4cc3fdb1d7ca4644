// What tests/parity/test_gguf.py cannot reach from Python.
#include <cmath>

#include <tenslet/gguf.hpp>
#include <tenslet/models/checkpoint.hpp>
#include <tenslet/models/llama.hpp>
#include <tenslet/models/quantization.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "io/scratch.hpp"
#include "models/tiny_gguf.hpp"

namespace tenslet::testing {
namespace {

TEST(Gguf, MetadataAndRowsComeBackAsTheyWereWritten) {
  const Scratch folder;
  write_tiny_gguf(folder / "tiny.gguf");
  const GgufReader reader(folder / "tiny.gguf");
  GgufMetadata want = tiny_gguf_metadata();
  want["llama.attention.layer_norm_rms_epsilon"] = double{1e-5F};
  EXPECT_EQ(reader.metadata(), want);

  const std::string name = "token_embd.weight";
  EXPECT_EQ(reader.read(name).shape(), (Shape{8, 34}));
  EXPECT_EQ(reader.read(name, 3, 5).to_vector<std::uint8_t>(),
            reader.read(name).slice(0, 3, 5).to_vector<std::uint8_t>());
  EXPECT_THROW(reader.read(name, 9), ArgumentError);
  EXPECT_THROW(reader.read("absent"), FileError);
}

TEST(Gguf, WhatTheFormatCannotHoldIsRefusedAndLeavesNoFile) {
  const Scratch folder;
  const auto refusal = [&](const GgufMetadata& metadata, const GgufTensorInfo& info) {
    const auto make = [](const std::string&) { return zeros({2, 32}, float32, "cpu"); };
    return message_of<ArgumentError>([&] {
      write_gguf(folder / "bad.gguf", metadata, {{"t", info}}, make);
    });
  };
  EXPECT_TRUE(contains(refusal({{"n", std::int64_t{-1}}}, {float32, {2, 32}}), "cannot hold -1"));
  EXPECT_TRUE(contains(refusal({}, {WeightFormat::uint4, {2, 32}}), "lacks the type"));
  EXPECT_TRUE(contains(refusal({}, {WeightFormat::q4_k, {2, 32}}), "whole blocks of 256"));
  EXPECT_TRUE(contains(refusal({}, {float16, {2, 32}}), "was to be float16"));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST(Gguf, AMatrixOfSeveralSlabsIsJoined) {
  const Scratch folder;
  constexpr std::int64_t rows = 131'072 + 21;
  write_tiny_gguf(folder / "tall.gguf", tiny_gguf_metadata(), rows);
  const nn::WeightPart part = models::Checkpoint(folder / "tall.gguf")
                                  .open_weights()
                                  ->read_matrix("model.embed_tokens.weight");
  const Tensor stored = GgufReader(folder / "tall.gguf").read("token_embd.weight");
  EXPECT_TRUE(to_gguf_blocks(std::get<QuantizedWeight>(part.matrix)).to_vector<std::uint8_t>() ==
              stored.to_vector<std::uint8_t>());
}

TEST(Gguf, ConvertingNeverReplacesAFileOfItsSource) {
  const Scratch folder;
  const auto refusal = [&](const fs::path& source, const fs::path& target) {
    return message_of<ArgumentError>(
        [&] { models::convert_to_gguf(models::Checkpoint(source), target); });
  };
  const fs::path first = folder / "tiny-00001-of-00002.gguf";
  const fs::path second = folder / "tiny-00002-of-00002.gguf";
  GgufMetadata metadata = tiny_gguf_metadata();
  metadata["split.count"] = std::int64_t{2};
  metadata["split.tensors.count"] = std::int64_t{12};
  metadata["split.no"] = std::int64_t{0};
  write_gguf(first, metadata, {}, {});
  metadata["split.no"] = std::int64_t{1};
  write_tiny_gguf(second, metadata);
  EXPECT_TRUE(contains(refusal(first, first), "the model itself"));
  EXPECT_TRUE(contains(refusal(first, second), "the model itself"));
  folder.write("model.safetensors", "weights");
  EXPECT_TRUE(contains(refusal(folder.path(), folder / "model.safetensors"), "the model itself"));
}

TEST(Gguf, YarnsAttentionFactorsMultiplyItsOwn) {
  const Scratch folder;
  write_tiny_gguf(folder / "tiny.gguf");
  const GgufReader reader(folder / "tiny.gguf");
  GgufTensorInfos tensors = reader.tensors();
  tensors.erase("rope_freqs.weight");
  GgufMetadata metadata = tiny_gguf_metadata();
  metadata["llama.rope.scaling.type"] = std::string("yarn");
  metadata["llama.rope.scaling.factor"] = 4.0;
  metadata["llama.rope.scaling.yarn_attn_factor"] = 0.5;
  write_gguf(folder / "yarn.gguf", metadata, tensors,
             [&](const std::string& name) { return reader.read(name); });
  models::convert_to_gguf(models::Checkpoint(folder / "yarn.gguf"), folder / "again.gguf");

  // This is the key that llama.cpp follows.
  const GgufMetadata written = GgufReader(folder / "again.gguf").metadata();
  EXPECT_EQ(written.at("llama.rope.scaling.attn_factor"), GgufValue(0.5));
  for (const char* file : {"yarn.gguf", "again.gguf"}) {
    const auto config = models::LlamaConfig::read(models::Checkpoint(folder / file));
    EXPECT_DOUBLE_EQ(config.rope.attention_factor.value_or(0), 0.5 * (1 + 0.1 * std::log(4.0)));
  }
}

TEST(Gguf, OfMergesWithEqualScoresTheLeftmostGoesFirst) {
  const Scratch folder;
  GgufMetadata metadata = tiny_gguf_metadata();
  std::get<std::vector<std::string>>(metadata["tokenizer.ggml.tokens"]).back() = "ba";
  std::get<std::vector<double>>(metadata["tokenizer.ggml.scores"]).back() = -1;
  write_tiny_gguf(folder / "tiny.gguf", metadata);
  const auto tokenizer = models::Tokenizer::load(models::Checkpoint(folder / "tiny.gguf"));
  EXPECT_EQ(tokenizer.encode("aba"), (std::vector{1, 3, 6, 4}));
  EXPECT_EQ(tokenizer.encode("bab"), (std::vector{1, 3, 7, 5}));
}

}  // namespace
}  // namespace tenslet::testing
