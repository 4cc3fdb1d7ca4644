// The tokenizer in a GGUF file's metadata: byte-level BPE, or SentencePiece's BPE.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gguf/model.hpp"
#include "gguf/pre_tokenizers.hpp"
#include "text/subword_models.hpp"
#include "text/vocabulary.hpp"

namespace tenslet::models::gguf {

inline constexpr const char* tokens_key = "tokenizer.ggml.tokens";
inline constexpr const char* token_types_key = "tokenizer.ggml.token_type";
inline constexpr const char* scores_key = "tokenizer.ggml.scores";
inline constexpr const char* merges_key = "tokenizer.ggml.merges";
inline constexpr const char* template_key = "tokenizer.chat_template";

// Keys of our own, for what tokenizer.json can say and llama.cpp's keys cannot.

/// The ids of the added tokens that swallow the spaces before them, and after them.
inline constexpr const char* lstrip_key = "tokenizer.tenslet.lstrip_token_ids";
inline constexpr const char* rstrip_key = "tokenizer.tenslet.rstrip_token_ids";
/// Metaspace's setting, if it adds the first space.
inline constexpr const char* prepend_scheme_key = "tokenizer.tenslet.prepend_scheme";

/// The most control and user-defined tokens. Gemma has about 6,400.
inline constexpr std::int64_t max_added_tokens = 100'000;

/// SentencePiece's sign for a space, U+2581.
inline constexpr const char* space_mark = "\xE2\x96\x81";

enum class TokenType : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

/// A token's role in tokenizer.ggml.ROLE_token_id, and in tokenizer_config.json.
inline constexpr std::pair<const char*, const char*> token_roles[] = {
    {"bos", "bos_token"}, {"eos", "eos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}};
/// The roles of the tokens that end a text.
inline constexpr const char* end_roles[] = {"eos", "eot", "eom"};

std::string role_key(std::string_view role);

/// Files name one end token of several, and llama.cpp knows the others by how they are spelled.
bool is_known_end_token(std::string_view token);

bool has_tokenizer(const GgufModel& model);

/// It refers to the model's lists. All its methods throw FileError or UnsupportedError.
class StoredTokenizer {
 public:
  explicit StoredTokenizer(const GgufModel& model);

  std::optional<std::int32_t> id_of_role(std::string_view role) const;
  std::vector<std::int32_t> end_tokens() const;

  /// tokenizer_config.json.
  nlohmann::json config() const;
  /// tokenizer.json without its "vocab" and "merges", which take long to pass through JSON.
  nlohmann::json stages_json() const;
  /// Those two.
  Merges fill(Vocabulary& vocabulary) const;
  /// All of tokenizer.json.
  nlohmann::json whole_json() const;

 private:
  struct Merge;

  TokenType type(std::int32_t id) const;
  const std::string& text(std::int32_t id) const;
  const NamedPreTokenizer& named_pre_tokenizer() const;
  void add_byte_level_stages(nlohmann::json& root) const;
  void add_sentencepiece_stages(nlohmann::json& root) const;
  nlohmann::json added_tokens() const;
  nlohmann::json post_processor() const;
  void add_tokens(Vocabulary& vocabulary) const;
  std::vector<Merge> listed_merges(const Vocabulary& vocabulary) const;
  std::vector<Merge> merges_by_score(const Vocabulary& vocabulary) const;
  std::vector<Merge> merges(const Vocabulary& vocabulary) const;

  const GgufModel& model_;
  const Json& metadata_ = model_.metadata();
  std::span<const std::string> tokens_;
  /// Empty if all are normal.
  std::span<const std::int64_t> types_;
  std::int32_t size_ = 0;
  bool is_sentencepiece_ = false;
};

}  // namespace tenslet::models::gguf
