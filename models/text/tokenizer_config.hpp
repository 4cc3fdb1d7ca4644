// What tokenizer_config.json and the older files beside it say: the class that transformers would
// use, and the added and special tokens.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <tenslet/models/checkpoint.hpp>

#include "loading/json.hpp"
#include "text/pipeline.hpp"

namespace tenslet::models {

inline constexpr const char* special_token_roles[] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

/// A token is written as a string, or as an object with its flags.
std::string read_token_content(const Json& token);

class TokenizerConfig {
 public:
  /// Refuses a class or a setting that needs code which is not here.
  explicit TokenizerConfig(const Checkpoint& checkpoint);

  const Json& json() const { return json_; }

  /// The class's name before "Tokenizer", such as "Bert". It is empty if none is named.
  const std::string& family() const { return family_; }
  /// Such a class runs tokenizer.json as it is. The others have settings that win over it.
  bool is_generic() const { return generic_; }

  /// The setting for a role such as "eos_token", or for a list of special tokens.
  Json special_setting(const std::string& key) const;
  /// The token that has a role.
  std::optional<std::string> special_token(const std::string& role) const;

 private:
  Json json_;
  Json special_map_;
  std::string family_;
  bool generic_ = false;
};

/// Tokens by their roles, for those that the configuration leaves out.
using DefaultTokens = std::map<std::string, std::string>;

/// Gathers the added tokens from the several places that may list them. The last listing wins.
class AddedTokenReader {
 public:
  AddedTokenReader(const Checkpoint& checkpoint, const TokenizerConfig& config, Pipeline& pipeline,
                   SearchLimits& limits)
      : checkpoint_(checkpoint), config_(config), pipeline_(pipeline), limits_(limits) {}

  /// tokenizer.json's "added_tokens".
  void add_list(const Json& list);
  /// added_tokens.json, which tokenizers from before added_tokens_decoder have.
  void add_old_file();
  /// The configuration's added_tokens_decoder.
  void add_configured();
  /// The tokens that have roles, or are listed as special, unless they are added ones already.
  void add_special(const DefaultTokens& defaults);

  /// Makes the pipeline search for them all. Its normalizer must be complete.
  void finish();

 private:
  void add(const Json& token, std::int32_t id, bool special);
  void add(const std::string& content, const AddedToken& token);
  std::optional<std::int32_t> id_for_special(const std::string& content) const;

  const Checkpoint& checkpoint_;
  const TokenizerConfig& config_;
  Pipeline& pipeline_;
  SearchLimits& limits_;
  std::map<std::string, AddedToken> tokens_;
  /// Tokens from added_tokens.json, which does not say which of them are special.
  std::set<std::string> flags_unknown_;
};

}  // namespace tenslet::models
