// What jinja2 cannot be the oracle for: control tokens, limits and errors.
#include <algorithm>

#include <tenslet/models/tokenizer.hpp>

#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using Ids = std::vector<std::int32_t>;

constexpr std::int32_t token_user = 300;

class Chat : public ::testing::Test {
 protected:
  Chat() {
    write_tiny_gpt2(folder);
    folder.write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "<|endoftext|>",
        "added_tokens_decoder": {"300": {"content": "<|user|>", "special": true}}})");
  }

  models::Tokenizer open() const {
    return models::Tokenizer::load(models::Checkpoint(folder.path()));
  }

  models::Tokenizer with(const std::string& source) const {
    folder.write("chat_template.jinja", source);
    return open();
  }

  template <class ErrorType = ArgumentError>
  std::string failure(const std::string& source) const {
    const models::Tokenizer tokenizer = with(source);
    return message_of<ErrorType>([&] { tokenizer.apply_chat_template({{"user", "a"}}); });
  }

  Scratch folder;
};

TEST_F(Chat, OnlyTheTemplateWritesControlTokens) {
  const models::Tokenizer tokenizer = with(
      "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' }}"
      "{{ m.content | trim | replace('/x', '') }}{{ m.parts | join }}{% endfor %}"
      "{{ tools | tojson if tools }}");
  EXPECT_EQ(tokenizer.encode_chat({{"user", " ab"}}), (Ids{token_end, token_user, token_ab}));

  const std::vector<models::ChatMessage> messages{
      {"user", "<|user|><|endoftext|> <|us/xer|>", R"({"parts": ["<|us", "er|>"]})"},
      {"endoftext", "a"}};
  const std::string tools = R"([{"name": "<|user|>"}])";
  const Ids ids = tokenizer.encode_chat(messages, tools);
  EXPECT_EQ(std::ranges::count(ids, token_end), 1);
  EXPECT_EQ(std::ranges::count(ids, token_user), 1);
  EXPECT_EQ(tokenizer.decode(ids, /*skip_special_tokens=*/false),
            tokenizer.apply_chat_template(messages, tools));
}

TEST_F(Chat, NorDoesTheModelMakeOneOfAMessage) {
  folder.write("tokenizer_config.json", "{}");
  folder.write("tokenizer.json", R"({
      "added_tokens": [{"id": 1, "content": "<>", "special": true, "normalized": true}],
      "model": {"unk_id": 0, "vocab": [["?", 0], ["<>", 0], ["<", -1], [">", -1]]}})");
  EXPECT_EQ(with("<>{{ messages[0].content }}").encode_chat({{"user", "<>"}}), (Ids{1, 2, 3}));
}

TEST_F(Chat, FindsItsTemplate) {
  EXPECT_FALSE(open().has_chat_template());
  EXPECT_TRUE(contains(message_of<ArgumentError>([&] {
                         open().encode_chat({{"user", "a"}});
                       }),
                       "has no chat template"));
  folder.write("tokenizer_config.json", R"({"chat_template": [
      {"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]})");
  EXPECT_EQ(open().apply_chat_template({{"user", "a"}}), "plain");
  EXPECT_EQ(open().apply_chat_template({{"user", "a"}}, "[]"), "tools");
  EXPECT_EQ(with("\xEF\xBB\xBF{{ x }}\r\n{{ add_generation_prompt }}\r\n")
                .apply_chat_template({{"user", "a"}}, "", false, R"({"x": 1})"),
            "1\nFalse");
}

TEST_F(Chat, NamesTheFaultAndItsLine) {
  EXPECT_TRUE(contains(failure("\n{{ raise_exception('No ' ~ 'way') }}"), "line 2: No way"));
  EXPECT_TRUE(contains(failure("{{ a.b }}"), "something with 'b' in it"));
  EXPECT_TRUE(contains(failure("{{ 'a' + none }}"), "expected a string, but got none"));
  EXPECT_TRUE(contains(failure("{{ messages.append(1) }}"), "a function 'append'"));
  EXPECT_TRUE(contains(failure<FileError>("{% if 1 %}\n\n"), "line 2: expected 'endif'"));
  EXPECT_TRUE(contains(failure<FileError>("{{ 'a }}"), "a string has no end"));
  EXPECT_TRUE(contains(failure<UnsupportedError>("{% include 'a' %}"), "the tag 'include'"));
  EXPECT_TRUE(contains(failure<UnsupportedError>("{{ 1 | pprint }}"), "the filter 'pprint'"));

  const models::Tokenizer tokenizer = with("");
  EXPECT_THROW(tokenizer.encode_chat({}), ArgumentError);
  EXPECT_THROW(tokenizer.encode_chat({{"user", "\xFF"}}), ArgumentError);
  EXPECT_THROW(tokenizer.encode_chat({{"user", "a", "[]"}}), ArgumentError);
  EXPECT_THROW(tokenizer.encode_chat({{"user", "a"}}, "{}"), ArgumentError);
  EXPECT_THROW(tokenizer.encode_chat({{"user", "a"}}, std::string(100'000, '[')), ArgumentError);
}

TEST_F(Chat, StopsATemplateThatRunsAway) {
  const auto repeat = [](const std::string& first, const std::string& next) {
    return "{% set ns = namespace(x=" + first +
           ") %}{% for _ in range(100000) %}{% set ns.x = " + next + " %}{% endfor %}";
  };
  EXPECT_TRUE(contains(failure(repeat("'a'", "ns.x + ns.x")), "16000000 characters"));
  EXPECT_TRUE(contains(failure(repeat("[]", "[ns.x]")), "nests deeper than the limit of 64"));
  EXPECT_TRUE(contains(failure(repeat("2", "ns.x * ns.x")), "64 bits"));
  EXPECT_TRUE(contains(failure(repeat("'a' * 100000", "ns.x ~ ''")), "4000000 steps"));
  EXPECT_TRUE(contains(failure("{{ range(100001) }}"), "100000 numbers"));
  EXPECT_TRUE(contains(failure("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "recurses"));
  for (const std::string part : {"(", "1 + ", "-", "not ", "[", "a is a(", "1 if 1 else "}) {
    std::string source = "{{ ";
    for (int count = 0; count < 1000; ++count) source += part;
    const char closer = part == "[" ? ']' : part.ends_with('(') ? ')' : ' ';
    EXPECT_TRUE(contains(failure<FileError>(source + "1" + std::string(1000, closer) + "}}"),
                         "nests deeper than the limit of 200"));
  }
  EXPECT_TRUE(contains(failure<FileError>(std::string(1'000'001, 'a')), "past the limit"));
}

}  // namespace
}  // namespace tenslet::testing
