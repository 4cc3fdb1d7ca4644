#include <future>

#include <tenslet/models/tokenizer.hpp>

#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_literals;
using models::Checkpoint;
using Ids = std::vector<std::int32_t>;

class Tokenizer : public ::testing::Test {
 protected:
  Tokenizer() { write_tiny_bert(folder); }

  models::Tokenizer open(const models::TokenizerOptions& options = {}) const {
    return models::Tokenizer::load(Checkpoint(folder.path()), options);
  }

  static std::string spell(const models::Tokens& tokens) {
    std::string text;
    for (const std::int32_t id : tokens.ids) {
      const bool known = id < std::ssize(tiny_vocabulary());
      text += (text.empty() ? "" : " ") + (known ? tiny_vocabulary()[id] : std::to_string(id));
    }
    return text;
  }

  /// The tokens of a text, without the [CLS] and [SEP] around them.
  std::string pieces(const std::string& text) const {
    models::Tokens tokens = open().tokenize(text);
    EXPECT_EQ(tokens.ids.front(), 2);
    EXPECT_EQ(tokens.ids.back(), 3);
    return spell({{tokens.ids.begin() + 1, tokens.ids.end() - 1}});
  }

  void configure(const std::string& members) const {
    folder.write("tokenizer_config.json", "{" + members + "}");
  }

  /// Any `extra` members override the usual ones.
  void write_tokenizer_json(const std::string& extra = R"("version": "1.0")") const {
    std::string vocabulary;
    for (std::size_t id = 0; id < tiny_vocabulary().size(); ++id) {
      vocabulary += (id > 0 ? ",\"" : "\"") + tiny_vocabulary()[id] + "\":" + std::to_string(id);
    }
    folder.write("tokenizer.json", R"({
      "normalizer": {"type": "BertNormalizer", "lowercase": false, "strip_accents": null},
      "pre_tokenizer": {"type": "BertPreTokenizer"},
      "post_processor": {"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "C"}}, {"Sequence": {"id": "A"}},
                   {"SpecialToken": {"id": "S"}}],
        "special_tokens": {"C": {"ids": [2]}, "S": {"ids": [3]}}},
      "model": {"unk_token": "[UNK]", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 9, "vocab": {)" +
                                       vocabulary + "}}," + extra + "}");
  }

  Scratch folder;
};

TEST_F(Tokenizer, TakesTheLongestPieceFirst) {
  EXPECT_EQ(pieces("unaffable cats"), "unaff ##able cat ##s");
  EXPECT_EQ(pieces("catx dog"), "[UNK] dog");
  EXPECT_EQ(pieces(""), "");
  EXPECT_EQ(open().tokenize(std::string(100, 'a')).ids.size(), 102U);
  EXPECT_EQ(pieces(std::string(101, 'a')), "[UNK]");
}

TEST_F(Tokenizer, NormalizesAndSplits) {
  EXPECT_EQ(pieces("The CAT,sat!!"), "the cat , sat ! !");
  EXPECT_EQ(pieces("CAFÉ cafe\u0301"), "cafe cafe");
  EXPECT_EQ(pieces("a中文a"), "a 中 文 a");
  EXPECT_EQ(pieces("c\0a\u200Bt\uFFFD\tdog\u3000sat\r\n"s), "cat dog sat");
}

TEST_F(Tokenizer, FollowsItsConfiguration) {
  configure(R"("do_lower_case": false)");
  EXPECT_EQ(pieces("Cat café"), "Cat café");
  EXPECT_EQ(spell(open({.force_lowercase = true}).tokenize("CAFÉ")), "[CLS] café [SEP]");
  configure(R"("do_lower_case": false, "strip_accents": true, "tokenize_chinese_chars": false)");
  EXPECT_EQ(pieces("Cat café 中文"), "Cat cafe [UNK]");
  configure(R"("model_max_length": 1000000000000000019884624838656)");
  EXPECT_FALSE(open().stated_max_length());
}

TEST_F(Tokenizer, PrefersTokenizerJson) {
  write_tokenizer_json();
  EXPECT_EQ(pieces("Cat café unaffable unaffables"), "Cat café unaff ##able [UNK]");
  configure(R"("do_lower_case": true)");
  EXPECT_EQ(pieces("Cat café"), "cat cafe");
  write_tokenizer_json(
      R"("post_processor": {"type": "BertProcessing", "cls": ["", 4], "sep": ["", 0]})");
  EXPECT_EQ(spell(open().tokenize("cat")), "[MASK] cat [PAD]");
}

TEST_F(Tokenizer, FindsSpecialAndAddedTokens) {
  EXPECT_EQ(pieces("cat[MASK]s [mask]"), "cat [MASK] [UNK] [ [UNK] ]");
  folder.write("added_tokens.json", R"({"hot dog": 25, "<X>": 26})");
  folder.write("special_tokens_map.json", R"({"additional_special_tokens": ["<X>"]})");
  EXPECT_EQ(pieces("HOT DOG<X><x>"), "25 26 [UNK] [UNK] [UNK]");

  configure(R"("added_tokens_decoder": {"25": {"content": "at", "single_word": true},
               "26": {"content": "<a>", "special": true}, "27": {"content": "<a>>"}})");
  EXPECT_EQ(pieces("cat AT, <a> <A>>"), "cat 25 , 26 27");
}

TEST_F(Tokenizer, TruncatesAndSaysSo) {
  EXPECT_FALSE(open().tokenize("the cat sat", {.max_length = 5}).truncated);
  EXPECT_TRUE(open().tokenize("the cat sat", {.max_length = 4}).truncated);
  EXPECT_EQ(spell(open().tokenize("the cat sat", {.max_length = 4})), "[CLS] the cat [SEP]");
  EXPECT_THROW(open().tokenize("", {.max_length = 1}), ArgumentError);
  configure(R"("truncation_side": "left")");
  EXPECT_EQ(spell(open().tokenize("the cat sat", {.max_length = 4})), "[CLS] cat sat [SEP]");
}

TEST_F(Tokenizer, JoinsAPairAndKnowsWhereEachTokenLay) {
  const models::Tokens tokens = open().tokenize("CAFÉ cats", " the", {.offsets = true});
  EXPECT_EQ(spell(tokens), "[CLS] cafe cat ##s [SEP] the [SEP]");
  EXPECT_EQ(tokens.type_ids, (Ids{0, 0, 0, 0, 0, 1, 1}));
  const std::vector<models::Offsets> offsets{
      {}, {0, 5, 0, 0}, {6, 9, 1, 0}, {9, 10, 1, 0}, {}, {1, 4, 0, 1}, {}};
  EXPECT_EQ(tokens.offsets, offsets);
  EXPECT_EQ(open().decode(tokens.ids), "cafe cats the");
  EXPECT_EQ(open().decode(Ids{2, -1, 999}, /*skip_special_tokens=*/false), "[CLS]");
  EXPECT_EQ(spell(open().tokenize("the cat sat", "dog", {.max_length = 6})),
            "[CLS] the cat [SEP] dog [SEP]");
  write_tokenizer_json();
  EXPECT_TRUE(contains(message_of<ArgumentError>([&] { open().encode("a", "a"); }), "for a pair"));
}

TEST_F(Tokenizer, CanLeaveSpecialTokensOutOrAsText) {
  EXPECT_EQ(open().encode("[MASK]", {.add_special_tokens = false}), Ids{4});
  EXPECT_EQ(spell(open().tokenize("[MASK]", {.split_special_tokens = true})),
            "[CLS] [ [UNK] ] [SEP]");
  configure(R"("split_special_tokens": true)");
  EXPECT_EQ(pieces("[MASK]"), "[ [UNK] ]");
}

TEST_F(Tokenizer, ServesManyThreads) {
  write_tokenizer_json(R"("pre_tokenizer": {"type": "Whitespace"})");
  const models::Tokenizer tokenizer = open();
  const auto work = [&](const std::string& text) {
    const Ids first = tokenizer.encode(text);
    for (int repeat = 0; repeat < 200; ++repeat) ASSERT_EQ(tokenizer.encode(text), first);
  };
  const std::future other = std::async(std::launch::async, work, "the cat sat, the dog sat!");
  work("unaffable cats 中文");
}

TEST_F(Tokenizer, StopsStagesThatRunAway) {
  const auto fault = [&](const std::string& text) {
    return message_of<FileError>([&] { open().encode(text); });
  };
  const auto split_by = [&](const std::string& pattern) {
    write_tokenizer_json(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": ")" + pattern +
                         R"("}})");
  };
  split_by("(a|aa)+$");
  EXPECT_TRUE(contains(fault(std::string(100, 'a') + "!"), "match limit"));
  // PCRE2 would take these, and mean something else by them.
  for (const char* pattern : {R"(\\h)", "[a-z&&b]", "a{1,2}+", "(?m:.)"}) {
    split_by(pattern);
    EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { open(); }), "it uses"));
  }

  const std::string stage =
      R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aaaaaaaa"})";
  std::string stages = stage;
  for (int count = 1; count < 32; ++count) stages += "," + stage;
  write_tokenizer_json(R"("normalizer": {"type": "Sequence", "normalizers": [)" + stages + "]}");
  EXPECT_TRUE(contains(fault("a"), "more than 16 times as long"));
}

TEST(ByteLevelTokenizer, NamesAnEmptyMergesFile) {
  const Scratch folder;
  write_tiny_gpt2(folder);
  for (const char* text : {"", "#version: 0.2\n"}) {
    folder.write("merges.txt", text);
    const auto load = [&] { models::Tokenizer::load(Checkpoint(folder.path())); };
    EXPECT_TRUE(contains(message_of<FileError>(load), "merges.txt: is empty"));
  }
}

TEST(ByteLevelTokenizer, FollowsItsConfiguration) {
  const Scratch folder;
  write_tiny_gpt2(folder);
  folder.write("tokenizer_config.json", R"({"add_bos_token": true, "add_prefix_space": true,
      "added_tokens_decoder": {"300": {"content": "Éa"}}})");
  const auto tokenizer = models::Tokenizer::load(Checkpoint(folder.path()));
  EXPECT_EQ(tokenizer.encode("abÉa"), (Ids{token_end, token_space_ab, 300}));
  EXPECT_EQ(tokenizer.decode(Ids{token_ab, 300}), "abÉa");
  EXPECT_EQ(tokenizer.token_to_id("Ġab"), token_space_ab);
  EXPECT_EQ(tokenizer.id_to_token(300), "Éa");
  EXPECT_EQ(tokenizer.size(), 301);
}

TEST_F(Tokenizer, TakesLongRunsOfAnything) {
  for (const auto& [unit, count] : {std::pair{"a", 3U},
                                    {"[", 200'002U},
                                    {"\u0301\u0323", 2U},
                                    {"\U0001D16D\U0001D165", 3U},
                                    {" ", 2U}}) {
    std::string text;
    for (int repeat = 0; repeat < 200'000; ++repeat) text += unit;
    EXPECT_EQ(open().tokenize(text).ids.size(), count);
  }
}

TEST_F(Tokenizer, RefusesTextThatIsNotUtf8) {
  for (const char* text : {"ca\xE9", "ca\xED\xA0\x80", "ca\xC0\x80"}) {
    EXPECT_TRUE(contains(message_of<ArgumentError>([&] { open().tokenize(text); }), "byte 3"));
  }
}

TEST_F(Tokenizer, ReadsFilesSavedOnWindows) {
  std::string lines = "\xEF\xBB\xBF";
  for (const std::string& piece : tiny_vocabulary()) lines += piece + "\r\n";
  folder.write("vocab.txt", lines);
  folder.write("tokenizer_config.json", "\xEF\xBB\xBF{\r\n\"do_lower_case\": false\r\n}");
  EXPECT_EQ(pieces("[PAD] Cat aa"), "[PAD] Cat a ##a");
}

TEST_F(Tokenizer, RefusesUnknownComponentsByName) {
  const auto refusal = [&] { return message_of<UnsupportedError>([&] { open(); }); };
  for (const std::string part :
       {"model", "normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    write_tokenizer_json('"' + part + R"(": {"type": "Novel"})");
    EXPECT_TRUE(contains(refusal(), part + R"(.type is "Novel")"));
  }
  configure(R"("tokenizer_class": "BertJapaneseTokenizer")");
  EXPECT_TRUE(contains(refusal(), "BertJapaneseTokenizer"));
  configure(R"("never_split": ["a"])");
  EXPECT_TRUE(contains(refusal(), "never_split"));
}

TEST_F(Tokenizer, NamesTheFaultInAFile) {
  const auto fault = [&] { return message_of<FileError>([&] { open(); }); };
  folder.write("vocab.txt", "[UNK]\n\xE9\n");
  EXPECT_TRUE(contains(fault(), "vocab.txt: line 2"));
  folder.write("vocab.txt", "[UNK]\n");
  EXPECT_TRUE(contains(fault(), "lacks the token [CLS]"));
  fs::remove(folder / "vocab.txt");
  EXPECT_TRUE(contains(fault(), "no tokenizer.json, vocab.txt or vocab.json"));
  folder.write("tokenizer.json", "{");
  EXPECT_TRUE(contains(fault(), "tokenizer.json: is not valid JSON"));
  folder.write("tokenizer.json", std::string(100'000, '[') + std::string(100'000, ']'));
  EXPECT_TRUE(contains(fault(), "nests deeper than the limit"));
  write_tokenizer_json(R"("added_tokens": [{"id": -1, "content": "x"}])");
  EXPECT_TRUE(contains(fault(), "added_tokens[0].id should be an integer"));
}

}  // namespace
}  // namespace tenslet::testing
