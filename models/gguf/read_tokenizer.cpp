#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "gguf/tokenizer.hpp"
#include "text/utf8.hpp"

namespace tenslet::models::gguf {
namespace {

using nlohmann::json;

json replace_stage(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

json byte_level_stage() {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", false},
          {"trim_offsets", false},
          {"use_regex", false}};
}

json sequence(const char* list, json stages) {
  return {{"type", "Sequence"}, {list, std::move(stages)}};
}

template <class Element>
const std::vector<Element>& required_list(const GgufModel& model, const char* key) {
  const std::vector<Element>* values = model.list<Element>(key);
  if (values == nullptr) fail<FileError>("{}: has no {}", model.name(), key);
  return *values;
}

void require_one_each(const GgufModel& model, const char* key, std::size_t count,
                      std::size_t tokens) {
  if (count == tokens) return;
  fail<FileError>("{}: is damaged: {} has {} entries, for {} tokens", model.name(), key, count,
                  tokens);
}

}  // namespace

std::string role_key(std::string_view role) {
  return fmt::format("tokenizer.ggml.{}_token_id", role);
}

bool is_known_end_token(std::string_view token) {
  constexpr std::string_view known[] = {"<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>",
                                        "<|im_end|>",    "<|end|>",    "<|endoftext|>",
                                        "<end_of_turn>", "<EOT>"};
  return std::ranges::count(known, token) > 0;
}

bool has_tokenizer(const GgufModel& model) {
  const std::string kind = model.metadata()["tokenizer.ggml.model"].string_or("none");
  return kind != "none" && kind != "no_vocab";
}

struct StoredTokenizer::Merge {
  std::int32_t left;
  std::int32_t right;
  Merges::Merge into;
};

StoredTokenizer::StoredTokenizer(const GgufModel& model) : model_(model) {
  if (!has_tokenizer(model)) fail<FileError>("{}: has no tokenizer", model.name());
  const Json kind = metadata_["tokenizer.ggml.model"];
  kind.allow_only({"gpt2", "llama"});
  is_sentencepiece_ = kind.string() == "llama";
  tokens_ = required_list<std::string>(model, tokens_key);
  size_ = static_cast<std::int32_t>(tokens_.size());
  if (const auto* types = model.list<std::int64_t>(token_types_key)) {
    require_one_each(model, token_types_key, types->size(), tokens_.size());
    types_ = *types;
  }
}

TokenType StoredTokenizer::type(std::int32_t id) const {
  const std::int64_t stated = types_.empty() ? 1 : types_[id];
  if (stated < 1 || stated > static_cast<int>(TokenType::byte)) {
    fail<FileError>("{}: is damaged: token {} has the unknown type {}", model_.name(), id, stated);
  }
  return tokens_[id].empty() ? TokenType::unused : static_cast<TokenType>(stated);
}

const std::string& StoredTokenizer::text(std::int32_t id) const {
  const std::string& token = tokens_[id];
  if (utf8::valid_length(token) != token.size()) {
    fail<FileError>("{}: is damaged: token {} is not UTF-8", model_.name(), id);
  }
  return token;
}

std::optional<std::int32_t> StoredTokenizer::id_of_role(std::string_view role) const {
  const Json id = metadata_[role_key(role)];
  if (id.is_null()) {
    // SentencePiece's usual places.
    const std::int32_t usual = role == "unknown" ? 0
                               : role == "bos"   ? 1
                               : role == "eos"   ? 2
                                                 : size_;
    const bool applies = is_sentencepiece_ && usual < size_ && type(usual) != TokenType::normal;
    return applies ? std::optional(usual) : std::nullopt;
  }
  // Some files write -1, in 32 bits, for a role that no token has.
  if (id.number() == -1 || id.number() == UINT32_MAX) return {};
  return static_cast<std::int32_t>(id.integer(0, size_ - 1));
}

std::vector<std::int32_t> StoredTokenizer::end_tokens() const {
  std::vector<std::int32_t> ends;
  const auto add = [&](std::optional<std::int32_t> id) {
    if (id && std::ranges::count(ends, *id) == 0) ends.push_back(*id);
  };
  for (const char* role : end_roles) add(id_of_role(role));
  std::set<std::string_view> seen;
  for (std::int32_t id = 0; id < size_; ++id) {
    const bool is_added = type(id) == TokenType::control || type(id) == TokenType::user_defined;
    if (is_added && is_known_end_token(tokens_[id]) && seen.insert(tokens_[id]).second) add(id);
  }
  return ends;
}

json StoredTokenizer::config() const {
  json config{{"tokenizer_class", "PreTrainedTokenizerFast"}};
  for (const auto& [role, name] : token_roles) {
    const std::optional<std::int32_t> id = id_of_role(role);
    if (id && type(*id) != TokenType::unused) config[name] = text(*id);
  }
  const std::string architecture = metadata_["general.architecture"].string_or("");
  if (const Json positions = metadata_[architecture + ".context_length"]; positions.is_set()) {
    config["model_max_length"] = positions.integer(1);
  }
  const std::string named = fmt::format("{}.", template_key);
  metadata_.for_each_member([&](const std::string& key, const Json& source) {
    if (key != template_key && !key.starts_with(named)) return;
    const std::string name = key == template_key ? "default" : key.substr(named.size());
    if (utf8::valid_length(name) != name.size()) source.reject("under a name in UTF-8");
    config["chat_template"].push_back({{"name", name}, {"template", source.string()}});
  });
  return config;
}

const NamedPreTokenizer& StoredTokenizer::named_pre_tokenizer() const {
  const Json name = metadata_["tokenizer.ggml.pre"];
  std::vector<std::string_view> supported;
  for (const NamedPreTokenizer& known : named_pre_tokenizers()) {
    if (std::ranges::count(known.names, name.string_or("")) > 0) return known;
    supported.insert(supported.end(), known.names.begin(), known.names.end());
  }
  if (name.string_or("default") == "default") {
    name.refuse(": the file does not say how to split a text, so convert the model again");
  }
  name.refuse(fmt::format(" (supported: {})", fmt::join(supported, ", ")));
}

void StoredTokenizer::add_byte_level_stages(json& root) const {
  const NamedPreTokenizer& named = named_pre_tokenizer();
  json stages = json::array();
  for (const std::string_view pattern : named.patterns) {
    stages.push_back({{"type", "Split"},
                      {"pattern", {{"Regex", pattern}}},
                      {"behavior", "Isolated"},
                      {"invert", false}});
  }
  stages.push_back(byte_level_stage());
  if (named.composes) root["normalizer"] = {{"type", "NFC"}};
  root["pre_tokenizer"] = sequence("pretokenizers", std::move(stages));
  root["decoder"] = byte_level_stage();
  root["model"]["ignore_merges"] = named.ignores_merges;
}

void StoredTokenizer::add_sentencepiece_stages(json& root) const {
  const bool adds_space = metadata_["tokenizer.ggml.add_space_prefix"].boolean_or(true);
  const Json scheme = metadata_[prepend_scheme_key];
  if (adds_space && !scheme.is_null()) {
    root["pre_tokenizer"] = {{"type", "Metaspace"},
                             {"replacement", space_mark},
                             {"prepend_scheme", scheme.string()},
                             {"split", false}};
  } else {
    json stages = json::array();
    if (adds_space) stages.push_back({{"type", "Prepend"}, {"prepend", space_mark}});
    stages.push_back(replace_stage(" ", space_mark));
    root["normalizer"] = sequence("normalizers", std::move(stages));
  }
  json decoders{replace_stage(space_mark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (adds_space) {
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  root["decoder"] = sequence("decoders", std::move(decoders));
  root["model"]["byte_fallback"] = root["model"]["fuse_unk"] = true;
  if (const auto unknown = id_of_role("unknown")) root["model"]["unk_token"] = text(*unknown);
}

json StoredTokenizer::added_tokens() const {
  const auto ids_in = [&](const char* key) {
    std::set<std::int64_t> ids;
    if (const auto* list = model_.list<std::int64_t>(key)) ids.insert(list->begin(), list->end());
    return ids;
  };
  const std::set<std::int64_t> lstrip = ids_in(lstrip_key);
  const std::set<std::int64_t> rstrip = ids_in(rstrip_key);
  // All but three of Phi-3's tokens swallow the spaces after them, which llama.cpp's files omit.
  const bool is_phi = is_sentencepiece_ && metadata_[rstrip_key].is_null() &&
                      metadata_["general.architecture"].string_or("") == "phi3";
  json added = json::array();
  for (std::int32_t id = 0; id < size_; ++id) {
    const bool is_special = type(id) == TokenType::control || type(id) == TokenType::unknown;
    if (!is_special && type(id) != TokenType::user_defined) continue;
    if (std::ssize(added) == max_added_tokens) {
      fail<FileError>("{}: its added tokens are past the limit of {}", model_.name(), added.size());
    }
    const std::string& token = text(id);
    const bool phi_strips =
        is_phi && token != "<unk>" && token != "<s>" && token != "<|endoftext|>";
    added.push_back({{"id", id},
                     {"content", token},
                     {"single_word", false},
                     {"lstrip", lstrip.contains(id)},
                     {"rstrip", rstrip.contains(id) || phi_strips},
                     {"normalized", false},
                     {"special", is_special}});
  }
  return added;
}

json StoredTokenizer::post_processor() const {
  json processor{{"type", "TemplateProcessing"}, {"special_tokens", json::object()}};
  const auto add_token = [&](json& parts, const char* role, bool usual, int type_id) {
    if (!metadata_[fmt::format("tokenizer.ggml.add_{}_token", role)].boolean_or(usual)) return;
    const std::optional<std::int32_t> id = id_of_role(role);
    if (!id) metadata_[role_key(role)].reject("the id of a token, since it is added to each text");
    processor["special_tokens"][role] = {{"id", role}, {"ids", {*id}}, {"tokens", {text(*id)}}};
    parts.push_back({{"SpecialToken", {{"id", role}, {"type_id", type_id}}}});
  };
  json parts = json::array();
  for (const int type_id : {0, 1}) {
    add_token(parts, "bos", is_sentencepiece_ || named_pre_tokenizer().adds_start, type_id);
    parts.push_back({{"Sequence", {{"id", type_id == 0 ? "A" : "B"}, {"type_id", type_id}}}});
    add_token(parts, "eos", false, type_id);
    processor[type_id == 0 ? "single" : "pair"] = parts;
  }
  return processor;
}

json StoredTokenizer::stages_json() const {
  metadata_["tokenizer.ggml.remove_extra_whitespaces"].allow_only_unset();
  metadata_["tokenizer.ggml.precompiled_charsmap"].allow_only_unset();
  json root{{"version", "1.0"},
            {"added_tokens", added_tokens()},
            {"post_processor", post_processor()},
            {"model", {{"type", "BPE"}}}};
  if (is_sentencepiece_) {
    add_sentencepiece_stages(root);
  } else {
    add_byte_level_stages(root);
  }
  return root;
}

void StoredTokenizer::add_tokens(Vocabulary& vocabulary) const {
  vocabulary.reserve(tokens_.size());
  for (std::int32_t id = 0; id < size_; ++id) {
    if (type(id) != TokenType::unused) vocabulary.add(text(id), id);
  }
}

std::vector<StoredTokenizer::Merge> StoredTokenizer::listed_merges(
    const Vocabulary& vocabulary) const {
  const std::vector<std::string>& lines = required_list<std::string>(model_, merges_key);
  std::vector<Merge> merges;
  merges.reserve(lines.size());
  std::string joined;
  for (const std::string_view line : lines) {
    const std::string_view left = line.substr(0, line.find(' '));
    const std::string_view right = line.substr(std::min(left.size() + 1, line.size()));
    const auto id_of = [&](std::string_view token) {
      if (const auto id = vocabulary.find(token)) return *id;
      fail<FileError>("{}: is damaged: merge {} is not of two tokens into a third", model_.name(),
                      merges.size());
    };
    const auto rank = static_cast<std::int32_t>(merges.size());
    merges.push_back({id_of(left), id_of(right), {rank, id_of(joined.assign(left).append(right))}});
  }
  return merges;
}

/// SentencePiece joins any two neighbours that make a token, and first those of the highest score.
/// Equal scores share a rank, so that the leftmost goes first.
std::vector<StoredTokenizer::Merge> StoredTokenizer::merges_by_score(
    const Vocabulary& vocabulary) const {
  const std::vector<double>& scores = required_list<double>(model_, scores_key);
  require_one_each(model_, scores_key, scores.size(), tokens_.size());
  std::vector<std::int32_t> results;
  SearchLimits limits(model_.name());
  for (std::int32_t id = 0; id < size_; ++id) {
    if (type(id) != TokenType::normal) continue;
    if (std::isnan(scores[id])) fail<FileError>("{}: token {} has no score", model_.name(), id);
    limits.count(tokens_[id]);
    results.push_back(id);
  }
  std::ranges::stable_sort(results, std::greater(), [&](std::int32_t id) { return scores[id]; });

  std::vector<Merge> merges;
  std::int32_t rank = 0;
  for (std::size_t at = 0; at < results.size(); ++at) {
    if (at > 0 && scores[results[at]] != scores[results[at - 1]]) ++rank;
    const std::string_view token = tokens_[results[at]];
    for (std::size_t cut = token.size() - 1; cut > 0; --cut) {
      if (utf8::is_continuation(token[cut])) continue;
      const std::optional<std::int32_t> left = vocabulary.find(token.substr(0, cut));
      const auto right = left ? vocabulary.find(token.substr(cut)) : std::nullopt;
      if (left && right) merges.push_back({*left, *right, {rank, results[at]}});
    }
  }
  return merges;
}

std::vector<StoredTokenizer::Merge> StoredTokenizer::merges(const Vocabulary& vocabulary) const {
  return is_sentencepiece_ ? merges_by_score(vocabulary) : listed_merges(vocabulary);
}

Merges StoredTokenizer::fill(Vocabulary& vocabulary) const {
  add_tokens(vocabulary);
  Merges table;
  for (const Merge& merge : merges(vocabulary)) table.add(merge.left, merge.right, merge.into);
  return table;
}

json StoredTokenizer::whole_json() const {
  json root = stages_json();
  Vocabulary vocabulary;
  add_tokens(vocabulary);
  json& listed = root["model"]["vocab"] = json::object();
  for (const auto& [token, id] : vocabulary) listed[token] = id;
  json& pairs = root["model"]["merges"] = json::array();
  for (const Merge& merge : merges(vocabulary)) {
    pairs.push_back(json::array({tokens_[merge.left], tokens_[merge.right]}));
  }
  return root;
}

}  // namespace tenslet::models::gguf
