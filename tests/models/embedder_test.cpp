#include <future>

#include <tenslet/models/bert.hpp>
#include <tenslet/models/embedder.hpp>

#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using models::Checkpoint;
using models::SentenceEmbedder;

std::string words(int count) {
  std::string text;
  for (int at = 0; at < count; ++at) text += tiny_vocabulary()[5 + (at * at + count) % 4] + " ";
  return text;
}

class Embedder : public ::testing::Test {
 protected:
  Embedder() { write_tiny_bert(folder); }

  SentenceEmbedder open(const SentenceEmbedder::Options& options = {.device = "cpu"}) const {
    return {Checkpoint(folder.path()), options};
  }

  std::vector<float> embed(const std::string& text = "the cat") const {
    return open().embed({text}).vectors.to_vector<float>();
  }

  /// BERT's states for "the cat", [4, width], with no padding.
  Tensor states() const {
    const auto bert = models::Bert::load(Checkpoint(folder.path()), float32, "cpu");
    return bert(tensor<int>({2, 5, 6, 3}, Shape{1, 4}, "cpu")).select(0, 0);
  }

  void expect_embedding(const Tensor& expected) const {
    EXPECT_LT(distance(embed(), expected.to_vector<float>()), 2e-5);
  }

  void pool_by(const std::string& members,
               const std::vector<std::string>& modules = {"Pooling"}) const {
    write_modules(folder, modules);
    folder.write("1_Pooling/config.json", "{" + members + "}");
  }

  Scratch folder;
};

TEST_F(Embedder, PlainBertGetsTheMean) {
  expect_embedding(mean(states(), 0));
  EXPECT_EQ(open().max_length(), tiny_positions);
  EXPECT_EQ(open().embed({}).vectors.shape(), (Shape{0, tiny_width}));
}

TEST_F(Embedder, PoolsInEveryMode) {
  const Tensor x = states();
  const Tensor weights = tensor<float>({0.1F, 0.2F, 0.3F, 0.4F}, Shape{4, 1}, "cpu");
  pool_by(R"("pooling_mode": ["lasttoken", "weightedmean", "mean_sqrt_len_tokens"])");
  expect_embedding(concat({x.select(0, 3), sum(x * weights, 0), sum(x, 0) / 2}));
  pool_by(R"("pooling_mode_max_tokens": true, "pooling_mode_cls_token": true)");
  expect_embedding(concat({x.select(0, 0), max(x, 0)}));
  pool_by(R"("pooling_mode": "cls")");
  expect_embedding(x.select(0, 0));
}

TEST_F(Embedder, RunsDenseAndNormalizeModules) {
  pool_by("", {"Pooling", "Dense", "Normalize"});
  const Tensor weight = tiny_weights()["embeddings.word_embeddings.weight"].slice(0, 0, 5);
  const Tensor bias = weight.select(1, 0);
  folder.write("2_Dense/config.json", R"({"in_features": 16, "out_features": 5})");
  save(folder / "2_Dense/model.safetensors", {{"linear.weight", weight}, {"linear.bias", bias}});
  const Tensor y = tanh(linear(mean(states(), 0), weight, bias));
  expect_embedding(y / sqrt(sum(y * y)));
  EXPECT_EQ(open().describe_head(), "mean pooling, dense layer, normalized");
}

TEST_F(Embedder, FollowsTheDefaultPromptAndDimensions) {
  pool_by("");
  folder.write("config_sentence_transformers.json",
               R"({"prompts": {"q": "the "}, "default_prompt_name": "q", "truncate_dim": 4})");
  EXPECT_LT(distance(embed("cat"), mean(states(), 0).slice(0, 0, 4).to_vector<float>()), 2e-5);
}

TEST_F(Embedder, ReportsTruncation) {
  folder.write("tokenizer_config.json", R"({"model_max_length": 20.0})");
  EXPECT_EQ(open().max_length(), 20);
  pool_by("");
  folder.write("sentence_bert_config.json", R"({"max_seq_length": 999})");
  EXPECT_EQ(open().max_length(), tiny_positions);
  folder.write("sentence_bert_config.json", R"({"max_seq_length": 4})");
  EXPECT_EQ(open().embed({"the cat sat", "the cat", "", words(99)}).truncated,
            (std::vector<std::int64_t>{0, 3}));
  EXPECT_EQ(embed("the cat sat"), embed("the cat"));
}

TEST_F(Embedder, BatchesEqualTextsAloneInEveryDTypeOnEveryDevice) {
  std::vector<std::string> texts;
  std::vector<float> alone;
  const SentenceEmbedder reference = open();
  for (int at = 0; at < 21; ++at) {
    texts.push_back(words(at * 11 % 39));
    const auto vector = reference.embed({texts.back()}).vectors.to_vector<float>();
    alone.insert(alone.end(), vector.begin(), vector.end());
  }
  for (const Device device : devices()) {
    for (const auto& [dtype, tolerance] :
         {std::pair{float32, 2e-5}, {float16, 2e-2}, {bfloat16, 0.15}}) {
      for (const std::int64_t budget : {100, 8192}) {
        const Tensor vectors = open({dtype, device, budget}).embed(texts).vectors;
        EXPECT_EQ(vectors.dtype(), float32);
        EXPECT_LT(distance(vectors.to_vector<float>(), alone), tolerance)
            << to_string(device) << " " << to_string(dtype) << " " << budget;
      }
    }
  }
}

TEST_F(Embedder, ThreadsMayShareOne) {
  const SentenceEmbedder embedder = open();
  std::vector<std::future<std::vector<float>>> results;
  results.reserve(8);
  for (int count = 0; count < 8; ++count) {
    results.push_back(std::async(std::launch::async, [&, count] {
      return embedder.embed({words(4 * count)}).vectors.to_vector<float>();
    }));
  }
  for (int count = 0; count < 8; ++count) EXPECT_EQ(results[count].get(), embed(words(4 * count)));
}

TEST_F(Embedder, RefusesWhatItCannotFollow) {
  const auto refusal = [&] { return message_of<UnsupportedError>([&] { open(); }); };
  pool_by(R"("pooling_mode": "median")");
  EXPECT_TRUE(contains(refusal(), "median"));
  pool_by("", {"Pooling", "LSTM"});
  EXPECT_TRUE(contains(refusal(), "LSTM"));
  pool_by("");
  folder.write("config_sentence_transformers.json", R"({"model_type": "CrossEncoder"})");
  EXPECT_TRUE(contains(refusal(), "CrossEncoder"));
}

TEST_F(Embedder, NeverGoesWithoutAFileThatItNeeds) {
  const auto fault = [&] { return message_of<FileError>([&] { open(); }); };
  fs::create_symlink("gone", folder / "modules.json");
  EXPECT_TRUE(contains(fault(), "modules.json"));
  write_modules(folder, {"Pooling"});
  EXPECT_TRUE(contains(fault(), "1_Pooling: has no config.json"));
  folder.write("modules.json",
               R"([{"path": "..", "type": "sentence_transformers.Transformer"}, {}])");
  EXPECT_TRUE(contains(fault(), "not a file inside the model's folder"));
}

TEST_F(Embedder, NamesTheTextAtFault) {
  folder.write("added_tokens.json", R"({"novel": 25})");
  for (const std::string text : {"\xFF", "novel"}) {
    EXPECT_TRUE(contains(message_of<ArgumentError>([&] {
                           open().embed({"cat", text});
                         }),
                         "index 1"));
  }
  EXPECT_THROW(open({int32, "cpu"}), ArgumentError);
  EXPECT_THROW(open({float32, "cpu", 0}), ArgumentError);
}

}  // namespace
}  // namespace tenslet::testing
