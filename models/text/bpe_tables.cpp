#include "text/bpe_tables.hpp"

#include <algorithm>

#include "fail.hpp"
#include "loading/json.hpp"
#include "loading/text_file.hpp"
#include "text/normalizer.hpp"
#include "text/tokens.hpp"

namespace tenslet::models {
namespace {

/// The files write each byte as a visible character: itself, or else the next from U+0100 on.
std::array<char32_t, 256> byte_characters() {
  std::array<char32_t, 256> characters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : spare++;
  }
  return characters;
}

class Reader {
 public:
  explicit Reader(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  BpeTables read() && {
    const Json config = Json::if_present(checkpoint_, "tokenizer_config.json");
    config["tokenizer_class"].allow_only({"GPT2Tokenizer", "GPT2TokenizerFast", "WhisperTokenizer",
                                          "WhisperTokenizerFast", "PreTrainedTokenizerFast",
                                          "TokenizersBackend"});
    for (const char* key : {"auto_map", "add_bos_token", "add_eos_token", "split_special_tokens"}) {
      config[key].allow_only_unset();
    }

    if (const auto whole = checkpoint_.find("tokenizer.json")) {
      read_tokenizer_json(Json(*whole, max_list_values));
    } else {
      read_vocabulary(Json(checkpoint_.require("vocab.json"), max_list_values));
      read_merges_txt(checkpoint_.require("merges.txt"));
      if (const Json added = Json::if_present(checkpoint_, "added_tokens.json"); !added.is_null()) {
        added.for_each_member(
            [&](const std::string& text, const Json& id) { add(text, read_token_id(id), false); });
      }
      if (const auto end = ids_.find("<|endoftext|>"); end != ids_.end())
        add(end->first, end->second, true);
    }
    for_each_added_token(config, [&](const Json& token, std::int32_t id) { add(token, id); });
    tables_.add_prefix_space = config["add_prefix_space"].boolean_or(tables_.add_prefix_space);
    return std::move(tables_);
  }

 private:
  void read_tokenizer_json(const Json& json) {
    const Json model = json["model"];
    const Json splitter = json["pre_tokenizer"];
    model["type"].allow_only({"BPE"});
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                            "byte_fallback", "ignore_merges"}) {
      model[key].allow_only_unset();
    }
    json["normalizer"].allow_only_unset();
    if (splitter["type"].string_or("") != "ByteLevel" || !splitter["use_regex"].boolean_or(true)) {
      splitter.refuse();
    }
    json["decoder"]["type"].allow_only({"ByteLevel"});
    check_adds_nothing(json["post_processor"]);
    tables_.add_prefix_space = splitter["add_prefix_space"].boolean_or(false);

    read_vocabulary(model["vocab"]);
    for (const Json& merge : model["merges"].elements()) {
      if (merge.is_string()) {
        add_merge(merge.string());
        continue;
      }
      const std::vector<Json> halves = merge.elements();
      if (halves.size() != 2) merge.reject("a pair of tokens");
      add_merge(halves[0].string() + " " + halves[1].string());
    }
    if (json["added_tokens"].is_null()) return;
    for (const Json& token : json["added_tokens"].elements())
      add(token, read_token_id(token["id"]));
  }

  static void check_adds_nothing(const Json& processor) {
    processor["type"].allow_only({"ByteLevel", "TemplateProcessing"});
    if (processor["single"].is_null()) return;
    const std::vector<Json> parts = processor["single"].elements();
    // Whisper's prompt depends on the language and the task, so its transcriber writes it.
    if (!parts.empty() && parts[0]["SpecialToken"]["id"].string_or("") == "<|startoftranscript|>") {
      return;
    }
    for (const Json& part : parts) part["SpecialToken"].allow_only_unset();
  }

  void read_vocabulary(const Json& vocabulary) {
    const std::array<char32_t, 256> characters = byte_characters();
    std::unordered_map<char32_t, char> byte_of;
    for (std::size_t byte = 0; byte < characters.size(); ++byte) {
      byte_of[characters[byte]] = static_cast<char>(byte);
    }

    tables_.byte_ids.fill(-1);
    vocabulary.for_each_member([&](const std::string& token, const Json& value) {
      const std::int32_t id = read_token_id(value);
      ids_[token] = id;
      tables_.size = std::max<std::int64_t>(tables_.size, id + 1);
      if (tables_.bytes.contains(id)) value.reject("an id that no other token has");
      std::string& bytes = tables_.bytes[id];
      for (const char32_t code : decode_utf8(token)) {
        const auto byte = byte_of.find(code);
        // Such a token can only be an added one, which stands for its own text.
        if (byte == byte_of.end()) {
          bytes = token;
          return;
        }
        bytes += byte->second;
      }
      if (bytes.size() == 1) tables_.byte_ids[static_cast<unsigned char>(bytes[0])] = id;
    });
    if (std::ranges::count(tables_.byte_ids, -1) > 0)
      vocabulary.reject("a vocabulary with all 256 bytes");
  }

  void read_merges_txt(const std::filesystem::path& path) {
    for_each_line(path, [&](std::string_view line, std::int32_t) {
      if (!line.empty() && !line.starts_with("#version")) add_merge(std::string(line));
    });
  }

  /// "left right".
  void add_merge(const std::string& merge) {
    const auto id_of = [&](const std::string& token) {
      const auto found = ids_.find(token);
      if (found == ids_.end()) {
        fail<FileError>("{}: the merge '{:.80}' is not of two tokens into a third",
                        checkpoint_.name(), merge);
      }
      return found->second;
    };
    const std::size_t space = std::min(merge.find(' '), merge.size());
    const std::string left = merge.substr(0, space);
    const std::string right = merge.substr(std::min(space + 1, merge.size()));
    tables_.merges[BpeTables::pair(id_of(left), id_of(right))] = {next_rank_++,
                                                                  id_of(left + right)};
  }

  void add(const Json& token, std::int32_t id) {
    for (const char* key : {"single_word", "lstrip", "rstrip"}) token[key].allow_only_unset();
    add(token["content"].string(), id, token["special"].boolean_or(false));
  }

  void add(const std::string& text, std::int32_t id, bool special) {
    if (text.empty()) fail<FileError>("{}: the added token {} is empty", checkpoint_.name(), id);
    tables_.added.insert(decode_(text), id);
    tables_.size = std::max<std::int64_t>(tables_.size, std::int64_t{id} + 1);
    tables_.bytes[id] = text;
    if (special) tables_.bytes.erase(id);
  }

  const Checkpoint& checkpoint_;
  TokenDecoder decode_{checkpoint_.name()};
  BpeTables tables_;
  /// By the tokens' spelling in the files.
  std::unordered_map<std::string, std::int32_t> ids_;
  std::int32_t next_rank_ = 0;
};

}  // namespace

BpeTables read_bpe_tables(const Checkpoint& checkpoint) { return Reader(checkpoint).read(); }

}  // namespace tenslet::models
