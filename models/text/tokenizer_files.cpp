// Builds a pipeline from tokenizer.json, the older vocabulary files of BERT and GPT-2, or GGUF.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <unordered_set>
#include <utility>
#include <vector>

#include "fail.hpp"
#include "gguf/tokenizer.hpp"
#include "loading/json.hpp"
#include "loading/text_file.hpp"
#include "text/pipeline.hpp"
#include "text/stages.hpp"
#include "text/tokenizer_config.hpp"

namespace tenslet::models {
namespace {

namespace fs = std::filesystem;

/// So many tokens that no merge makes are never taken for a sign of damage.
constexpr std::int64_t max_unmade_tokens = 100;

class Reader {
 public:
  Reader(const Checkpoint& checkpoint, Pipeline& pipeline)
      : checkpoint_(checkpoint), pipeline_(pipeline), vocabulary_(pipeline.vocabulary) {}

  void read(const TokenizerOptions& options) {
    if (const GgufModel* model = checkpoint_.gguf()) {
      read_tokenizer_json(
          Json::of(gguf::StoredTokenizer(*model).stages_json(), checkpoint_.name()));
    } else if (const auto whole = checkpoint_.find("tokenizer.json")) {
      read_tokenizer_json(Json(*whole, max_list_values));
    } else if (const auto lines = checkpoint_.find("vocab.txt")) {
      read_vocab_txt(*lines);
    } else if (const auto tokens = checkpoint_.find("vocab.json")) {
      read_vocab_json(Json(*tokens, max_list_values));
    } else {
      fail<FileError>("{}: has no tokenizer.json, vocab.txt or vocab.json", checkpoint_.name());
    }
    if (options.force_lowercase) pipeline_.normalizer.add_lowercase();
    added_.finish();
    pipeline_.chat_templates = ChatTemplates(checkpoint_, config_);

    settings_["truncation_side"].allow_only({"right", "left"});
    if (const Json side = settings_["truncation_side"]; !side.is_null()) {
      pipeline_.post_processor.truncate_left = side.string() == "left";
    }
    pipeline_.split_special_tokens = settings_["split_special_tokens"].boolean_or(false);
    // "No limit" is written as 1e30.
    const Json limit = settings_["model_max_length"];
    if (!limit.is_null() && limit.number() <= INT32_MAX) {
      pipeline_.stated_max_length = limit.integer(1);
    }
  }

 private:
  void read_tokenizer_json(const Json& root) {
    const Json model = root["model"];
    model["type"].allow_only({"BPE", "Unigram", "WordPiece"});
    // Older files leave the type out.
    const std::string type = model["type"].string_or(!model["merges"].is_null()  ? "BPE"
                                                     : model["vocab"].is_array() ? "Unigram"
                                                                                 : "WordPiece");
    if (type == "WordPiece" && root["normalizer"].is_null()) {
      pipeline_.normalizer.add_bert({.clean = false, .space_ideographs = false, .lowercase = false},
                                    bert_settings());
    }
    pipeline_.normalizer.add(root["normalizer"], bert_settings());
    pipeline_.pre_tokenizer.add(root["pre_tokenizer"], settings_);
    pipeline_.post_processor.read(root["post_processor"]);
    pipeline_.post_processor.truncate_left =
        root["truncation"]["direction"].string_or("") == "Left";
    pipeline_.decoder.add(root["decoder"]);

    if (type == "BPE") read_bpe(model);
    if (type == "Unigram") read_unigram(model);
    if (type == "WordPiece") read_wordpiece(model);
    added_.add_list(root["added_tokens"]);
    added_.add_configured();
    added_.add_special(type == "WordPiece" ? bert_tokens() : DefaultTokens());
  }

  void read_bpe(const Json& model) {
    model["dropout"].allow_only_unset();
    Merges merges;
    if (const GgufModel* file = checkpoint_.gguf()) {
      merges = gguf::StoredTokenizer(*file).fill(vocabulary_);
    } else {
      read_bpe_vocabulary(model["vocab"]);
    }
    BpeOptions options{.fuse_unknown = model["fuse_unk"].boolean_or(false),
                       .byte_fallback = model["byte_fallback"].boolean_or(false),
                       .ignore_merges = model["ignore_merges"].boolean_or(false),
                       .prefix = read_affix(model["continuing_subword_prefix"]),
                       .suffix = read_affix(model["end_of_word_suffix"])};
    // Byte-level tokenizers often name one that they lack, and never need.
    if (const Json unknown = model["unk_token"]; !unknown.is_null()) {
      options.unknown = vocabulary_.find(unknown.string());
    }
    for (const Json& merge : model["merges"].elements()) {
      if (merge.is_string()) {
        add_merge(merge.string(), options.prefix, merges);
        continue;
      }
      const std::vector<Json> halves = merge.elements();
      if (halves.size() != 2) merge.reject("a pair of tokens");
      add_merge(halves[0].string(), halves[1].string(), options.prefix, merges);
    }
    pipeline_.model = bpe_model(vocabulary_, std::move(merges), std::move(options));
  }

  void read_bpe_vocabulary(const Json& tokens) {
    if (!tokens.is_set()) tokens.reject("an object with tokens in it");
    tokens.for_each_member([&](const std::string& token, const Json& value) {
      const std::int32_t id = read_token_id(value);
      if (vocabulary_.token(id) != nullptr) value.reject("an id that no other token has");
      vocabulary_.add(token, id);
    });
  }

  /// Takes "left right", and returns the id of what they make.
  std::int32_t add_merge(std::string_view line, std::string_view prefix, Merges& merges) const {
    const std::size_t space = std::min(line.find(' '), line.size());
    return add_merge(line.substr(0, space), line.substr(std::min(space + 1, line.size())), prefix,
                     merges);
  }

  std::int32_t add_merge(std::string_view left, std::string_view right, std::string_view prefix,
                         Merges& merges) const {
    const auto id_of = [&](std::string_view token) {
      if (const auto id = vocabulary_.find(token)) return *id;
      fail<FileError>("{}: the merge '{:.80} {:.80}' is not of two tokens into a third",
                      checkpoint_.name(), left, right);
    };
    const std::string_view rest = right.substr(std::min(prefix.size(), right.size()));
    const std::int32_t result = id_of(std::string(left).append(rest));
    merges.add(id_of(left), id_of(right), result);
    return result;
  }

  void read_unigram(const Json& model) {
    std::vector<double> scores;
    for (const Json& entry : model["vocab"].elements()) {
      const std::vector<Json> parts = entry.elements();
      if (parts.size() != 2) entry.reject("a token and its score");
      add_searched_token(parts[0].string(), static_cast<std::int32_t>(scores.size()));
      scores.push_back(parts[1].number());
    }
    const auto unknown =
        static_cast<std::int32_t>(model["unk_id"].integer(0, vocabulary_.size() - 1));
    pipeline_.model = unigram_model(vocabulary_, std::move(scores),
                                    {unknown, model["byte_fallback"].boolean_or(false)});
  }

  void read_wordpiece(const Json& model) {
    model["merges"].allow_only_unset();
    model["vocab"].for_each_member([&](const std::string& token, const Json& id) {
      add_searched_token(token, read_token_id(id));
    });
    set_wordpiece({required_id(model["unk_token"].string()),
                   model["continuing_subword_prefix"].string(),
                   static_cast<std::size_t>(model["max_input_chars_per_word"].integer(0))});
  }

  void set_wordpiece(const WordPieceOptions& options) {
    // With BERT's positions, padding on the left would change every result.
    settings_["padding_side"].allow_only({"right"});
    pipeline_.model = wordpiece_model(vocabulary_, options);
  }

  void add_searched_token(std::string_view token, std::int32_t id) {
    limits_.count(token);
    vocabulary_.add(token, id);
  }

  /// Where tokenizer_config.json and tokenizer.json disagree, BERT's classes follow the former.
  Json bert_settings() const { return config_.is_generic() ? Json() : settings_; }

  DefaultTokens bert_tokens() const {
    if (config_.is_generic() || config_.family() == "MPNet") return {};
    return {{"unk_token", "[UNK]"},
            {"sep_token", "[SEP]"},
            {"pad_token", "[PAD]"},
            {"cls_token", "[CLS]"},
            {"mask_token", "[MASK]"}};
  }

  std::int32_t required_id(const std::string& token) const {
    for (const Vocabulary* tokens : {&pipeline_.vocabulary, &pipeline_.added_vocabulary}) {
      if (const auto id = tokens->find(token)) return *id;
    }
    fail<FileError>("{}: the vocabulary lacks the token {:.200}", checkpoint_.name(), token);
  }

  std::int32_t role_id(const std::string& role, const std::string& usual) const {
    return required_id(config_.special_token(role).value_or(usual));
  }

  /// The older files leave the stages to the tokenizer's class, or without one, to the model's
  /// type. Returns that in lower case, and refuses any but these.
  std::string require_kind(std::initializer_list<std::string_view> kinds) const {
    if (config_.is_generic()) return "";
    std::string kind = config_.family().empty() ? checkpoint_.model_type() : config_.family();
    for (char& letter : kind) {
      if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    }
    if (kind.empty() || std::ranges::count(kinds, kind) > 0) return kind;
    fail<UnsupportedError>(
        "{}: a tokenizer for {:.80} is read only from tokenizer.json: load it in transformers and "
        "save it again, which writes that file",
        checkpoint_.name(), kind);
  }

  void read_vocab_txt(const fs::path& path) {
    require_kind({"bert", "distilbert", "electra"});
    std::optional<std::int32_t> first_blank;
    for_each_line(path, [&](std::string_view token, std::int32_t number) {
      if (!token.empty()) return add_searched_token(token, number - 1);
      first_blank = first_blank.value_or(number);
    });
    pipeline_.normalizer.add_bert({}, bert_settings());
    pipeline_.pre_tokenizer.add_bert();
    set_wordpiece({.unknown = role_id("unk_token", "[UNK]")});
    const std::int32_t cls = role_id("cls_token", "[CLS]");
    pipeline_.post_processor.set_bert(cls, role_id("sep_token", "[SEP]"));
    pipeline_.decoder.add_wordpiece("##", /*cleanup=*/true);

    added_.add_old_file();
    added_.add_configured();
    if (first_blank && *first_blank < vocabulary_.size()) check_blank_line(path, *first_blank);
    added_.add_special(bert_tokens());
  }

  /// A token's id is the place of its line, and transformers counts a blank line too. Some models
  /// were trained so. But if it slipped in later, it gives all that follow the wrong ids, and only
  /// a vocab_size that is exactly the count with it tells the two apart.
  void check_blank_line(const fs::path& path, std::int32_t number) const {
    const Json size = Json::if_present(checkpoint_, "config.json")["vocab_size"];
    std::int64_t count = vocabulary_.size();
    for (const auto& [token, id] : pipeline_.added_vocabulary) count += !vocabulary_.find(token);
    if (size.is_null() || count == size.integer(0)) return;
    fail<FileError>(
        "{}: line {} is blank, which moves the id of each later token, and makes {} tokens where "
        "vocab_size is {}. Remove the blank lines, or if the model was trained with them, write an "
        "unused token such as [blank] on each",
        path.string(), number, count, size.integer(0));
  }

  void read_vocab_json(const Json& tokens) {
    const std::string kind = require_kind({"gpt2", "whisper", "roberta"});
    read_bpe_vocabulary(tokens);
    for (int byte = 0; byte < 256; ++byte) {
      std::string token;
      utf8::append(token, byte_to_character(static_cast<char>(byte)));
      if (!vocabulary_.find(token)) tokens.reject("a vocabulary with all 256 bytes");
    }
    const bool spaced = settings_["add_prefix_space"].boolean_or(false);
    pipeline_.pre_tokenizer.add_byte_level(spaced, /*use_regex=*/true);
    pipeline_.decoder.add_byte_level();
    added_.add_old_file();
    added_.add_configured();

    PostProcessor& processor = pipeline_.post_processor;
    if (kind == "roberta") {
      added_.add_special({{"bos_token", "<s>"},
                          {"eos_token", "</s>"},
                          {"unk_token", "<unk>"},
                          {"pad_token", "<pad>"},
                          {"mask_token", "<mask>"}});
      processor.set_roberta(role_id("cls_token", "<s>"), role_id("sep_token", "</s>"));
      processor.trim_offsets = settings_["trim_offsets"].boolean_or(true);
      processor.keep_first_space = spaced;
    } else {
      const std::string end = "<|endoftext|>";
      added_.add_special(vocabulary_.find(end) ? DefaultTokens{{"eos_token", end}}
                                               : DefaultTokens());
      std::vector<std::int32_t> before;
      std::vector<std::int32_t> after;
      if (settings_["add_bos_token"].boolean_or(false)) before = {role_id("bos_token", end)};
      if (settings_["add_eos_token"].boolean_or(false)) after = {role_id("eos_token", end)};
      processor.set_around_each(before, after);
    }
    pipeline_.model =
        bpe_model(vocabulary_, read_merges_txt(checkpoint_.require("merges.txt")), {});
  }

  /// Nothing in the file marks its end, so one that is empty or cut short shows only in the tokens
  /// that no merge makes. Whole files leave a few, such as RoBERTa's "madeupword0000".
  Merges read_merges_txt(const fs::path& path) const {
    Merges merges;
    std::unordered_set<std::int32_t> made;
    for_each_line(path, [&](std::string_view line, std::int32_t) {
      if (!line.empty() && !line.starts_with("#version")) made.insert(add_merge(line, "", merges));
    });
    std::int64_t unmade = 0;
    for (const auto& [token, id] : vocabulary_) {
      unmade += utf8::count_characters(token) > 1 && !made.contains(id) &&
                !pipeline_.added_vocabulary.find(token);
    }
    if (unmade > merges.size() / 10 && (merges.size() == 0 || unmade > max_unmade_tokens)) {
      fail<FileError>("{}: is {}: {} tokens of vocab.json are made by no merge. Copy it again",
                      path.string(), merges.size() == 0 ? "empty" : "cut short", unmade);
    }
    return merges;
  }

  const Checkpoint& checkpoint_;
  Pipeline& pipeline_;
  Vocabulary& vocabulary_;
  const TokenizerConfig config_{checkpoint_};
  const Json& settings_ = config_.json();
  SearchLimits limits_{checkpoint_.name()};
  AddedTokenReader added_{checkpoint_, config_, pipeline_, limits_};
};

}  // namespace

void read_tokenizer_files(const Checkpoint& checkpoint, const TokenizerOptions& options,
                          Pipeline& pipeline) {
  Reader(checkpoint, pipeline).read(options);
}

}  // namespace tenslet::models
