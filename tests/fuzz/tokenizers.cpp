#include <algorithm>
#include <memory>
#include <optional>

#include <tenslet/models/grammar.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "fuzz/target.hpp"
#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using models::Checkpoint;
using models::Tokenizer;
using testing::read_file;
using testing::Scratch;

constexpr const char* sample =
    "The  unaffable Cat's café, [MASK] <x> 中文 İ 한 e\u0323\u0301\t\r\n aab 42 "
    "🙂<|endoftext|> ";

constexpr const char* added_tokens = R"("added_tokens": [{"id": 300, "content": "<x>",
    "special": true, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false}])";

constexpr const char* added_tokens_decoder =
    R"("added_tokens_decoder": {"301": {"content": "Cat", "special": false, "lstrip": false}})";

Strings wordpiece_seeds(const Scratch&) {
  const std::string start = std::string("{") + added_tokens + R"(,
      "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                     "lowercase": true, "strip_accents": null},
      "pre_tokenizer": {"type": "BertPreTokenizer"},
      "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 9,
                "vocab": {"[UNK]": 0, "un": 1, "##aff": 2, "##able": 3, "中": 4}},
      "post_processor": )";
  const std::string config = R"({"tokenizer_class": "BertTokenizer", "do_lower_case": true,
      "strip_accents": null, "model_max_length": 512, "truncation_side": "left", )";
  return {
      joined({start + R"({"type": "BertProcessing", "cls": ["[CLS]", 5], "sep": ["[SEP]", 6]}})"}),
      joined({start + R"({"type": "TemplateProcessing", "special_tokens": {"C": {"ids": [5]}},
                  "single": [{"SpecialToken": {"id": "C", "type_id": 0}}, {"Sequence": {}}]}})",
              config + added_tokens_decoder + "}"}),
      joined({"", config + R"("extra_special_tokens": {"a": "<x>"}})",
              "[UNK]\r\n[CLS]\r\n[SEP]\r\nun\r\n##aff\r\n##able\r\ncafé", R"({"<x>": 7})",
              R"({"mask_token": {"content": "[MASK]", "lstrip": true, "rstrip": true,
                  "single_word": true}, "additional_special_tokens": ["<x>"]})",
              R"({"vocab_size": 7})"})};
}

/// Returns the text that the ids decode to.
std::string check(const Tokenizer& tokenizer, std::string_view text) {
  constexpr std::int64_t limit = 70;
  const std::vector<std::int32_t> ids = tokenizer.encode(text);
  expect(std::ranges::none_of(ids, [](std::int32_t id) { return id < 0; }), "no id is negative");
  const models::Tokens cut = tokenizer.tokenize(text, {.max_length = limit, .offsets = true});
  expect(cut.truncated ? std::ssize(cut.ids) == limit : cut.ids == ids, "only the excess is cut");
  for (const models::Offsets& offsets : cut.offsets) {
    expect(0 <= offsets.start && offsets.start <= offsets.end && offsets.end <= std::ssize(text),
           "offsets lie in the text");
  }
  tokenizer.encode(text, {.split_special_tokens = true});

  Tokenizer::Stream stream(tokenizer);
  std::string streamed;
  for (const std::int32_t id : ids) streamed += stream.push(id);
  streamed += stream.finish();
  expect(streamed == tokenizer.decode(ids), "a stream gives what decoding gives");
  return streamed;
}

void read_tokenizer(const fs::path& folder) { check(Tokenizer::load(Checkpoint(folder)), sample); }

Strings bpe_seeds(const Scratch& folder) {
  testing::write_tiny_gpt2(folder);
  const std::string vocabulary = read_file(folder / "vocab.json");
  const std::string whole = std::string("{") + added_tokens + R"(, "normalizer": null,
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true, "use_regex": true},
      "post_processor": {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}]},
      "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "dropout": null, "merges": ["a b", ["a", "a"]], "vocab": )";
  const std::string config = R"({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": false, )";
  return {joined({whole + vocabulary + "}}"}),
          joined({"", config + added_tokens_decoder + "}", vocabulary,
                  read_file(folder / "merges.txt"), R"({"<x>": 300})"})};
}

/// The stages that the other seeds lack. The table replaces "a" by "b".
Strings stage_seeds(const Scratch&) {
  const std::string start = std::string("{") + added_tokens;
  return {start + R"(, "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "NFKC"}, {"type": "Nmt"}, {"type": "Strip", "strip_left": true, "strip_right": true},
      {"type": "Precompiled", "precompiled_charsmap": "DAAAAACAAQBhDQAAAAAAgGIA"},
      {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
      "post_processor": {"type": "RobertaProcessing", "cls": ["a", 1], "sep": ["b", 2]},
      "decoder": {"type": "Metaspace", "replacement": "▁"},
      "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": true,
                "vocab": [["?", 0], ["b", -1], ["bb", -1.5], ["▁", -2], ["<0x73>", 0]]}})",
          start + R"(, "normalizer": {"type": "Prepend", "prepend": "▁"},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "Split",
          "pattern": {"Regex": "\\w+|[^\\s]"}, "behavior": "MergedWithNext", "invert": false}]},
      "decoder": {"type": "Sequence", "decoders": [{"type": "BPEDecoder", "suffix": "</w>"},
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
          {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
      "model": {"type": "BPE", "unk_token": "?", "fuse_unk": true, "byte_fallback": true,
                "ignore_merges": true, "end_of_word_suffix": "</w>", "merges": [["a", "a"]],
                "vocab": {"?": 0, "a": 1, "aa": 2, "▁": 3, "<0xC3>": 4, "<0xA9>": 5}}})"};
}

Strings chat_seeds(const Scratch& folder) {
  testing::write_tiny_gpt2(folder);
  return {R"({%- set ns = namespace(n = 0) %} {# note #}
{% macro show(x, end = '\n') -%} {{ x | tojson(indent = 2) ~ end }} {%- endmacro %}
{% for m in messages[::-1] if m.role != 'tool' %}
  {% set ns.n = ns.n + loop.index * 2 // 1 % 7 %}
  {% if m.content is string and 'a' in m.content %} {{ m.content.split(' ')[-1].strip() }}
  {% elif not loop.last %} {% continue %} {% else %} {{ show(m) }} {% endif %}
{% endfor %} {% set text | trim %} {{ tools | map(attribute = 'name') | sort | join(', ') }} {% endset %}
{{ [ text , { 1 : none } , range(3) | list , '{} {}'.format(ns.n , 1.5) | replace('1' , '') ] }})"};
}

void read_chat(const fs::path& folder) {
  const Tokenizer tokenizer = Tokenizer::load(Checkpoint(folder));
  const std::vector<models::ChatMessage> messages{{"user", sample},
                                                  {"assistant", {}, R"({"a": [1]})"}};
  try {
    tokenizer.decode(tokenizer.encode_chat(messages, R"([{"name": "b"}, {"name": "A"}])"));
  } catch (const ArgumentError& error) {
    // A template may reject a chat, or pass a limit on it.
    throw FileError(error.what());
  }
}

/// Its tokenizers are fixed, and so are read only once.
Target text_target() {
  struct Tokenizers {
    std::optional<Tokenizer> wordpiece;
    std::optional<Tokenizer> bpe;
  };
  const auto kept = std::make_shared<Tokenizers>();
  const auto prepare = [kept](const Scratch& folder) {
    testing::write_tiny_bert(folder, "bert");
    folder.write("bert/tokenizer_config.json", R"({"added_tokens_decoder": {
        "30": {"content": "<x>", "lstrip": true, "rstrip": true, "normalized": false},
        "31": {"content": "Cat", "single_word": true}}})");
    testing::write_tiny_gpt2(folder);
    kept->wordpiece = Tokenizer::load(Checkpoint(folder / "bert"));
    kept->bpe = Tokenizer::load(Checkpoint(folder.path()));
    return Strings{sample, "we'll aaaab ab  \n\n"};
  };
  const auto read = [kept](const fs::path& folder) {
    const std::string bytes = read_file(folder / "text");
    const Tokenizer& bpe = kept->bpe.value();
    // The first ids are the bytes, so this is the input with whatever is not UTF-8 replaced.
    const std::vector<unsigned char> values(bytes.begin(), bytes.end());
    const std::string text = bpe.decode(std::vector<std::int32_t>(values.begin(), values.end()));
    const std::string decoded = check(bpe, text);
    expect(decoded == text || text.find("<|endoftext|>") != text.npos, "decoding undoes encoding");
    check(kept->wordpiece.value(), text);
    if (text == bytes) return;
    try {
      bpe.encode(bytes);
    } catch (const ArgumentError&) {
      return;
    }
    expect(false, "what is not UTF-8 is refused");
  };
  return {"text", {"text"}, prepare, read};
}

/// A schema, and an answer that goes through its grammar and the parsers of tool calls.
Target schema_target() {
  const auto compiler = std::make_shared<std::optional<models::GrammarCompiler>>();
  const auto prepare = [compiler](const Scratch& folder) {
    testing::write_tiny_gpt2(folder);
    compiler->emplace(Tokenizer::load(Checkpoint(folder.path())));
    const std::string call = R"({"name": "a-1", "arguments": {"x": [0.5, 3]}})";
    return Strings{
        joined({R"({"properties": {"name": {"pattern": "^[a-c]{1,2}(-\\d+|\\u00e9)?$"},
            "arguments": {"$ref": "#/$defs/a"}}, "required": ["name"], "additionalProperties": true,
            "$defs": {"a": {"additionalProperties": {"maxItems": 3, "items": {"type": "integer",
            "maximum": 12}, "prefixItems": [{"exclusiveMinimum": -0.25, "maximum": 1e3}]}}}})",
                call}),
        joined({R"({"anyOf": [{"maxLength": 99}, {"format": "date"}, {"enum": [1, "a", [null]]},
            {"oneOf": [{"properties": {"k": {"const": "a"}}, "required": ["k"], "type": "object"},
            {"properties": {"k": {"enum": ["b"]}}, "required": ["k"], "type": "object"}]}]})",
                "<tool_call>" + call + "</tool_call>"})};
  };
  const auto read = [compiler](const fs::path& folder) {
    const std::string answer = read_file(folder / "answer");
    const models::Tool tool{"a-1"};
    for (const auto format : {models::ToolFormat::hermes, models::ToolFormat::llama3}) {
      models::ToolCallParser parser(format, {&tool, 1});
      const auto [text, calls] = parser.push(answer);
      const auto [more_text, more_calls] = parser.finish();
      expect(!calls.empty() || !more_calls.empty() || text + more_text == answer,
             "no text is lost");
    }
    try {
      compiler->value().json_schema(read_file(folder / "schema.json")).matches(answer);
    } catch (const ArgumentError& error) {
      throw FileError(error.what());
    }
  };
  return {"schema", {"schema.json", "answer"}, prepare, read};
}

}  // namespace

std::vector<Target> tokenizer_targets() {
  return {
      {"wordpiece",
       {"tokenizer.json", "tokenizer_config.json", "vocab.txt", "added_tokens.json",
        "special_tokens_map.json", "config.json"},
       wordpiece_seeds,
       read_tokenizer},
      {"bpe",
       {"tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "added_tokens.json"},
       bpe_seeds,
       read_tokenizer},
      {"stages", {"tokenizer.json"}, stage_seeds, read_tokenizer},
      {"chat", {"chat_template.jinja"}, chat_seeds, read_chat, mutate_words},
      schema_target(),
      text_target()};
}

}  // namespace tenslet::fuzz
