// The families that `Llama` serves, on every device. tests/parity compares them with transformers.
#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/indexing.hpp>
#include <tenslet/memory.hpp>
#include <tenslet/quantized_layers.hpp>

#include "io/scratch.hpp"
#include "models/tiny_llama.hpp"

namespace tenslet::testing {
namespace {

using models::CausalLM;
using models::Checkpoint;
using models::Llama;
using models::LlamaConfig;

std::vector<std::int32_t> some_tokens() {
  std::vector<std::int32_t> tokens(40);
  for (int at = 0; at < 40; ++at) tokens[at] = (7 + at * at * 31) % 300;
  return tokens;
}

/// The logits that follow a text, from a pass over all of it.
Tensor last_logits(const CausalLM& model, std::span<const std::int32_t> text) {
  const NoGradScope no_grad;
  const Tensor ids =
      tensor(std::vector(text.begin(), text.end()), Shape{1, std::ssize(text)}, model.device());
  return model(ids).select(0, 0).select(0, -1).to("cpu").to(float32);
}

/// Relative to the size of what is expected. It is NaN if a value is.
float error_of(const Tensor& found, const Tensor& expected) {
  const Tensor difference = found.to("cpu") - expected;
  return sqrt(sum(difference * difference) / sum(expected * expected)).item();
}

/// Prefills, decodes past the original context, prefills again, and decodes once more.
void expect_decoding_like(const CausalLM& model, const CausalLM& reference, float tolerance) {
  const std::vector<std::int32_t> text = some_tokens();
  CausalLM::Decoder decoder(model);
  for (const std::int64_t count : {22, 1, 1, 1, 14, 1}) {
    const Tensor logits = decoder.feed(std::span(text).subspan(decoder.length(), count));
    EXPECT_LT(error_of(logits, last_logits(reference, std::span(text).first(decoder.length()))),
              tolerance)
        << "after " << decoder.length() << " tokens on " << to_string(model.device());
  }
}

class Family : public ::testing::TestWithParam<int> {
 protected:
  Family() { model.save(folder.path()); }

  Scratch folder;
  Llama model = tiny_llama(tiny_llama_configs().at(GetParam()));
};

TEST_P(Family, DecodesInBfloat16AsItsForwardPassRunsInFloat32) {
  for (const Device device : devices()) {
    const auto loaded = CausalLM::load(Checkpoint(folder.path()), bfloat16, device);
    ASSERT_EQ(loaded->dtype(), bfloat16);
    // About twenty roundings of 2^-9 lie between a token and its logits.
    expect_decoding_like(*loaded, model, 0.04F);
  }
}

TEST_P(Family, QuantizedAsItLoadsItIsItsRoundedWeights) {
  const NoGradScope no_grad;
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.rank() == 2) parameter.copy_(dequantize_weight(quantize_weight(parameter)));
  }
  for (const Device device : devices()) {
    const Llama loaded =
        Llama::load(Checkpoint(folder.path()), {.device = device, .quantize = WeightFormat::q4_0});
    for (const Tensor& parameter : loaded.parameters()) EXPECT_EQ(parameter.rank(), 1);
    expect_decoding_like(loaded, model, 0.04F);
  }
}

TEST_P(Family, LoadsWhatItSaved) {
  const Llama loaded = Llama::load(Checkpoint(folder.path()), {.device = "cpu"});
  EXPECT_EQ(loaded.settings(), model.settings());
  EXPECT_EQ(error_of(last_logits(loaded, some_tokens()), last_logits(model, some_tokens())), 0);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Family,
                         ::testing::Range(0, static_cast<int>(tiny_llama_configs().size())),
                         [](const auto& row) {
                           return tiny_llama_configs()[row.param].model_type;
                         });

TEST(Llama, GemmasResidualStreamMayPassWhatFloat16Holds) {
  Llama model = tiny_llama(tiny_llama_configs().at(4));
  {
    const NoGradScope no_grad;
    model.state_dict().at("layers.0.post_feedforward_layernorm.weight") += 49152;
  }
  const Tensor ids = tensor(some_tokens(), Shape{1, 40}, "cpu");
  ASSERT_GT(max(abs(model.hidden_states(ids, {}))).item(), 1e5);
  const Scratch folder;
  model.save(folder.path());
  for (const Device device : devices()) {
    expect_decoding_like(*CausalLM::load(Checkpoint(folder.path()), float16, device), model, 0.01F);
  }
}

TEST(Llama, APackedLayerHoldsPartsOfAnyFormatAndOrderOfColumns) {
  const nn::Init init{.device = "cpu"};
  const auto matrix = [](std::int64_t rows) { return randn({rows, 64}, float32, "cpu"); };
  std::vector<std::int32_t> order(64);
  for (int at = 0; at < 64; ++at) order[at] = (5 * at + 3) % 64;
  const Tensor columns = tensor(order, {}, "cpu");
  const Tensor floats = matrix(3);
  const QuantizedWeight four = quantize_weight(matrix(20));
  const QuantizedWeight eight = quantize_weight(matrix(7), WeightFormat::q8_0);
  const Tensor reordered = index_copy(matrix(7), 1, columns, dequantize_weight(eight));

  nn::Linear layer({.in = 64, .out = 30}, init);
  EXPECT_THROW(layer.projection().set_parts({{floats}, {four}}), ArgumentError);
  layer.projection().set_parts({{floats}, {four}, {eight, columns}});
  const Tensor weight = concat({floats, dequantize_weight(four), reordered});
  const Tensor x = matrix(5);
  const Tensor expected = linear(x, weight, layer.bias()->detach());
  for (const Device device : devices()) {
    layer.to(device);
    const Tensor input = x.to(device).detach().set_requires_grad();
    const Tensor result = layer(input);
    sum(result).backward();
    EXPECT_LT(error_of(result.detach(), expected), 1e-4) << to_string(device);
    EXPECT_LT(error_of(input.grad(), sum(weight, 0).expand({5, 64})), 1e-4) << to_string(device);
  }
}

TEST(Llama, RefusesWhatItsFamilyCouldNotSave) {
  const auto refusal = [](const auto& change) {
    LlamaConfig config = tiny_llama_configs().front();
    change(config);
    return message_of<ArgumentError>([&] { Llama(config, {.device = "cpu"}); });
  };
  EXPECT_TRUE(contains(refusal([](auto& config) { config.window = 4; }), "sliding_window"));
  EXPECT_TRUE(contains(refusal([](auto& config) { config.model_type.assign("gpt2"); }), "qwen3"));
  EXPECT_TRUE(contains(refusal([](auto& config) { config.rope.theta = 0; }), "theta"));
  EXPECT_TRUE(contains(refusal([](auto& config) { config.head_dim = 5; }), "pairs"));
  EXPECT_TRUE(contains(refusal([](auto& config) { config.heads = 0; }), "sizes"));
}

class LlamaFolder : public ::testing::Test {
 protected:
  Checkpoint checkpoint() const { return Checkpoint(folder.path()); }

  Scratch folder;
};

TEST_F(LlamaFolder, TheDefaultDtypeIsTheCheckpoints) {
  Llama model = tiny_llama();
  model.to(bfloat16);
  model.save(folder.path());
  EXPECT_EQ(CausalLM::load(checkpoint(), {.device = "cpu"})->dtype(), bfloat16);
  EXPECT_EQ(CausalLM::load(checkpoint(), float32, "cpu")->dtype(), float32);
}

TEST_F(LlamaFolder, AFineTuneOfPhi3MayPointToItsCode) {
  folder.write("config.json", R"({"model_type": "phi3", "auto_map":
      {"AutoModelForCausalLM": "microsoft/Phi-4-mini-instruct--modeling_phi3.Phi3ForCausalLM"}})");
  EXPECT_EQ(LlamaConfig::read(checkpoint()).model_type, "phi3");
}

TEST_F(LlamaFolder, YarnsAttnFactorMultipliesItsOwn) {
  folder.write("config.json", R"({"model_type": "qwen3", "rope_scaling":
      {"rope_type": "yarn", "factor": 4.0, "attn_factor": 0.8782488562869419}})");
  EXPECT_NEAR(LlamaConfig::read(checkpoint()).rope.attention_factor.value_or(0), 1, 1e-12);
}

TEST_F(LlamaFolder, TensorsThatAreReadOnOtherThreadsArriveWithTheirProgress) {
  const Llama model = tiny_llama(
      {.vocabulary = 1024, .width = 512, .layers = 3, .heads = 8, .kv_heads = 2, .hidden = 512});
  model.save(folder.path());
  std::vector<std::pair<std::int64_t, std::int64_t>> reports;
  const auto note = [&](std::int64_t bytes, std::int64_t total) {
    reports.emplace_back(bytes, total);
  };
  const Llama loaded = Llama::load(checkpoint(), {.device = "cpu", .on_progress = note});

  std::int64_t bytes = 0;
  const NamedTensors state = loaded.state_dict();
  for (const auto& [name, tensor] : model.state_dict()) {
    EXPECT_EQ(max(abs(state.at(name) - tensor)).item(), 0) << name;
    bytes += 4 * tensor.numel();
  }
  ASSERT_EQ(reports.size(), state.size());
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.back(), std::pair(bytes, bytes));
}

TEST_F(LlamaFolder, AModelThatDoesNotFitSaysSoBeforeItLoads) {
  tiny_llama().save(folder.path());
  bool has_started = false;
  const auto note = [&](std::int64_t, std::int64_t) { has_started = true; };
  set_memory_limit(stats("cpu").bytes_in_use + (1 << 20), "cpu");
  const std::string message = message_of<OutOfMemoryError>(
      [&] { Llama::load(checkpoint(), {.device = "cpu", .on_progress = note}); });
  set_memory_limit(std::nullopt, "cpu");
  EXPECT_TRUE(contains(message, "need 1.6 MiB, but cpu has a limit of"));
  EXPECT_FALSE(has_started);
}

TEST_F(LlamaFolder, WeightsThatAreReplacedLeaveTheirRoom) {
  const Llama model =
      tiny_llama({.vocabulary = 64, .width = 128, .layers = 40, .heads = 2, .hidden = 128});
  model.save(folder.path());
  release_cached_memory("cpu");
  // The model is 18 MiB.
  set_memory_limit(reserved_bytes("cpu") + (8 << 20), "cpu");
  EXPECT_NO_THROW(load_weights(model, checkpoint(), model.name_table(), "cpu"));
  set_memory_limit(std::nullopt, "cpu");
}

TEST_F(LlamaFolder, ATiedHeadThatIsStoredMustBeTheEmbedding) {
  tiny_llama(tiny_llama_configs().at(2)).save(folder.path());
  NamedTensors weights = load(folder / "model.safetensors", "cpu");
  const Tensor head = weights["lm_head.weight"] = weights.at("model.embed_tokens.weight").clone();
  save(folder / "model.safetensors", weights);
  EXPECT_NO_THROW(Llama::load(checkpoint(), {.device = "cpu"}));
  head.select(0, 299) += 1;
  save(folder / "model.safetensors", weights);
  EXPECT_TRUE(contains(message_of<FileError>([&] { Llama::load(checkpoint(), {.device = "cpu"}); }),
                       "tie_word_embeddings"));
}

TEST_F(LlamaFolder, QuantizingNeverHoldsTheFloatModel) {
  LlamaConfig config = tiny_llama_configs().front();
  config.layers = 24;
  tiny_llama(config).save(folder.path());
  const auto stored = static_cast<std::int64_t>(fs::file_size(folder / "model.safetensors"));
  const std::int64_t before = stats("cpu").bytes_in_use;
  reset_peak_bytes("cpu");
  const Llama model = Llama::load(checkpoint(), {.device = "cpu", .quantize = WeightFormat::q4_0});
  EXPECT_LT(stats("cpu").peak_bytes - before, stored / 3);
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { model.save(folder.path()); }), "GGUF"));
  EXPECT_THROW(Llama::load(checkpoint(), {.quantize = WeightFormat::q6_k}), ArgumentError);
  EXPECT_THROW(Llama::load(checkpoint(), {.dtype = float8_e4m3, .quantize = WeightFormat::q4_0}),
               ArgumentError);
}

TEST_F(LlamaFolder, LoadsInFp8) {
  const Llama model = tiny_llama();
  model.save(folder.path());
  const auto loaded = CausalLM::load(checkpoint(), float8_e4m3, "cpu");
  EXPECT_EQ(loaded->state_dict().at("layers.1.mlp.down_proj.weight").dtype(), float8_e4m3);
  // E4M3 rounds by up to 2^-4, in both operands of each product.
  EXPECT_LT(error_of(last_logits(*loaded, some_tokens()), last_logits(model, some_tokens())), 0.25);
}

}  // namespace
}  // namespace tenslet::testing
