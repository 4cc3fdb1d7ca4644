#include <algorithm>
#include <memory>
#include <optional>

#include <tenslet/models/bpe.hpp>
#include <tenslet/models/wordpiece.hpp>

#include "fuzz/target.hpp"
#include "models/tiny_gpt2.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using models::BpeTokenizer;
using models::Checkpoint;
using models::WordPiece;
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

void check_wordpiece(const WordPiece& tokenizer, std::string_view text) {
  constexpr std::int64_t limit = 70;
  const std::vector<std::int32_t> ids = tokenizer.encode(text).ids;
  expect(std::none_of(ids.begin(), ids.end(), [](std::int32_t id) { return id < 0; }),
         "no id is negative");
  const models::Tokens cut = tokenizer.encode(text, limit);
  expect(cut.truncated ? std::ssize(cut.ids) == limit : cut.ids == ids, "only the excess is cut");
}

void read_wordpiece(const fs::path& folder) {
  check_wordpiece(WordPiece(Checkpoint(folder)), sample);
}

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

/// Returns the text that the ids decode to.
std::string check_bpe(const BpeTokenizer& tokenizer, std::string_view text) {
  const std::vector<std::int32_t> ids = tokenizer.encode(text);
  for (const std::int32_t id : ids) expect(id >= 0 && id < tokenizer.size(), "ids are in range");
  return tokenizer.decode(ids);
}

void read_bpe(const fs::path& folder) { check_bpe(BpeTokenizer(Checkpoint(folder)), sample); }

/// Its tokenizers are fixed, and so are read only once.
Target text_target() {
  struct Tokenizers {
    std::optional<WordPiece> wordpiece;
    std::optional<BpeTokenizer> bpe;
  };
  const auto kept = std::make_shared<Tokenizers>();
  const auto prepare = [kept](const Scratch& folder) {
    testing::write_tiny_bert(folder, "bert");
    folder.write("bert/tokenizer_config.json", R"({"added_tokens_decoder": {
        "30": {"content": "<x>", "lstrip": true, "rstrip": true, "normalized": false},
        "31": {"content": "Cat", "single_word": true}}})");
    testing::write_tiny_gpt2(folder);
    kept->wordpiece.emplace(Checkpoint(folder / "bert"));
    kept->bpe.emplace(Checkpoint(folder.path()));
    return Strings{sample, "we'll aaaab ab  \n\n"};
  };
  const auto read = [kept](const fs::path& folder) {
    const std::string bytes = read_file(folder / "text");
    const BpeTokenizer& bpe = kept->bpe.value();
    // The first ids are the bytes, so this is the input with whatever is not UTF-8 replaced.
    const std::vector<unsigned char> values(bytes.begin(), bytes.end());
    const std::string text = bpe.decode(std::vector<std::int32_t>(values.begin(), values.end()));
    const std::string decoded = check_bpe(bpe, text);
    expect(decoded == text || text.find("<|endoftext|>") != text.npos, "decoding undoes encoding");
    check_wordpiece(kept->wordpiece.value(), text);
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

}  // namespace

std::vector<Target> tokenizer_targets() {
  return {
      {"wordpiece",
       {"tokenizer.json", "tokenizer_config.json", "vocab.txt", "added_tokens.json",
        "special_tokens_map.json", "config.json"},
       wordpiece_seeds,
       read_wordpiece},
      {"bpe",
       {"tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "added_tokens.json"},
       bpe_seeds,
       read_bpe},
      text_target()};
}

}  // namespace tenslet::fuzz
