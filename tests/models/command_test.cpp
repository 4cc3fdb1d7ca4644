// The tenslet command, run as a user runs it.
#include <nlohmann/json.hpp>

#include <cmath>
#include <numeric>

#include <tenslet/models/embedder.hpp>

#include "models/mock_hub.hpp"
#include "models/process.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_literals;
using Json = nlohmann::json;

class Command : public ::testing::Test {
 protected:
  Command() { write_tiny_bert(model); }

  Outcome run(const Strings& arguments, const std::string& input = "") const {
    return Process(work, arguments, input, settings).finish();
  }

  Outcome embed(Strings arguments, const std::string& input = "") const {
    arguments.insert(arguments.begin(), {"embed", "--device", "cpu", "--model", model.path()});
    return run(arguments, input);
  }

  std::vector<float> expected(const Strings& texts) const {
    const models::SentenceEmbedder embedder(models::Checkpoint(model.path()), {.device = "cpu"});
    return embedder.embed(texts).vectors.to_vector<float>();
  }

  static std::vector<float> embeddings_in(const Outcome& outcome) {
    EXPECT_EQ(outcome.code, 0) << outcome.err;
    const Json json = Json::parse(outcome.out);
    std::vector<float> flat;
    for (const Json& row : json.at("embeddings")) flat.insert(flat.end(), row.begin(), row.end());
    return flat;
  }

  static void expect_failure(const Outcome& outcome, int code, const std::string& cause) {
    EXPECT_EQ(outcome.code, code);
    EXPECT_EQ(outcome.out, "");
    EXPECT_TRUE(contains(outcome.err, cause));
  }

  Scratch model;
  Scratch work;
  /// They come first in the environment, so they win.
  Strings settings{"HF_HOME=" + (work / "home").string(), "no_proxy=*", "HF_HUB_OFFLINE=1"};
};

TEST_F(Command, ExplainsItself) {
  const Outcome help = run({"--help"});
  EXPECT_EQ(help.code, 0);
  for (const char* name : {"devices", "demo", "embed"}) EXPECT_TRUE(contains(help.out, name));
  EXPECT_TRUE(contains(run({"embed", "--help"}).out, "--file"));
  EXPECT_TRUE(run({"--version"}).out.starts_with("tenslet "));
}

TEST_F(Command, RefusesBadCommandLines) {
  expect_failure(run({}), 2, "Usage");
  expect_failure(run({"emebd"}), 2, "emebd");
  expect_failure(run({"demo", "--dtype", "int8"}), 2, "f32, f16 or bf16");
  expect_failure(run({"demo", "--device", "tpu"}), 2, "tpu");
  expect_failure(run({"embed", "cat"}), 2, "--model");
  expect_failure(embed({}), 2, "either texts or --file");
  expect_failure(embed({"cat", "--jsno"}), 2, "--jsno");
  expect_failure(embed({"cat", "caf\xE9"}), 2, "text 2: byte 4");
  expect_failure(run({"demo", "--device", "cuda:99"}), 1, "cuda");
}

TEST_F(Command, ListsDevices) {
  const Json report = Json::parse(run({"--json", "devices"}).out);
  EXPECT_EQ(report["devices"].size(), devices().size());
  EXPECT_EQ(report["devices"].back()["device"], "cpu");
  const std::string text = run({"devices"}).out;
  EXPECT_TRUE(contains(text, describe("cpu").name));
  for (const Absence& absence : absent_devices()) EXPECT_TRUE(contains(text, absence.reason));
}

TEST_F(Command, DemoChecksItselfAndCountsTransfers) {
  const Outcome outcome = run({"demo", "--json"});
  ASSERT_EQ(outcome.code, 0) << outcome.out << outcome.err;
  const Json report = Json::parse(outcome.out);
  EXPECT_EQ(report["passed"], true);
  EXPECT_EQ(report["uploads"], 1);
  EXPECT_EQ(report["downloads"], 1);
  EXPECT_GT(report["launches"], 0);
  EXPECT_LT(report["training"]["last_loss"], 0.3);
  EXPECT_EQ(report["training"]["uploads"], 1);
  EXPECT_EQ(report["training"]["downloads"], 0);
}

TEST_F(Command, ArgumentsStayTexts) {
  const Outcome outcome = embed({"[MASK]", "[cat,dog]", "", "demo", "--json", "--", "--cat", "++"});
  EXPECT_EQ(embeddings_in(outcome), expected({"[MASK]", "[cat,dog]", "", "demo", "--cat", "++"}));
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Command, ReadsFilesAsPeopleSaveThem) {
  const std::string text = "\xEF\xBB\xBFthe cat\r\n\r\n \t\ndog\rsat";
  for (const std::string& file : {work.write("A.TXT", text).string(), "-"s}) {
    const Outcome outcome = embed({"--json", "--file", file}, text);
    EXPECT_EQ(embeddings_in(outcome), expected({"the cat", "dog", "sat"}));
    EXPECT_EQ(Json::parse(outcome.out)["lines"], Json({1, 4, 5}));
  }
}

TEST_F(Command, NamesTheLineAndCauseInABadFile) {
  const Outcome outcome = embed({"-f", "-"}, "cat\n\ncaf\xE9\n");
  EXPECT_EQ(outcome.code, 1);
  EXPECT_TRUE(contains(outcome.err, "line 3: byte 4 (0xE9) is not valid UTF-8"));
  expect_failure(embed({"-f", "-"}, "\xFF\xFEx\0"s), 1, "UTF-16");
  expect_failure(embed({"-f", "-"}, "x\0y\0"s), 1, "UTF-16");
  expect_failure(embed({"-f", "-"}, "\n \n"), 1, "holds no text");
  expect_failure(embed({"-f", work / "absent"}), 1, "No such file");
  expect_failure(embed({"-f", work.path()}), 1, "directory");
}

TEST_F(Command, WritesSafetensors) {
  work.write("out", "replaced");
  EXPECT_EQ(embed({"--file", "-", "--out", work / "out"}, "cat\n\ndog\n").code, 0);
  const NamedTensors saved = load(work / "out", "cpu");
  EXPECT_EQ(saved.at("embeddings").shape(), (Shape{2, tiny_width}));
  EXPECT_EQ(saved.at("embeddings").to_vector<float>(), expected({"cat", "dog"}));
  EXPECT_EQ(saved.at("lines").to_vector<int>(), (std::vector{1, 3}));
  expect_failure(embed({"cat", "--out", work / "absent/out"}), 1, "no folder");
  // The job would succeed, so this is found before it runs.
  expect_failure(run({"bundle", "--arch", "sm_90", "-o", work.path(), "--", "echo", "ran"}), 1,
                 "cannot write it: it is a folder");
}

TEST_F(Command, NeverOverwritesItsInputs) {
  const fs::path file = work.write("texts", "cat");
  expect_failure(embed({"--file", file, "--out", file}), 2, "overwrite");
  expect_failure(embed({"cat", "--out", model / "model.safetensors"}), 2, "overwrite");
  EXPECT_EQ(read_file(file), "cat");
  EXPECT_EQ(load(model / "model.safetensors", "cpu").size(), tiny_weights().size());
}

TEST_F(Command, OutputStaysReadableAndHarmless) {
  const std::string hostile = "cat\x1B[2J\a\xC2\x9B\xE2\x80\xAE";
  EXPECT_TRUE(contains(embed({hostile}).out, R"(cat\x1B[2J\x07\u009B\u202E)"));
  EXPECT_TRUE(contains(embed({"cat", "CAT", "a\nb"}).out, "2  1.000  1.000"));
  expect_failure(embed({"--file", "\x1B"}), 1, R"(\x1B)");

  std::string lines;
  for (int line = 0; line < 2000; ++line) lines += hostile + std::string(line % 200, 'a') + "\n";
  const std::string out = embed({"--file", "-"}, lines).out;
  EXPECT_TRUE(contains(out, "1980 more"));
  EXPECT_LT(out.size(), 3000U);
  EXPECT_EQ(out.find('\x1B'), std::string::npos);
}

TEST_F(Command, NotesTruncation) {
  const Outcome outcome = embed({"--json", "-f", "-"}, "cat\n\n" + std::string(50, '!'));
  EXPECT_EQ(embeddings_in(outcome).size(), 2 * tiny_width);
  EXPECT_TRUE(contains(outcome.err, "1 text truncated to the model's limit of 40 tokens: line 3"));
}

TEST_F(Command, EmbedsInFp8) {
  const auto exact = expected({"cat"});
  const auto rounded = embeddings_in(embed({"cat", "--json", "--dtype", "fp8"}));
  ASSERT_EQ(rounded.size(), exact.size());
  EXPECT_NE(rounded, exact);
  const auto dot = [](const auto& a, const auto& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  EXPECT_GT(dot(rounded, exact) / std::sqrt(dot(rounded, rounded) * dot(exact, exact)), 0.99);
  expect_failure(run({"finetune", "--dtype", "fp8"}), 2,
                 "finetune: --dtype takes f32, f16 or bf16");
}

TEST_F(Command, OverflowIsAnError) {
  NamedTensors weights = tiny_weights();
  weights["embeddings.LayerNorm.bias"] = tensor(std::vector<float>(tiny_width, 1e6), {}, "cpu");
  save(model / "model.safetensors", weights);
  expect_failure(embed({"cat", "--out", work / "out", "--dtype", "f16"}), 1, "overflow float16");
  EXPECT_FALSE(fs::exists(work / "out"));
  const Outcome outcome = embed({"cat", "--json", "--dtype", "f16"});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_TRUE(Json::parse(outcome.out)["embeddings"].at(0).is_null());
}

TEST_F(Command, DownloadsThenWorksOffline) {
  const Strings arguments{"embed", "--device", "cpu", "--json", "--model", "owner/tiny", "cat"};
  const Strings offline = settings;
  expect_failure(run(arguments), 1, "HF_HUB_OFFLINE");

  MockHub hub(model.path());
  settings.back() = "HF_ENDPOINT=" + hub.front.url();
  const Outcome first = run(arguments);
  EXPECT_EQ(embeddings_in(first), expected({"cat"}));
  EXPECT_TRUE(contains(first.err, "downloading model.safetensors"));

  settings = offline;
  EXPECT_EQ(run(arguments).out, first.out);
}

}  // namespace
}  // namespace tenslet::testing
