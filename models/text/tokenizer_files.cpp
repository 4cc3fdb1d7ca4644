#include "text/tokenizer_files.hpp"

#include <algorithm>
#include <set>

#include "fail.hpp"
#include "loading/json.hpp"
#include "loading/text_file.hpp"
#include "text/tokens.hpp"

namespace tenslet::models {
namespace {

/// The most that a template may put around a text.
constexpr std::size_t max_special_tokens = 64;

/// A token is written as a string, or as an object with its flags.
const std::string& content_of(const Json& token) {
  return token.is_string() ? token.string() : token["content"].string();
}

class Reader {
 public:
  explicit Reader(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint), config_(Json::if_present(checkpoint, "tokenizer_config.json")) {
    // Only checkpoints from before added_tokens_decoder keep their special tokens apart.
    if (config_["added_tokens_decoder"].is_null()) {
      special_map_ = Json::if_present(checkpoint, "special_tokens_map.json");
    }
  }

  TokenizerFiles read() && {
    check_config();
    if (const auto whole = checkpoint_.find("tokenizer.json")) {
      read_tokenizer_json(Json(*whole, max_list_values));
    } else if (const auto vocabulary = checkpoint_.find("vocab.txt")) {
      read_vocabulary_txt(*vocabulary);
    } else {
      fail<FileError>("{}: has neither tokenizer.json nor vocab.txt", checkpoint_.name());
    }
    for_each_added_token(config_,
                         [&](const Json& token, std::int32_t id) { add_token(token, id, false); });
    if (blank_line_) check_blank_line(*blank_line_);
    add_special_tokens();
    read_settings();
    return std::move(files_);
  }

 private:
  void check_config() const {
    config_["tokenizer_class"].allow_only({"BertTokenizer", "BertTokenizerFast",
                                           "DistilBertTokenizer", "DistilBertTokenizerFast",
                                           "ElectraTokenizer", "ElectraTokenizerFast",
                                           "PreTrainedTokenizerFast", "TokenizersBackend"});
    config_["auto_map"].allow_only_unset();
    config_["never_split"].allow_only_unset();
    config_["split_special_tokens"].allow_only_unset();
    config_["padding_side"].allow_only({"right"});
    config_["truncation_side"].allow_only({"right", "left"});
    if (!config_["do_basic_tokenize"].boolean_or(true)) config_["do_basic_tokenize"].refuse();
  }

  /// Such a class runs tokenizer.json as it is. The others are BERT's, with BERT's settings.
  bool is_generic_class() const {
    const std::string name = config_["tokenizer_class"].string_or("");
    return name == "PreTrainedTokenizerFast" || name == "TokenizersBackend";
  }

  void add_piece(std::string_view piece, std::int32_t id) {
    files_.vocabulary[decode_(piece)] = id;
    next_id_ = std::max(next_id_, id + 1);
  }

  void add_token(const Json& token, std::int32_t id, bool special) {
    AddedToken added{.id = id, .normalized = !special};
    if (!token.is_string()) {
      added.normalized = token["normalized"].boolean_or(!token["special"].boolean_or(special));
      added.single_word = token["single_word"].boolean_or(false);
      added.strip_left = token["lstrip"].boolean_or(false);
      added.strip_right = token["rstrip"].boolean_or(false);
    }
    add_token(content_of(token), added);
  }

  void add_token(const std::string& content, const AddedToken& token) {
    files_.added[decode_(content)] = token;
    next_id_ = std::max(next_id_, token.id + 1);
  }

  std::int32_t required_id(const std::string& token) {
    const auto found = files_.vocabulary.find(decode_(token));
    if (found == files_.vocabulary.end()) {
      fail<FileError>("{}: the vocabulary lacks the token {}", checkpoint_.name(), token);
    }
    return found->second;
  }

  Json special_setting(const std::string& key) const {
    return special_map_[key].is_null() ? config_[key] : special_map_[key];
  }

  std::string special_content(const std::string& key, const std::string& fallback) const {
    const Json token = special_setting(key);
    return token.is_null() ? fallback : content_of(token);
  }

  void read_tokenizer_json(const Json& root) {
    const Json model = root["model"];
    model["type"].allow_only({"WordPiece"});
    model["merges"].allow_only_unset();
    read_normalizer(root["normalizer"]);
    const Json splitter = root["pre_tokenizer"]["type"];
    splitter.allow_only({"BertPreTokenizer"});
    if (splitter.is_null()) splitter.refuse(" (supported: BertPreTokenizer)");
    read_post_processor(root["post_processor"]);

    model["vocab"].for_each_member(
        [&](const std::string& piece, const Json& id) { add_piece(piece, read_token_id(id)); });
    files_.unknown = required_id(model["unk_token"].string());
    files_.continuation = decode_(model["continuing_subword_prefix"].string());
    files_.max_word_length = model["max_input_chars_per_word"].integer(0);
    for (const Json& token : root["added_tokens"].elements()) {
      add_token(token, read_token_id(token["id"]), false);
    }
  }

  void read_normalizer(const Json& normalizer) {
    const bool present = !normalizer.is_null();
    if (present && normalizer["type"].is_null()) normalizer["type"].reject("a string");
    normalizer["type"].allow_only({"BertNormalizer"});
    files_.normalizer.clean = normalizer["clean_text"].boolean_or(present);
    files_.normalizer.space_ideographs = normalizer["handle_chinese_chars"].boolean_or(present);
    files_.normalizer.lowercase = normalizer["lowercase"].boolean_or(present);
    strip_accents_ = normalizer["strip_accents"];
  }

  void read_post_processor(const Json& processor) {
    if (processor.is_null()) return;
    processor["type"].allow_only({"TemplateProcessing", "BertProcessing"});
    if (processor["type"].string() == "BertProcessing") {
      const auto id_in = [](const Json& pair) {
        const std::vector<Json> parts = pair.elements();
        if (parts.size() != 2) pair.reject("a token and its id");
        return read_token_id(parts[1]);
      };
      files_.before = {id_in(processor["cls"])};
      files_.after = {id_in(processor["sep"])};
      return;
    }

    int texts = 0;
    for (const Json& part : processor["single"].elements()) {
      const Json special = part["SpecialToken"];
      (special.is_null() ? part["Sequence"] : special)["type_id"].allow_only_unset();
      if (special.is_null()) {
        ++texts;
        continue;
      }
      const Json ids = processor["special_tokens"][special["id"].string()]["ids"];
      if (ids.is_null()) ids.reject("a list");
      for (const Json& id : ids.elements()) {
        (texts == 0 ? files_.before : files_.after).push_back(read_token_id(id));
      }
      if (files_.before.size() + files_.after.size() > max_special_tokens) {
        processor["single"].reject(fmt::format("at most {} tokens", max_special_tokens));
      }
    }
    if (texts != 1) processor["single"].reject("a template with one Sequence");
  }

  /// A token's id is the place of its line, and transformers counts a blank line too. Some models
  /// were trained so. But if it slipped in later, it gives all that follow the wrong ids, and only
  /// a vocab_size that is exactly the count with it tells the two apart.
  void check_blank_line(std::int32_t number) const {
    const Json size = Json::if_present(checkpoint_, "config.json")["vocab_size"];
    const std::int64_t count = lines_ + std::ranges::count_if(files_.added, [&](const auto& token) {
                                 return !files_.vocabulary.contains(token.first);
                               });
    if (size.is_null() || count == size.integer(0)) return;
    fail<FileError>(
        "{}: line {} is blank, which moves the id of each later token, and makes {} tokens where "
        "vocab_size is {}. Remove the blank lines, or if the model was trained with them, write an "
        "unused token such as [blank] on each",
        checkpoint_.require("vocab.txt").string(), number, count, size.integer(0));
  }

  void read_vocabulary_txt(const std::filesystem::path& path) {
    std::optional<std::int32_t> first_blank;
    for_each_line(path, [&](std::string_view piece, std::int32_t number) {
      if (!piece.empty()) return add_piece(piece, number - 1);
      first_blank = first_blank.value_or(number);
    });
    lines_ = next_id_;
    if (first_blank && *first_blank < lines_) blank_line_ = first_blank;
    files_.unknown = required_id(special_content("unk_token", "[UNK]"));
    files_.before = {required_id(special_content("cls_token", "[CLS]"))};
    files_.after = {required_id(special_content("sep_token", "[SEP]"))};

    if (!config_["added_tokens_decoder"].is_null()) return;
    Json::if_present(checkpoint_, "added_tokens.json")
        .for_each_member([&](const std::string& content, const Json& number) {
          add_token(content, {.id = read_token_id(number), .normalized = true});
          flags_unknown_.insert(content);
        });
  }

  /// The id of a special token that is not yet an added one, if it is such a token.
  std::optional<std::int32_t> id_for_special(const std::string& content) {
    const std::u32string codes = decode_(content);
    if (const auto added = files_.added.find(codes); added != files_.added.end()) {
      if (!flags_unknown_.contains(content)) return {};
      return added->second.id;
    }
    const auto piece = files_.vocabulary.find(codes);
    return piece == files_.vocabulary.end() ? next_id_ : piece->second;
  }

  void add_special_tokens() {
    const auto add = [&](const Json& token) {
      if (const auto id = id_for_special(content_of(token))) add_token(token, *id, true);
    };
    constexpr std::pair<const char*, const char*> roles[] = {
        {"bos_token", nullptr},  {"eos_token", nullptr}, {"unk_token", "[UNK]"},
        {"sep_token", "[SEP]"},  {"pad_token", "[PAD]"}, {"cls_token", "[CLS]"},
        {"mask_token", "[MASK]"}};
    for (const auto& [key, fallback] : roles) {
      if (!special_setting(key).is_null()) {
        add(special_setting(key));
      } else if (fallback != nullptr && !is_generic_class()) {
        if (const auto id = id_for_special(fallback)) add_token(fallback, {.id = *id});
      }
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      const Json tokens = special_setting(key);
      if (tokens.is_array()) {
        std::ranges::for_each(tokens.elements(), add);
      } else {
        tokens.for_each_member([&](const std::string&, const Json& token) { add(token); });
      }
    }
  }

  /// Where tokenizer_config.json and tokenizer.json disagree, transformers follows the former.
  void read_settings() {
    Normalizer& steps = files_.normalizer;
    if (!is_generic_class()) {
      steps.lowercase = config_["do_lower_case"].boolean_or(steps.lowercase);
      steps.space_ideographs = config_["tokenize_chinese_chars"].boolean_or(steps.space_ideographs);
      if (!config_["strip_accents"].is_null()) strip_accents_ = config_["strip_accents"];
    }
    steps.strip_accents = strip_accents_.boolean_or(steps.lowercase);
    files_.truncate_left = config_["truncation_side"].string_or("right") == "left";

    // "No limit" is written as 1e30.
    const Json limit = config_["model_max_length"];
    if (!limit.is_null() && limit.number() <= INT32_MAX) files_.max_length = limit.integer(1);
  }

  const Checkpoint& checkpoint_;
  TokenDecoder decode_{checkpoint_.name()};
  Json config_;
  Json special_map_;
  Json strip_accents_;
  /// Tokens from added_tokens.json, which does not say which of them are special.
  std::set<std::string> flags_unknown_;
  /// How many lines of vocab.txt go up to its last token, and the first of those that is blank.
  std::int32_t lines_ = 0;
  std::optional<std::int32_t> blank_line_;
  std::int32_t next_id_ = 0;
  TokenizerFiles files_;
};

}  // namespace

TokenizerFiles read_tokenizer_files(const Checkpoint& checkpoint) {
  return Reader(checkpoint).read();
}

}  // namespace tenslet::models
