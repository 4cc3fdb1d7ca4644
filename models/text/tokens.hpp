// Tokens and their ids, as the files of every kind of tokenizer write them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "loading/json.hpp"

namespace tenslet::models {

/// The most characters in a token. It bounds the work at each position of a text.
inline constexpr std::size_t max_token_length = 512;
/// The most in all the tokens that a tokenizer searches for. Each takes some 50 bytes of a trie.
inline constexpr std::size_t max_token_characters = 8'000'000;

std::int32_t read_token_id(const Json& id);

/// Gives each token of tokenizer_config.json's added_tokens_decoder, and its id.
void for_each_added_token(const Json& config,
                          const std::function<void(const Json&, std::int32_t)>& visit);

/// Decodes one tokenizer's tokens, and throws FileError once they are past either limit.
class TokenDecoder {
 public:
  explicit TokenDecoder(std::string model_name) : model_name_(std::move(model_name)) {}

  std::u32string operator()(std::string_view token);

 private:
  std::string model_name_;
  std::size_t characters_ = 0;
};

}  // namespace tenslet::models
