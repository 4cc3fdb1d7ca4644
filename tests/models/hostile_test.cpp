// Models' files that are made to do harm, or were saved by the wrong editor.
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using models::Checkpoint;

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int at = 0; at < count; ++at) result += text;
  return result;
}

std::string replaced(const std::string& text, char old, const std::string& replacement) {
  std::string result;
  for (const char byte : text) result += byte == old ? replacement : std::string(1, byte);
  return result;
}

/// The message of a FileError, which must come before the device has given much memory.
template <class Action>
std::string refusal_of(const Action& action) {
  const std::int64_t before = stats("cpu").bytes_in_use;
  reset_peak_bytes("cpu");
  std::string message = message_of<FileError>(action);
  EXPECT_LT(stats("cpu").peak_bytes - before, 1'000'000) << message;
  return message;
}

class HostileBert : public ::testing::Test {
 protected:
  HostileBert() { write_tiny_bert(folder); }

  std::vector<float> embed() const {
    const models::SentenceEmbedder embedder(Checkpoint(folder.path()), {.device = "cpu"});
    return embedder.embed({"the café cats [MASK] a"}).vectors.to_vector<float>();
  }

  std::string refusal() const {
    return refusal_of([&] { embed(); });
  }

  Scratch folder;
};

class HostileGpt2 : public ::testing::Test {
 protected:
  HostileGpt2() { write_tiny_gpt2(folder); }

  std::vector<std::int32_t> encode() const {
    models::Gpt2::load(Checkpoint(folder.path()), float32, "cpu");
    return models::Tokenizer::load(Checkpoint(folder.path())).encode("aab ab aa");
  }

  std::string refusal() const {
    return refusal_of([&] { encode(); });
  }

  Scratch folder;
};

TEST_F(HostileBert, SizesAreRefusedBeforeMemoryIsTaken) {
  folder.write("config.json", tiny_config(R"("num_hidden_layers": 1000000000)"));
  EXPECT_TRUE(contains(refusal(), "num_hidden_layers should be an integer from 1 to 1024"));
  for (const std::string key : {"vocab_size", "hidden_size", "intermediate_size",
                                "max_position_embeddings", "type_vocab_size"}) {
    folder.write("config.json", tiny_config('"' + key + R"(": 2000000000)"));
    EXPECT_TRUE(contains(refusal(), "do not fit config.json"));
  }
}

TEST_F(HostileGpt2, SizesAreRefusedBeforeMemoryIsTaken) {
  folder.write("config.json", R"({"n_layer": 1000000000})");
  EXPECT_TRUE(contains(refusal(), "n_layer should be an integer from 1 to 1024"));
  folder.write("config.json", R"({"n_embd": 1200000000, "vocab_size": 2000000000})");
  EXPECT_TRUE(contains(refusal(), "do not fit config.json"));
}

TEST_F(HostileBert, AHeadTakesNoMoreThanItsFilesHold) {
  write_modules(folder, {"Pooling", "Dense"});
  folder.write("1_Pooling/config.json", "{}");
  folder.write("2_Dense/config.json", R"({"in_features": 16, "out_features": 10000000})");
  save(folder / "2_Dense/model.safetensors", {});
  EXPECT_TRUE(contains(refusal(), "linear.weight is missing"));

  folder.write("1_Pooling/config.json",
               R"({"pooling_mode": [)" + repeated(R"("max",)", 1000) + R"("max"]})");
  EXPECT_TRUE(contains(refusal(), "at most six modes"));
  write_modules(folder, std::vector<std::string>(1000, "Normalize"));
  EXPECT_TRUE(contains(refusal(), "at most 32 modules"));
}

TEST_F(HostileBert, JsonIsHeldToItsLimits) {
  const std::vector<float> plain = embed();
  const auto nested = [](int depth) { return repeated("[", depth) + repeated("]", depth); };
  folder.write("config.json", tiny_config(R"("a": "\"\\", "b": ")" + repeated("[", 99) +
                                          R"(", "c": )" + nested(63)));
  EXPECT_EQ(embed(), plain);
  folder.write("config.json", tiny_config(R"("a": "\\", "c": )" + nested(64)));
  EXPECT_TRUE(contains(refusal(), "nests deeper than the limit of 64"));
  folder.write("tokenizer.json", "[" + repeated(repeated("0,", 2000), 2000) + "0]");
  folder.write("config.json", "[" + repeated(repeated("0,", 1000), 1000) + "0]");
  EXPECT_TRUE(contains(refusal(), "config.json: holds more than the limit of 1000000 values"));
  folder.write("config.json", tiny_config());
  EXPECT_TRUE(contains(refusal(), "tokenizer.json: holds more than the limit of 4000000 values"));
}

TEST_F(HostileBert, JsonMayHaveAnyNumberOfBlankLines) {
  const std::vector<float> plain = embed();
  folder.write("config.json", repeated("\r\n\t", 100'000) + tiny_config());
  EXPECT_EQ(embed(), plain);
  folder.write("config.json", "{\n\n\n?");
  EXPECT_TRUE(contains(refusal(), "at line 4"));
}

TEST_F(HostileBert, AShardsNameIsHeldToTheSystemsLimit) {
  fs::remove(folder / "model.safetensors");
  folder.write("model.safetensors.index.json",
               R"({"weight_map": {"a": ")" + repeated("a/", 10'000) + R"(a"}})");
  EXPECT_TRUE(contains(refusal(), "too long for a file"));
}

TEST_F(HostileBert, ATemplateCannotMultiplyItsSize) {
  const auto write = [&](const std::string& name, int uses, const std::string& ids) {
    folder.write("tokenizer.json",
                 R"({"pre_tokenizer": {"type": "BertPreTokenizer"}, "post_processor": {
                     "type": "TemplateProcessing", "single": [)" +
                     repeated(R"({"SpecialToken": {"id": ")" + name + R"("}},)", uses) +
                     R"({"Sequence": {}}], "special_tokens": {")" + name + R"(": {"ids": [)" + ids +
                     "]}}}}");
  };
  write("C", 10'000, repeated("2,", 100'000) + "2");
  EXPECT_TRUE(contains(refusal(), "at most 64 tokens"));
  // Each id knows the way to it, for its messages.
  write(std::string(100'000, 'C'), 1, "-1");
  EXPECT_LT(refusal().size(), 500U);
}

TEST_F(HostileBert, AVocabularyIsHeldToItsLimits) {
  folder.write("vocab.txt", repeated(std::string(500, 'a') + "\n", 16'001));
  EXPECT_TRUE(contains(refusal(), "8000000 characters in all"));
  folder.write("vocab.txt", std::string(513, 'a'));
  EXPECT_TRUE(contains(refusal(), "limit of 512 characters"));
}

TEST_F(HostileBert, BlankLinesNeverShiftIds) {
  const std::vector<float> plain = embed();
  const std::string lines = read_file(folder / "vocab.txt");
  for (const std::string& same : {lines + "\n \n", replaced(lines, '\n', " \t\r\n"),
                                  replaced(lines, '\n', "\r"), lines.substr(0, lines.size() - 1)}) {
    folder.write("vocab.txt", same);
    EXPECT_EQ(embed(), plain);
  }
  folder.write("vocab.txt", "\n" + lines);
  EXPECT_TRUE(contains(refusal(), "vocab.txt: line 1 is blank"));

  // Here it is one of the model's tokens.
  folder.write("vocab.txt", lines.substr(std::string("[PAD]").size()));
  EXPECT_EQ(embed(), plain);
}

TEST_F(HostileBert, RoomInTheModelHidesNoBlankLine) {
  const std::string lines = read_file(folder / "vocab.txt");
  const auto open = [&] { return models::Tokenizer::load(Checkpoint(folder.path())); };
  const std::vector<std::int32_t> plain = open().encode("the cat");
  folder.write("config.json", R"({"vocab_size": 32})");
  folder.write("vocab.txt", lines + "\n\n");
  EXPECT_EQ(open().encode("the cat"), plain);
  folder.write("vocab.txt", std::string(lines).insert(lines.find('\n'), "\n"));
  EXPECT_TRUE(contains(refusal_of(open), "vocab.txt: line 2 is blank"));

  // The room that an added token takes is none for a blank line.
  folder.write("config.json", R"({"vocab_size": 26})");
  folder.write("added_tokens.json", R"({"<new>": 25})");
  EXPECT_TRUE(contains(refusal_of(open), "makes 27 tokens where vocab_size is 26"));

  // This model was trained with it.
  folder.write("config.json", R"({"vocab_size": 27})");
  folder.write("added_tokens.json", R"({"<new>": 26})");
  std::vector<std::int32_t> moved = plain;
  for (std::int32_t& id : moved) ++id;
  EXPECT_EQ(open().encode("the cat"), moved);
}

TEST_F(HostileGpt2, AnotherEncodingIsNamed) {
  for (const char* file : {"config.json", "vocab.json", "merges.txt"}) {
    const std::string text = read_file(folder / file);
    std::string wide;
    for (const char byte : text) wide += {byte, '\0'};
    for (const std::string& other : {wide, '\0' + wide, "\xFF\xFE" + wide, text + "\n\xE9"}) {
      folder.write(file, other);
      EXPECT_TRUE(contains(refusal(), file));
      EXPECT_TRUE(contains(refusal(), "as UTF-8"));
    }
    folder.write(file, text);
  }
}

TEST_F(HostileGpt2, MergesEndAsAnyEditorEndsThem) {
  const std::vector<std::int32_t> plain = encode();
  const std::string lines = read_file(folder / "merges.txt");
  for (const char* end : {"\r", " \n", "\n \n"}) {
    folder.write("merges.txt", replaced(lines, '\n', end));
    EXPECT_EQ(encode(), plain);
  }
}

TEST_F(HostileGpt2, IdsAreWholeNumbersOfOneToken) {
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"7x": {"content": "x"}}})");
  EXPECT_TRUE(contains(refusal(), "listed under a token's id"));
  folder.write("vocab.json", R"({"ba": 256, )" + read_file(folder / "vocab.json").substr(1));
  EXPECT_TRUE(contains(refusal(), "an id that no other token has"));
}

}  // namespace
}  // namespace tenslet::testing
