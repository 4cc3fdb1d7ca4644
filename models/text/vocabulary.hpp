// Tokens and their ids, as the files of every kind of tokenizer write them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "loading/json.hpp"
#include "text/flat_map.hpp"

namespace tenslet::models {

/// It leaves room for the ids that a reader gives to tokens that have none.
inline constexpr std::int32_t max_token_id = INT32_MAX / 2;

std::int32_t read_token_id(const Json& id);

class Vocabulary {
 public:
  Vocabulary() = default;
  Vocabulary(Vocabulary&&) = default;
  Vocabulary& operator=(Vocabulary&&) = default;

  void reserve(std::size_t tokens) { ids_.reserve(tokens); }
  /// A token that is added again takes the later id, and an id the later token.
  void add(std::string_view token, std::int32_t id);

  std::optional<std::int32_t> find(std::string_view token) const;
  /// Null if no token has that id.
  const std::string* token(std::int32_t id) const;
  /// The id of "<0x0A>" and the like, which stand for the bytes of a character that has no token.
  std::optional<std::int32_t> find_byte(char byte) const;

  /// One more than the largest id.
  std::int32_t size() const { return size_; }

  /// Pairs of a token and its id, in no order.
  auto begin() const { return ids_.begin(); }
  auto end() const { return ids_.end(); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, std::int32_t, Hash, std::equal_to<>> ids_;
  /// They point to the keys of `ids_`.
  FlatMap<const std::string*> tokens_;
  std::int32_t size_ = 0;
};

/// Counts the tokens that a tokenizer searches texts for, and throws FileError past either limit.
class SearchLimits {
 public:
  /// The most characters in a token. It bounds the work at each position of a text.
  static constexpr std::size_t max_token_length = 512;
  /// The most in all of them. Each takes some 32 bytes of a trie.
  static constexpr std::size_t max_characters = 8'000'000;

  explicit SearchLimits(std::string model_name) : model_name_(std::move(model_name)) {}

  void count(std::string_view token);

 private:
  std::string model_name_;
  std::size_t characters_ = 0;
};

}  // namespace tenslet::models
