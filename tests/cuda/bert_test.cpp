// A full-size model's launches and memory, which the double can count without holding either.
#include <tenslet/models/bert.hpp>
#include <tenslet/models/embedder.hpp>

#include "cuda/card.hpp"
#include "io/scratch.hpp"

namespace tenslet {
namespace {

using Bert = CardTest;

TEST_F(Bert, BaseOnAFullBatchNeedsNoMoreMemoryThanOneBlock) {
  constexpr std::int64_t batch = 32;
  constexpr std::int64_t length = 512;
  const models::BertConfig config;
  models::Bert bert(config, {.dtype = bfloat16, .fill = false});
  bert.eval();
  const Tensor ids = empty({batch, length}, int32);
  const Tensor keep = empty({batch, length}, bool_);
  const auto run =
      compile([&](const Tensor& tokens, const Tensor& real) { return bert(tokens, real); });

  const std::int64_t weights = stats().bytes_in_use;
  reset_peak_bytes();
  run(ids, keep);
  const fake_cuda::Activity activity = finish();
  EXPECT_EQ(activity.graph_launches, 1);
  EXPECT_EQ(activity.uploads + activity.downloads, 0);
  // Beside the blocks there are the embeddings' gathers, their sum and their norm.
  EXPECT_LE(activity.kernels.size(), 7 * config.layers + 4);

  // At its fullest a block holds the network's input, its output and the hidden layer, which is
  // four times as wide. The result is a seventh. A block's attention scores alone would be eight.
  const std::int64_t activation = batch * length * config.width * 2;
  EXPECT_GE(stats().peak_bytes - weights, 6 * activation);
  EXPECT_LE(stats().peak_bytes - weights, 7 * activation);
}

TEST_F(Bert, EmbeddingABatchIsOneUploadOneReplayAndOneDownload) {
  const models::BertConfig config{
      .vocabulary = 5, .width = 384, .layers = 1, .heads = 12, .hidden = 1536};
  const testing::Scratch folder;
  models::Bert(config, {.device = "cpu"}).save(folder.path());
  folder.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n");
  const models::SentenceEmbedder embedder(models::Checkpoint(folder.path()), {.dtype = float16});
  // A text has a row to itself, and then many share theirs.
  for (const int count : {1, 200}) {
    const std::vector<std::string> texts(count, "a short text");
    embedder.embed(texts);
    finish();
    embedder.embed(texts);
    const fake_cuda::Activity activity = fake_cuda::take_activity();
    EXPECT_EQ(activity.uploads, 1);
    EXPECT_EQ(activity.graph_launches, 1);
    EXPECT_EQ(activity.downloads, 1);
    EXPECT_EQ(activity.waits, 1);
  }
}

}  // namespace
}  // namespace tenslet
