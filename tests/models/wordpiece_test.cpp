#include <tenslet/models/wordpiece.hpp>

#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_literals;
using models::Checkpoint;
using models::WordPiece;

class Tokenizer : public ::testing::Test {
 protected:
  Tokenizer() { write_tiny_bert(folder); }

  WordPiece open() const { return WordPiece(Checkpoint(folder.path())); }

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
    models::Tokens tokens = open().encode(text);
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
  EXPECT_EQ(open().encode(std::string(100, 'a')).ids.size(), 102U);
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
  EXPECT_EQ(spell(WordPiece(Checkpoint(folder.path()), {.force_lowercase = true}).encode("CAFÉ")),
            "[CLS] café [SEP]");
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
  EXPECT_EQ(spell(open().encode("cat")), "[MASK] cat [PAD]");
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
  EXPECT_FALSE(open().encode("the cat sat", 5).truncated);
  EXPECT_TRUE(open().encode("the cat sat", 4).truncated);
  EXPECT_EQ(spell(open().encode("the cat sat", 4)), "[CLS] the cat [SEP]");
  EXPECT_THROW(open().encode("", 1), ArgumentError);
  configure(R"("truncation_side": "left")");
  EXPECT_EQ(spell(open().encode("the cat sat", 4)), "[CLS] cat sat [SEP]");
}

TEST_F(Tokenizer, TakesLongRunsOfAnything) {
  for (const auto& [unit, count] : {std::pair{"a", 3U},
                                    {"[", 200'002U},
                                    {"\u0301\u0323", 2U},
                                    {"\U0001D16D\U0001D165", 3U},
                                    {" ", 2U}}) {
    std::string text;
    for (int repeat = 0; repeat < 200'000; ++repeat) text += unit;
    EXPECT_EQ(open().encode(text).ids.size(), count);
  }
}

TEST_F(Tokenizer, RefusesTextThatIsNotUtf8) {
  for (const char* text : {"ca\xE9", "ca\xED\xA0\x80", "ca\xC0\x80"}) {
    EXPECT_TRUE(contains(message_of<ArgumentError>([&] { open().encode(text); }), "byte 3"));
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
  for (const std::string part : {"model", "normalizer", "pre_tokenizer", "post_processor"}) {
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
