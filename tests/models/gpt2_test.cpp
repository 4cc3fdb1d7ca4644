#include <cmath>
#include <numeric>

#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/tokenizer.hpp>
#include <tenslet/models/trainer.hpp>

#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using models::Gpt2;
using Ids = std::vector<std::int32_t>;

Ids some_tokens(std::size_t count) {
  Ids tokens(count);
  for (std::size_t at = 0; at < count; ++at) tokens[at] = static_cast<std::int32_t>(at * at % 23);
  return tokens;
}

class TinyGpt2 : public ::testing::Test {
 protected:
  TinyGpt2() { write_tiny_gpt2(folder); }

  models::Checkpoint checkpoint() const { return models::Checkpoint(folder.path()); }

  Scratch folder;
};

TEST_F(TinyGpt2, MergesGoByRankWithinWords) {
  const auto tokenizer = models::Tokenizer::load(checkpoint());
  EXPECT_EQ(tokenizer.encode("aab"), (Ids{'a', token_ab}));
  EXPECT_EQ(tokenizer.encode("aaa"), (Ids{token_aa, 'a'}));
  EXPECT_EQ(tokenizer.encode("a  ab"), (Ids{'a', ' ', token_space_ab}));
  EXPECT_EQ(tokenizer.encode("a<|endoftext|>b"), (Ids{'a', token_end, 'b'}));
  EXPECT_EQ(tokenizer.encode(std::string(200'000, 'a')), Ids(100'000, token_aa));
  EXPECT_THROW(tokenizer.encode("\xFF"), ArgumentError);
}

TEST_F(TinyGpt2, MergesFromWindowsReadTheSame) {
  folder.write("merges.txt", "\xEF\xBB\xBF#version: 0.2\r\na b\r\n\r\na a\r\nĠ ab");
  EXPECT_EQ(models::Tokenizer::load(checkpoint()).encode("aab ab"),
            (Ids{'a', token_ab, token_space_ab}));
}

TEST_F(TinyGpt2, AStreamHoldsBackPartOfACharacter) {
  models::Tokenizer::Stream stream{models::Tokenizer::load(checkpoint())};
  EXPECT_EQ(stream.push(0xE2), "");
  EXPECT_EQ(stream.push(0x82), "");
  EXPECT_EQ(stream.push(0xAC), "€");
  EXPECT_EQ(stream.push(0xE2), "");
  EXPECT_EQ(stream.push('a'), "\uFFFDa");
  EXPECT_EQ(stream.push(token_end), "");
  EXPECT_EQ(stream.push(0xF0), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST_F(TinyGpt2, LoadingNamesWhatItCannotTake) {
  NamedTensors weights = load(folder / "model.safetensors", "cpu");
  weights.erase("transformer.ln_f.bias");
  weights["transformer.h.1.mlp.c_fc.weight"] = weights["transformer.h.1.mlp.c_fc.weight"].T();
  save(folder / "model.safetensors", weights);
  const std::string message = message_of<FileError>([&] { Gpt2::load(checkpoint()); });
  EXPECT_TRUE(contains(message, "ln_f.bias is missing"));
  EXPECT_TRUE(contains(message, "h.1.mlp.c_fc.weight should be [32, 128]"));

  folder.write("config.json", R"({"model_type": "gpt2", "tie_word_embeddings": false})");
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { Gpt2::load(checkpoint()); }),
                       "tie_word_embeddings"));
}

TEST_F(TinyGpt2, TheCacheGivesTheWholeModelsLogits) {
  const Ids tokens = some_tokens(tiny_gpt2_positions);
  for (const Device device : devices()) {
    const Gpt2 model = Gpt2::load(checkpoint(), float32, device);
    const Tensor whole = model(tensor(tokens, Shape{1, tiny_gpt2_positions}, device)).select(0, 0);
    Gpt2::Decoder decoder(model);
    const auto feed = [&](std::int64_t count) {
      const Tensor logits = decoder.feed(std::span(tokens).subspan(decoder.length(), count));
      EXPECT_LT(distance(logits.to_vector<float>(),
                         whole.select(0, decoder.length() - 1).to_vector<float>()),
                1e-4)
          << to_string(device) << " after " << decoder.length();
    };
    // Single tokens start the text, cross the edge of a page, and fill the last position.
    for (const std::int64_t count : {1, 1, 124, 1, 1, 1, 1, 29, 1}) feed(count);
    EXPECT_THROW(decoder.feed(Ids{1}), ArgumentError);
    decoder.rewind(5);
    feed(1);
  }
}

TEST_F(TinyGpt2, GenerationRepeatsUnderASeedAndRefusesWhatCannotFit) {
  const Gpt2 model = Gpt2::load(checkpoint(), float32, "cpu");
  const Ids prompt{1, 2, 3};
  EXPECT_EQ(generate(model, prompt, 12, {.seed = 1}), generate(model, prompt, 12, {.seed = 1}));
  EXPECT_NE(generate(model, prompt, 12, {.seed = 1}), generate(model, prompt, 12, {.seed = 2}));
  EXPECT_EQ(generate(model, {}, 4, {.temperature = 0}),
            generate(model, Ids{token_end}, 4, {.top_k = 1}));
  EXPECT_THROW(generate(model, prompt, tiny_gpt2_positions - 2), ArgumentError);
}

TEST(Sampler, DrawsInProportionFromWhatItKeeps) {
  const std::vector logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F),
                           -INFINITY};
  const auto error = [&](const models::SamplingOptions& options,
                         const std::vector<float>& expected) {
    constexpr int draws = 20'000;
    models::Sampler sample(options);
    std::vector<float> shares(logits.size());
    for (int draw = 0; draw < draws; ++draw) shares[sample(logits)] += 1.0F / draws;
    return distance(shares, expected);
  };
  EXPECT_LT(error({.top_k = 0}, {0.1F, 0.4F, 0.2F, 0.3F, 0}), 0.012);
  EXPECT_LT(error({.top_k = 2}, {0, 4 / 7.0F, 0, 3 / 7.0F, 0}), 0.012);
  EXPECT_LT(error({.top_p = 0.8}, {0, 4 / 9.0F, 2 / 9.0F, 3 / 9.0F, 0}), 0.012);
  EXPECT_LT(error({.temperature = 0.5}, {1 / 30.0F, 16 / 30.0F, 4 / 30.0F, 9 / 30.0F, 0}), 0.012);
  EXPECT_THROW(models::Sampler({.top_p = 0}), ArgumentError);
  EXPECT_THROW(models::Sampler()(std::vector{1.0F, NAN}), Error);
}

TEST_F(TinyGpt2, AResumedRunHasTheSameBits) {
  const models::TrainerOptions options{.steps = 6, .batch = 3, .length = 16, .lr = 3e-3};
  const fs::path file = folder / "checkpoint.safetensors";
  for (const Device device : devices()) {
    for (const DType dtype : {float32, bfloat16, float16}) {
      SCOPED_TRACE(to_string(device) + " " + std::string(to_string(dtype)));
      const auto start = [&] {
        return models::Trainer(Gpt2::load(checkpoint(), dtype, device), some_tokens(200), options);
      };
      models::Trainer whole = start();
      const float before = whole.evaluate();
      for (int step = 0; step < options.steps; ++step) {
        if (step == 2) whole.save(file);
        const std::int64_t uploads = stats(device).uploads;
        whole.step();
        EXPECT_TRUE(step < 2 || stats(device).uploads == uploads + 1);
      }
      EXPECT_LT(whole.evaluate(), before);

      models::Trainer resumed = start();
      resumed.resume(file);
      while (std::ssize(resumed.losses()) < options.steps) resumed.step();
      EXPECT_EQ(resumed.losses(), whole.losses());
      EXPECT_EQ(resumed.evaluations().front().loss, before);
      const NamedTensors expected = whole.weights();
      for (const auto& [name, weight] : resumed.weights()) {
        EXPECT_EQ(distance(weight.to_vector<float>(), expected.at(name).to_vector<float>()), 0)
            << name;
      }
    }
  }
}

TEST_F(TinyGpt2, ResumingNamesTheSettingOfTheModelThatChanged) {
  const auto start = [&] {
    return models::Trainer(Gpt2::load(checkpoint(), float32, "cpu"), some_tokens(200),
                           {.steps = 2, .length = 16});
  };
  start().save(folder / "checkpoint.safetensors");
  std::string config = read_file(folder / "config.json");
  config.pop_back();
  const auto refusal = [&](const std::string& setting) {
    folder.write("config.json", config + ", " + setting + "}");
    return message_of<FileError>([&] { start().resume(folder / "checkpoint.safetensors"); });
  };
  EXPECT_TRUE(contains(refusal(R"("n_head": 4)"), "n_head was 2, but is now 4"));
  EXPECT_TRUE(contains(refusal(R"("attn_pdrop": 0.5)"), "attn_pdrop was 0.1, but is now 0.5"));
}

TEST_F(TinyGpt2, GenerationTakesItsDefaultsFromTheModelAndRefusesByName) {
  const auto with = [&](const std::string& settings, const models::SamplingOptions& sampling = {}) {
    folder.write("generation_config.json", "{" + settings + "}");
    return generate(Gpt2::load(checkpoint(), float32, "cpu"), Ids{1, 2}, 12, sampling);
  };
  const Ids greedy = with("", {.temperature = 0});
  EXPECT_NE(with(""), greedy);
  EXPECT_EQ(with(R"("do_sample": false)"), greedy);
  EXPECT_EQ(with(R"("top_k": 1)"), greedy);
  EXPECT_EQ(with(R"("top_k": 1, "do_sample": false)", {.top_k = 50}), with(""));
  EXPECT_EQ(with(R"("temperature": 3, "top_p": 0.5)"), with("", {.temperature = 3, .top_p = 0.5}));
  EXPECT_EQ(with(R"("min_p": 1)"), greedy);
  EXPECT_EQ(with(R"("typical_p": 0.1, "num_beams": 1)", {.temperature = 0}), greedy);
  for (const std::string key : {"num_beams", "typical_p", "forced_eos_token_id", "penalty_alpha"}) {
    EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { with('"' + key + R"(": 2)"); }), key));
  }
}

TEST_F(TinyGpt2, AReplacedChildRunsInTheModelAndInItsDecoder) {
  const Gpt2 model = Gpt2::load(checkpoint(), float32, "cpu");
  Gpt2::Decoder decoder(model);
  const std::vector<float> before = decoder.feed(Ids{7}).to_vector<float>();
  model.find_module("h")->find_module("1")->replace_module("mlp",
                                                           nn::Linear({32, 32}, {.device = "cpu"}));
  const std::vector<float> after = model(full({1, 1}, 7, int32, "cpu")).to_vector<float>();
  EXPECT_GT(distance(after, before), 1e-2);
  decoder.rewind();
  EXPECT_LT(distance(decoder.feed(Ids{7}).to_vector<float>(), after), 1e-4);

  const std::string message = message_of<UnsupportedError>([&] { model.save(folder / "out"); });
  EXPECT_TRUE(contains(message, "h.1.mlp.weight is new"));
  EXPECT_FALSE(fs::exists(folder / "out"));
}

TEST_F(TinyGpt2, TrainingInHalfPrecisionKeepsTheFirstWeightsWhole) {
  const NamedTensors first = Gpt2::load(checkpoint(), float32, "cpu").state_dict();
  const Gpt2 model = Gpt2::load(checkpoint(), float32, "cpu");
  models::Trainer trainer(model, some_tokens(200),
                          {.steps = 1, .length = 16, .lr = 0, .dtype = bfloat16});
  trainer.step();
  EXPECT_EQ(model.parameters().front().dtype(), bfloat16);
  const NamedTensors weights = trainer.weights();
  for (const auto& [name, weight] : first) {
    EXPECT_EQ(weights.at("transformer." + name).to_vector<float>(), weight.to_vector<float>())
        << name;
  }
}

TEST_F(TinyGpt2, ADivergedModelHasNoHeldOutLoss) {
  models::Trainer trainer(Gpt2::load(checkpoint(), float32, "cpu"), some_tokens(200),
                          {.steps = 1, .length = 16, .lr = 1e30});
  trainer.step();
  EXPECT_TRUE(contains(message_of<Error>([&] { trainer.evaluate(); }), "lower learning rate"));
}

TEST_F(TinyGpt2, HalfWeightsAreSavedFromTheirMasters) {
  const Gpt2 model = Gpt2::load(checkpoint(), bfloat16, "cpu");
  models::Trainer trainer(model, some_tokens(200), {.steps = 1, .length = 16});
  trainer.step();
  const NamedTensors weights = trainer.weights();
  for (const auto& [name, parameter] : model.state_dict()) {
    const Tensor master = weights.at("transformer." + name);
    EXPECT_EQ(master.to(bfloat16).to_vector<float>(), parameter.to_vector<float>()) << name;
    EXPECT_NE(master.to_vector<float>(), parameter.to_vector<float>()) << name;
  }
}

}  // namespace
}  // namespace tenslet::testing
