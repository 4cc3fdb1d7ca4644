#include "text/tokenizer_config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <string_view>

#include "fail.hpp"

namespace tenslet::models {
namespace {

/// The classes whose whole work tokenizer.json describes. Others, such as BertJapaneseTokenizer,
/// run code of their own.
constexpr std::string_view families[] = {
    "Albert",  "Bart",      "Bert",       "Bloom",   "CLIP",    "Camembert", "CodeGen", "Cohere",
    "Deberta", "DebertaV2", "DistilBert", "Electra", "GPT2",    "GPTNeoX",   "Gemma",   "Llama",
    "MPNet",   "Qwen2",     "Roberta",    "T5",      "Whisper", "XLMRoberta"};

}  // namespace

std::string read_token_content(const Json& token) {
  return token.is_string() ? token.string() : token["content"].string();
}

TokenizerConfig::TokenizerConfig(const Checkpoint& checkpoint)
    : json_(Json::if_present(checkpoint, "tokenizer_config.json")) {
  const Json name = json_["tokenizer_class"];
  if (!name.is_null()) {
    family_ = name.string().substr(0, name.string().rfind("Tokenizer"));
    generic_ = name.string() == "PreTrainedTokenizerFast" || name.string() == "TokenizersBackend";
    if (!generic_ && std::ranges::count(families, family_) == 0) {
      name.refuse(fmt::format(" (supported: TokenizersBackend, and the tokenizers of {})",
                              fmt::join(families, ", ")));
    }
  }
  json_["auto_map"].allow_only_unset();
  json_["never_split"].allow_only_unset();
  json_["fix_mistral_regex"].allow_only_unset();
  if (!json_["do_basic_tokenize"].boolean_or(true)) json_["do_basic_tokenize"].refuse();
  // Only checkpoints from before added_tokens_decoder keep their special tokens apart.
  if (json_["added_tokens_decoder"].is_null()) {
    special_map_ = Json::if_present(checkpoint, "special_tokens_map.json");
  }
}

Json TokenizerConfig::special_setting(const std::string& key) const {
  return special_map_[key].is_null() ? json_[key] : special_map_[key];
}

std::optional<std::string> TokenizerConfig::special_token(const std::string& role) const {
  const Json token = special_setting(role);
  return token.is_null() ? std::nullopt : std::optional(read_token_content(token));
}

void AddedTokenReader::add_list(const Json& list) {
  for (const Json& token : list.elements()) add(token, read_token_id(token["id"]), false);
}

void AddedTokenReader::add_old_file() {
  if (!config_.json()["added_tokens_decoder"].is_null()) return;
  Json::if_present(checkpoint_, "added_tokens.json")
      .for_each_member([&](const std::string& content, const Json& id) {
        add(content, {.id = read_token_id(id), .normalized = true});
        flags_unknown_.insert(content);
      });
}

void AddedTokenReader::add_configured() {
  const Json tokens = config_.json()["added_tokens_decoder"];
  tokens.for_each_member([&](const std::string& key, const Json& token) {
    std::int32_t id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0 || id > max_token_id) {
      token.reject("listed under a token's id");
    }
    add(token, id, false);
  });
}

void AddedTokenReader::add_special(const DefaultTokens& defaults) {
  const auto add_listed = [&](const Json& token) {
    if (const auto id = id_for_special(read_token_content(token))) add(token, *id, true);
  };
  for (const char* role : special_token_roles) {
    if (const Json token = config_.special_setting(role); !token.is_null()) {
      add_listed(token);
    } else if (const auto usual = defaults.find(role); usual != defaults.end()) {
      const auto id = id_for_special(usual->second);
      if (id) add(usual->second, {.id = *id, .special = true});
    }
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const Json tokens = config_.special_setting(key);
    if (tokens.is_array()) {
      std::ranges::for_each(tokens.elements(), add_listed);
    } else {
      tokens.for_each_member([&](const std::string&, const Json& token) { add_listed(token); });
    }
  }
}

void AddedTokenReader::finish() {
  SearchLimits normalized_limits(checkpoint_.name());
  for (const auto& [content, token] : tokens_) {
    if (!token.normalized) {
      pipeline_.raw_tokens.add(content, token);
      continue;
    }
    const TextView text{content};
    Text storage(text);
    const std::string_view normalized = pipeline_.normalizer(text, storage).bytes;
    normalized_limits.count(normalized);
    pipeline_.normalized_tokens.add(normalized, token);
  }
}

void AddedTokenReader::add(const Json& token, std::int32_t id, bool special) {
  AddedToken added{.id = id, .special = special, .normalized = !special};
  if (!token.is_string()) {
    added.special = special || token["special"].boolean_or(false);
    added.normalized = token["normalized"].boolean_or(!added.special);
    added.single_word = token["single_word"].boolean_or(false);
    added.strip_left = token["lstrip"].boolean_or(false);
    added.strip_right = token["rstrip"].boolean_or(false);
  }
  add(read_token_content(token), added);
}

void AddedTokenReader::add(const std::string& content, const AddedToken& token) {
  if (content.empty()) {
    fail<FileError>("{}: the added token {} is empty", checkpoint_.name(), token.id);
  }
  limits_.count(content);
  tokens_[content] = token;
  pipeline_.added_vocabulary.add(content, token.id);
  pipeline_.is_special[token.id] = token.special;
}

/// The id of a special token that is not yet an added one, if it is such a token.
std::optional<std::int32_t> AddedTokenReader::id_for_special(const std::string& content) const {
  // Some files write an empty string for a role that no token has.
  if (content.empty()) return {};
  if (const auto added = tokens_.find(content); added != tokens_.end()) {
    if (!flags_unknown_.contains(content)) return {};
    return added->second.id;
  }
  return pipeline_.vocabulary.find(content).value_or(
      std::max(pipeline_.vocabulary.size(), pipeline_.added_vocabulary.size()));
}

}  // namespace tenslet::models
