// At ten times the input, `embed` needs no more memory, and `finetune` only that for its order.
// They launch no more than ten times the kernels.
#include <fstream>
#include <functional>

#include <tenslet/models/embedder.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/trainer.hpp>
#include <tenslet/tenslet.hpp>

#include "models/process.hpp"
#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

/// What one run's peak may differ by from another's for no reason.
constexpr std::int64_t noise = 1 << 20;

/// From 1 to 30 words.
std::string sentence(std::int64_t number) {
  std::string text = "cat";
  for (std::int64_t word = 0; word < number % 30; ++word) text += " the";
  return text;
}

class Growth : public ::testing::Test {
 protected:
  Growth() {
    set_default_device("cpu");
    write_tiny_bert(bert);
    write_tiny_gpt2(gpt2);
  }

  /// Writes data.txt, and gives its size.
  std::int64_t write_lines(std::int64_t count) const {
    std::ofstream file(work / "data.txt");
    for (std::int64_t line = 0; line < count; ++line) file << sentence(line) << '\n';
    return file.tellp();
  }

  std::int64_t peak_of(Strings arguments) const {
    arguments.insert(arguments.end(), {"--device", "cpu"});
    // With more threads, their timing would decide how many chunks are alive at the peak.
    const Outcome outcome = Process(work, arguments, "", {"TENSLET_THREADS=1"}).finish();
    EXPECT_EQ(outcome.code, 0) << outcome.err;
    return outcome.peak_bytes;
  }

  std::int64_t finetune(int steps) const {
    return peak_of({"finetune", "--model", gpt2.path(), "--data", work / "data.txt", "--out",
                    work / "tuned", "--overwrite", "--length", "8", "--save-every", "20", "--steps",
                    std::to_string(steps)});
  }

  Scratch bert;
  Scratch gpt2;
  Scratch work;
};

class ProcessGrowth : public Growth {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "the sanitizer keeps freed memory resident, so a process's peak says nothing";
#endif
  }
};

// The commands come first, while this process is still smaller than they are.

TEST_F(ProcessGrowth, EmbedKeepsNothing) {
  // Enough to fill the pipeline.
  constexpr std::int64_t lines = 10'000;
  const Strings embed{"embed",           "--model", bert.path(),  "--file",
                      work / "data.txt", "--out",   work / "out", "--batch-tokens=1024"};
  write_lines(lines);
  const std::int64_t few = peak_of(embed);
  write_lines(10 * lines);
  EXPECT_LT(peak_of(embed) - few, 2 * noise);
}

TEST_F(ProcessGrowth, FinetuneHoldsNeitherTheTextNorItsTokens) {
  // That is enough to fill what is kept in memory.
  const std::int64_t few_bytes = write_lines(30'000);
  const std::int64_t few = finetune(20);
  EXPECT_LT(finetune(200) - few, noise);
  const std::int64_t text = write_lines(300'000) - few_bytes;
  // Here each byte is a token. The order of the rows takes eight bytes for each eight of them.
  EXPECT_LT(finetune(20) - few, text + 4 * noise);
}

TEST_F(Growth, ACommandOnTheCpuLoadsNoDriver) {
  const Outcome outcome =
      Process(work, {"generate", "--model", gpt2.path(), "-n", "1", "--device", "cpu"}, "",
              {"LD_DEBUG=files"})
          .finish();
  ASSERT_EQ(outcome.code, 0) << outcome.err;
  EXPECT_TRUE(contains(outcome.err, "libtenslet_models"));
  for (const char* driver : {"libcuda", "libvulkan"}) EXPECT_FALSE(contains(outcome.err, driver));
}

TEST_F(Growth, ARowThatWouldBeSlowToReadIsRefused) {
  const auto refusal = [&](const Scratch& model, const fs::path& data) {
    return Process(work, {"finetune", "--model", model.path(), "--data", data, "--out",
                          work / "tuned", "--device", "cpu"})
        .finish()
        .err;
  };
  const std::string cells = "text,label\na,b" + std::string(16'383, ',');
  EXPECT_TRUE(contains(refusal(bert, work.write("wide.csv", cells)),
                       "line 2: it has more than 16384 cells"));

  std::string members = R"({"text": "a")";
  for (int key = 0; key < 4096; ++key) members += ", \"" + std::to_string(key) + "\": 0";
  EXPECT_TRUE(contains(refusal(bert, work.write("wide.jsonl", members + "}")),
                       "line 1: has an object past the limit of 4096 members"));

  // The template would object to any shorter chat, so only the whole one may be rendered.
  gpt2.write("chat_template.jinja", R"({{ raise_exception('short') if messages | length < 199 }}
      {%- for message in messages %}{{ message.content }}{% endfor %})");
  std::string chat = R"({"messages": [)";
  for (int turn = 0; turn < 100; ++turn) {
    chat += R"({"role": "user", "content": "x"}, {"role": "assistant", "content": "y"},)";
  }
  chat.back() = ']';
  EXPECT_TRUE(contains(refusal(gpt2, work.write("long.jsonl", chat + "}")),
                       "line 1: the example needs a length of 199"));
}

/// What `work` launches, and the most memory that it adds to what is in use.
Stats cost_of(const std::function<void()>& work) {
  reset_peak_bytes();
  const Stats before = stats();
  work();
  const Stats after = stats();
  return {.uploads = after.uploads - before.uploads,
          .launches = after.launches - before.launches,
          .peak_bytes = after.peak_bytes - before.bytes_in_use};
}

TEST_F(Growth, AnEmbeddersDeviceHoldsOneBatch) {
  const auto cost = [&](std::int64_t count) {
    const models::SentenceEmbedder embedder(models::Checkpoint(bert.path()), {.batch_tokens = 512});
    Strings texts;
    for (std::int64_t number = 0; number < count; ++number) texts.push_back(sentence(number));
    return cost_of([&] { embedder.embed(texts); });
  };
  const Stats few = cost(300);
  const Stats many = cost(3000);
  EXPECT_LE(many.launches, 10 * few.launches);
  EXPECT_LE(many.peak_bytes, few.peak_bytes + 3000 * tiny_width * 4);
}

TEST_F(Growth, ATrainersDeviceHoldsOneStep) {
  const auto cost = [&](int scale) {
    models::Trainer trainer(models::Gpt2::load(models::Checkpoint(gpt2.path())),
                            std::vector(std::size_t{1000} * scale, token_ab),
                            {.steps = std::int64_t{10} * scale, .length = 8});
    return cost_of([&] {
      for (int step = 0; step < 10 * scale; ++step) trainer.step();
      trainer.evaluate();
    });
  };
  const Stats few = cost(1);
  const Stats many = cost(10);
  EXPECT_LE(many.launches, 10 * few.launches);
  EXPECT_LE(many.uploads, 10 * few.uploads);
  EXPECT_LE(many.peak_bytes, few.peak_bytes);
}

}  // namespace
}  // namespace tenslet::testing
