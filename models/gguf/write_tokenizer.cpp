// GGUF has a tokenizer's lists, but only a name for its stages. So tokenizer.json's stages must be
// those that some name stands for.
#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gguf/tokenizer.hpp"
#include "gguf/write.hpp"
#include "text/pipeline.hpp"
#include "text/stages.hpp"
#include "text/tokenizer_config.hpp"

namespace tenslet::models::gguf {
namespace {

constexpr const char* in_gguf = " in a GGUF file";

std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (merge.is_array()) return {merge.elements().at(0).string(), merge.elements().at(1).string()};
  const std::string& line = merge.string();
  const std::size_t space = line.find(' ');
  return {line.substr(0, space), line.substr(space + 1)};
}

/// The pattern that a stage of a byte-level tokenizer splits by. Empty if it does not split.
std::string_view pattern_of(const Json& stage) {
  const std::string& type = stage["type"].string();
  if (type == "Digits") {
    if (!stage["individual_digits"].is_set()) stage["individual_digits"].refuse(in_gguf);
    return digit_pattern;
  }
  if (type == "ByteLevel") {
    if (stage["add_prefix_space"].is_set()) stage["add_prefix_space"].refuse(in_gguf);
    return stage["use_regex"].boolean_or(true) ? gpt2_pattern : "";
  }
  // The known patterns match all of any text, so to keep their matches is to isolate them.
  if (stage["behavior"].string_or("Isolated") != "Isolated") {
    if (stage["behavior"].string() != "Removed" || !stage["invert"].is_set()) {
      stage["behavior"].refuse(in_gguf);
    }
  }
  if (stage["pattern"]["Regex"].is_null()) stage["pattern"]["String"].refuse(in_gguf);
  return stage["pattern"]["Regex"].string();
}

class TokenizerWriter {
 public:
  TokenizerWriter(const Checkpoint& checkpoint, const LlamaConfig& config, GgufMetadata& metadata)
      : checkpoint_(checkpoint), config_(config), metadata_(metadata) {
    // This also checks the file, so that what follows may trust it.
    read_tokenizer_files(checkpoint, {}, pipeline_);
  }

  void write() {
    if (model_["merges"].is_null()) model_["type"].refuse(in_gguf);
    model_["continuing_subword_prefix"].allow_only_unset();
    model_["end_of_word_suffix"].allow_only_unset();
    write_tokens();
    if (is_sentencepiece_) {
      write_sentencepiece_stages();
      write_scores();
    } else {
      write_byte_level_stages();
      write_merges();
    }
    write_added_flags();
    write_roles();
    write_end_tokens();
    write_templates();
  }

 private:
  [[noreturn]] void refuse(std::string_view what) const {
    fail<UnsupportedError>("{}: GGUF cannot hold its tokenizer's {}", checkpoint_.name(), what);
  }

  /// There is a token for each row of the embedding. The model can take no other.
  void write_tokens() {
    if (config_.vocabulary > max_gguf_elements / 4) refuse("number of tokens");
    std::vector<std::string> tokens;
    std::vector<std::int64_t> types;
    for (std::int32_t id = 0; id < config_.vocabulary; ++id) {
      auto [token, type] = token_and_type(id);
      tokens.push_back(std::move(token));
      types.push_back(static_cast<std::int64_t>(type));
    }
    metadata_["tokenizer.ggml.model"] = std::string(is_sentencepiece_ ? "llama" : "gpt2");
    metadata_[tokens_key] = std::move(tokens);
    metadata_[token_types_key] = std::move(types);
  }

  std::pair<std::string, TokenType> token_and_type(std::int32_t id) const {
    const std::string* added = pipeline_.added_vocabulary.token(id);
    const std::string* token = added != nullptr ? added : pipeline_.vocabulary.token(id);
    if (token == nullptr) return {fmt::format("[PAD{}]", id), TokenType::unused};
    if (is_sentencepiece_ && *token == unknown_) return {*token, TokenType::unknown};
    if (added != nullptr && *pipeline_.is_special.find(id)) return {*token, TokenType::control};
    // Gemma's runs of spaces are made by merges, and are added only as runs of the mark itself.
    const bool is_merged = is_sentencepiece_ && token->starts_with(space_mark) &&
                           pipeline_.vocabulary.token(id) != nullptr;
    if (added != nullptr && !is_merged) return {*token, TokenType::user_defined};
    const bool is_byte = token->size() == 6 && token->starts_with("<0x") && token->ends_with('>');
    return {*token, is_sentencepiece_ && is_byte ? TokenType::byte : TokenType::normal};
  }

  void write_byte_level_stages() {
    // llama.cpp normalizes nothing, but a name says whether we do.
    const bool composes = !read_stages(root_["normalizer"], "normalizers", {"NFC"}).empty();
    if (settings_.json()["add_prefix_space"].is_set()) {
      settings_.json()["add_prefix_space"].refuse(in_gguf);
    }
    const std::vector<Json> stages =
        read_stages(root_["pre_tokenizer"], "pretokenizers", {"ByteLevel", "Digits", "Split"});
    if (stages.empty() || stages.back()["type"].string() != "ByteLevel") refuse("pre_tokenizer");
    std::vector<std::string_view> patterns;
    for (const Json& stage : stages) {
      if (const auto pattern = pattern_of(stage); !pattern.empty()) patterns.push_back(pattern);
    }
    for (const NamedPreTokenizer& named : named_pre_tokenizers()) {
      if (named.patterns == patterns && named.composes == composes &&
          named.ignores_merges == model_["ignore_merges"].is_set()) {
        metadata_["tokenizer.ggml.pre"] = std::string(named.names.front());
        return;
      }
    }
    refuse("normalizer, pre_tokenizer and ignore_merges, for which tokenizer.ggml.pre has no name");
  }

  void write_merges() {
    std::vector<std::string> lines;
    for (const Json& merge : model_["merges"].elements()) {
      const auto [left, right] = halves_of(merge);
      lines.push_back(fmt::format("{} {}", left, right));
    }
    metadata_[merges_key] = std::move(lines);
  }

  /// All that its stages may do is to write spaces as marks, and perhaps to add a first one.
  void write_sentencepiece_stages() {
    bool marks_spaces = false;
    bool adds_space = false;
    for (const Json& stage :
         read_stages(root_["normalizer"], "normalizers", {"Prepend", "Replace"})) {
      const bool prepends = stage["type"].string() == "Prepend";
      if (stage[prepends ? "prepend" : "content"].string() != space_mark ||
          (!prepends && stage["pattern"]["String"].string_or("") != " ")) {
        refuse("normalizer");
      }
      (prepends ? adds_space : marks_spaces) = true;
    }
    for (const Json& stage :
         read_stages(root_["pre_tokenizer"], "pretokenizers", {"Metaspace", "Split"})) {
      if (stage["type"].string() == "Split") {
        // Gemma splits at spaces when none are left.
        if (!marks_spaces || stage["pattern"]["String"].string_or("") != " ") refuse("Split");
        continue;
      }
      if (stage["split"].boolean_or(true) || stage["replacement"].string() != space_mark ||
          adds_space) {
        refuse("Metaspace");
      }
      marks_spaces = true;
      const PrependScheme scheme = read_prepend_scheme(stage);
      adds_space = scheme != PrependScheme::never;
      if (adds_space) {
        metadata_[prepend_scheme_key] =
            std::string(scheme == PrependScheme::first ? "first" : "always");
      }
    }
    if (!marks_spaces) refuse("normalizer, which leaves spaces as they are");
    if (model_["ignore_merges"].is_set()) model_["ignore_merges"].refuse(in_gguf);
    metadata_["tokenizer.ggml.pre"] = std::string("default");
    metadata_["tokenizer.ggml.add_space_prefix"] = adds_space;
  }

  /// The sooner a merge makes a token, the higher its score.
  void write_scores() {
    const std::vector<Json> merges = model_["merges"].elements();
    std::vector<double> scores(config_.vocabulary, -static_cast<double>(merges.size()));
    std::vector<std::int64_t> ways(config_.vocabulary);
    for (std::size_t rank = 0; rank < merges.size(); ++rank) {
      const auto [left, right] = halves_of(merges[rank]);
      const std::optional<std::int32_t> id = pipeline_.vocabulary.find(left + right);
      if (id && *id < config_.vocabulary && ways[*id]++ == 0) {
        scores[*id] = -static_cast<double>(rank);
      }
    }
    // Scores let any two tokens join that spell a third, as SentencePiece's own merges do.
    for (std::int32_t id = 0; id < config_.vocabulary; ++id) {
      if (ways[id] == 0 || ways[id] >= count_splits(*pipeline_.vocabulary.token(id))) continue;
      refuse(fmt::format("merges, which lack a way to make '{:.80}'",
                         *pipeline_.vocabulary.token(id)));
    }
    metadata_[scores_key] = std::move(scores);
  }

  /// In how many places it can be cut into two tokens that are not added ones.
  std::int64_t count_splits(std::string_view token) const {
    const auto is_plain = [&](std::string_view part) {
      return pipeline_.vocabulary.find(part) && !pipeline_.added_vocabulary.find(part);
    };
    std::int64_t count = 0;
    for (std::size_t cut = 1; cut < std::min(token.size(), SearchLimits::max_token_length); ++cut) {
      count += is_plain(token.substr(0, cut)) && is_plain(token.substr(cut)) ? 1 : 0;
    }
    return count;
  }

  void write_added_flags() {
    std::vector<std::int64_t> lstrip;
    std::vector<std::int64_t> rstrip;
    for (const AddedTokenFinder* finder : {&pipeline_.raw_tokens, &pipeline_.normalized_tokens}) {
      for (const AddedToken& token : finder->tokens()) {
        if (token.single_word) refuse("added token with single_word");
        if (token.strip_left) lstrip.push_back(token.id);
        if (token.strip_right) rstrip.push_back(token.id);
      }
    }
    if (!lstrip.empty()) metadata_[lstrip_key] = std::move(lstrip);
    // Without this key, Phi-3's tokens are taken to strip.
    if (!rstrip.empty() || config_.model_type == "phi3") metadata_[rstrip_key] = std::move(rstrip);
  }

  std::optional<std::int32_t> id_of(const std::optional<std::string>& token) const {
    if (!token) return {};
    const std::optional<std::int32_t> added = pipeline_.added_vocabulary.find(*token);
    return added ? added : pipeline_.vocabulary.find(*token);
  }

  void set_role(std::string_view role, std::optional<std::int32_t> id) {
    if (id && *id < config_.vocabulary) metadata_[role_key(role)] = std::int64_t{*id};
  }

  void write_roles() {
    set_role("bos", config_.start_token);
    if (is_sentencepiece_) set_role("unknown", id_of(unknown_));
    for (const auto& [role, name] : token_roles)
      set_role(role, id_of(settings_.special_token(name)));

    const std::vector<TemplatePart>& parts = pipeline_.post_processor.single;
    const bool adds_start = parts.front().sequence == TemplatePart::special;
    const bool adds_end = parts.back().sequence == TemplatePart::special;
    if (parts.size() != 1U + adds_start + adds_end) refuse("post_processor");
    if (adds_start) set_role("bos", parts.front().id);
    if (adds_end) set_role("eos", parts.back().id);
    metadata_["tokenizer.ggml.add_bos_token"] = adds_start;
    metadata_["tokenizer.ggml.add_eos_token"] = adds_end;
  }

  /// Each of the model's end tokens takes a free role, unless its spelling is known.
  void write_end_tokens() {
    for (const std::int32_t id : config_.end_tokens) {
      if (id >= config_.vocabulary) continue;
      const auto [token, type] = token_and_type(id);
      const auto* const role = std::ranges::find_if(end_roles, [&](const char* name) {
        const auto found = metadata_.find(role_key(name));
        return found == metadata_.end() || found->second == GgufValue(std::int64_t{id});
      });
      const bool is_known = type == TokenType::control && is_known_end_token(token);
      if (is_known && role != std::begin(end_roles)) continue;
      if (role == std::end(end_roles)) refuse("eos_token_id, which lists more than three tokens");
      set_role(*role, id);
    }
  }

  void write_templates() {
    std::vector<std::string> others;
    for (const auto& [name, source] : pipeline_.chat_templates.sources()) {
      metadata_[name == "default" ? template_key : fmt::format("{}.{}", template_key, name)] =
          source;
      if (name != "default") others.push_back(name);
    }
    if (!others.empty()) metadata_["tokenizer.chat_templates"] = std::move(others);
  }

  const Checkpoint& checkpoint_;
  const LlamaConfig& config_;
  GgufMetadata& metadata_;
  const Json root_ = Json::required(checkpoint_, "tokenizer.json", max_list_values);
  const Json model_ = root_["model"];
  const bool is_sentencepiece_ = model_["byte_fallback"].is_set();
  const std::string unknown_ = model_["unk_token"].string_or("");
  const TokenizerConfig settings_{checkpoint_};
  Pipeline pipeline_;
};

}  // namespace

void write_tokenizer(const Checkpoint& checkpoint, const LlamaConfig& config,
                     GgufMetadata& metadata) {
  TokenizerWriter(checkpoint, config, metadata).write();
}

}  // namespace tenslet::models::gguf
