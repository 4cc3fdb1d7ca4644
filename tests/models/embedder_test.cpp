#include <cmath>
#include <future>

#include <tenslet/models/bert.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/interrupt.hpp>
#include <tenslet/models/text_classifier.hpp>
#include <tenslet/tenslet.hpp>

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

/// Keeps what becomes of each text, in chunks of three.
class RecordingJob final : public models::TextJob<std::span<const float>> {
 public:
  using Result = models::TextResult<std::span<const float>>;

  explicit RecordingJob(std::vector<std::string> texts) : texts_(std::move(texts)) {}

  std::unique_ptr<models::Chunk<std::string_view, Result>> read(
      const models::ChunkLimits&) override {
    if (next_ == texts_.size()) return nullptr;
    const std::size_t first = std::exchange(next_, std::min(next_ + 3, texts_.size()));
    return std::make_unique<Part>(*this, first, next_ - first);
  }

 private:
  struct Part final : models::Chunk<std::string_view, Result> {
    Part(RecordingJob& whole, std::size_t start, std::size_t length)
        : job(whole), first(start), count(length) {}

    std::size_t size() const override { return count; }
    std::string_view input(std::size_t at) override { return job.texts_[first + at]; }
    void output(std::size_t at, Result result) override {
      job.vectors[first + at].assign(result.value.begin(), result.value.end());
      job.tokens[first + at] = result.tokens;
    }
    void reject(std::size_t at, const Error& error) override {
      job.errors[first + at] = error.what();
    }
    void deliver() override {}

    RecordingJob& job;
    std::size_t first;
    std::size_t count;
  };

  std::vector<std::string> texts_;
  std::size_t next_ = 0;

 public:
  std::vector<std::vector<float>> vectors{texts_.size()};
  std::vector<std::int64_t> tokens = std::vector<std::int64_t>(texts_.size());
  std::vector<std::string> errors{texts_.size()};
};

TEST_F(Embedder, AJobGoesOnPastTheTextsThatItRejects) {
  folder.write("added_tokens.json", R"({"novel": 25})");
  NamedTensors weights = tiny_weights();
  weights["embeddings.word_embeddings.weight"].select(0, 7).copy_(full({}, NAN, float32, "cpu"));
  save(folder / "model.safetensors", weights);

  RecordingJob job({"cat", "\xFF", "the cat", "novel", "\xFF", "novel", "dog", "sat", "cat"});
  open().embed(job);
  EXPECT_LT(distance(job.vectors[0], embed("cat")), 2e-5);
  EXPECT_LT(distance(job.vectors[2], embed("the cat")), 2e-5);
  EXPECT_EQ(job.tokens, (std::vector<std::int64_t>{3, 0, 4, 0, 0, 0, 0, 3, 3}));
  EXPECT_TRUE(contains(job.errors[1], "UTF-8"));
  EXPECT_TRUE(contains(job.errors[3], "token 25"));
  EXPECT_TRUE(contains(job.errors[6], "not finite"));
  // These two shared its row.
  EXPECT_EQ(job.vectors[7], embed("sat"));
  EXPECT_EQ(job.vectors[8], embed("cat"));
}

TEST_F(Embedder, ABatchTakesOneUploadAndOneDownload) {
  for (const Device device : devices()) {
    const SentenceEmbedder embedder = open({.device = device});
    for (const int count : {1, 50}) {
      const std::vector<std::string> texts(count, "the cat");
      embedder.embed(texts);
      const Stats before = stats(device);
      embedder.embed(texts);
      EXPECT_EQ(stats(device).uploads - before.uploads, 1) << to_string(device);
      EXPECT_EQ(stats(device).downloads - before.downloads, 1) << to_string(device);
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

TEST_F(Embedder, SaysWhatAModelWithAHeadIsFor) {
  const auto refusal = [&](const std::string& settings) {
    folder.write("config.json", tiny_config(settings));
    return message_of<UnsupportedError>([&] { open(); });
  };
  const std::string scorer = R"("architectures": ["BertForSequenceClassification"])";
  EXPECT_TRUE(contains(refusal(R"("architectures": ["BertForTokenClassification"])"), "a tagger"));
  EXPECT_TRUE(contains(refusal(scorer + R"(, "id2label": {"0": "LABEL_0"})"), "a reranker"));
  EXPECT_TRUE(contains(refusal(scorer), "a classifier of texts"));

  NamedTensors weights = tiny_weights();
  weights["projection.weight"] = zeros({4, tiny_width}, float32, "cpu");
  save(folder / "model.safetensors", weights);
  EXPECT_TRUE(contains(refusal(R"("architectures": ["Novel"])"), "holds projection.weight"));

  // sentence-transformers' files say how to embed, whatever the model once was.
  folder.write("config.json", tiny_config(scorer));
  pool_by("");
  expect_embedding(mean(states(), 0));
}

TEST_F(Embedder, IsNamedToThoseWhoAskForAnotherTask) {
  const Checkpoint checkpoint(folder.path());
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { const models::Reranker no(checkpoint); }),
                       "a model to embed with, and not to rerank"));
  folder.write("config.json", tiny_config(R"("architectures": ["BertForTokenClassification"])"));
  EXPECT_EQ(models::task_of(checkpoint), models::Task::tag);
  EXPECT_TRUE(
      contains(message_of<UnsupportedError>([&] { const models::TextClassifier no(checkpoint); }),
               "a model to tag with, and not to classify texts"));
}

TEST_F(Embedder, SavesAllThatWasTrainedWhereverItsEncoderLies) {
  for (const std::string place : {"", "0_Transformer"}) {
    write_tiny_bert(folder, place);
    pool_by(R"("pooling_mode": "cls")", {"Pooling", "Dense", "Normalize"});
    folder.write("modules.json",
                 R"([{"path": ")" + place + read_file(folder / "modules.json").substr(11));
    folder.write("2_Dense/config.json", R"({"in_features": 16, "out_features": 3, "bias": false})");
    save(folder / "2_Dense/model.safetensors",
         {{"linear.weight", randn({3, 16}, float32, "cpu") * 0.1}});

    SentenceEmbedder embedder = open();
    const auto vector_of = [](const SentenceEmbedder& model) {
      return model.embed({"the cat"}).vectors.to_vector<float>();
    };
    const std::vector<float> before = vector_of(embedder);
    embedder.train();
    EXPECT_THROW(vector_of(embedder), ArgumentError);
    const Tensor ids = tensor<int>({2, 5, 6, 3}, Shape{1, 4}, "cpu");
    sum(embedder(ids, ids > 0)).backward();
    optim::SGD(embedder.parameters(), {.lr = 0.1}).step();
    embedder.eval();
    EXPECT_GT(distance(vector_of(embedder), before), 1e-3);

    const Scratch out;
    embedder.save(out.path());
    EXPECT_EQ(vector_of({Checkpoint(out.path()), {.device = "cpu"}}), vector_of(embedder));
  }
}

TEST_F(Embedder, CanBeInterruptedBetweenBatches) {
  const SentenceEmbedder embedder = open({.device = "cpu", .batch_tokens = 16});
  int polls = 0;
  const models::InterruptScope scope([&] {
    if (++polls == 3) throw std::logic_error("stop");
  });
  const std::int64_t before = stats("cpu").downloads;
  EXPECT_THROW(embedder.embed(std::vector<std::string>(100, "cat")), std::logic_error);
  EXPECT_LE(stats("cpu").downloads - before, 2);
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
