// What sentence-transformers' own files say about a model.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "loading/json.hpp"

namespace tenslet::models {

struct SentenceFiles {
  /// Where the encoder and its tokenizer are.
  Checkpoint transformer;
  std::string transformer_folder{};
  /// The entries of modules.json after that one.
  std::vector<Json> head{};
  std::optional<std::int64_t> max_length{};
  std::optional<std::int64_t> max_dimensions{};
  bool lowercase = false;
  std::map<std::string, std::string> prompts{};
  /// Goes before every text, unless another is named.
  std::string default_prompt{};
  /// Whether a prompt's tokens are pooled with the text's.
  bool pools_prompt = true;
  /// Whether a text is a user's message in the chat template, and a prompt the system's.
  bool is_chat = false;

  /// A folder without modules.json has only its `transformer`.
  static SentenceFiles read(const Checkpoint& checkpoint);
};

/// Whether modules.json has the model pooled, which takes the place of any head that it had.
bool is_sentence_model(const Checkpoint& checkpoint);

/// The class that an entry of modules.json names, without its package, which moves between
/// versions. Refuses a class from outside sentence-transformers.
std::string module_class(const Json& module);

/// The limit in sentence_bert_config.json. Refuses its settings that would change the tokens.
std::optional<std::int64_t> read_max_length(const Json& config);

}  // namespace tenslet::models
