#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tenslet::models {

/// Finds the longest key that a text starts with, in one step for each character that matches.
template <class Value>
class Trie {
 public:
  struct Match {
    /// Zero if no key matches.
    std::size_t length = 0;
    Value value{};
  };

  void insert(std::u32string_view key, const Value& value) {
    std::size_t node = 0;
    for (const char32_t code : key) {
      node = edges_.try_emplace(edge(node, code), values_.size()).first->second;
      if (node == values_.size()) values_.emplace_back();
    }
    values_[node] = value;
  }

  Match longest_prefix(std::u32string_view text) const {
    Match match;
    std::size_t node = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const auto next = edges_.find(edge(node, text[at]));
      if (next == edges_.end()) break;
      node = next->second;
      if (const std::optional<Value>& value = values_[node]) match = {at + 1, *value};
    }
    return match;
  }

 private:
  /// A code point takes 21 bits.
  static std::uint64_t edge(std::uint64_t node, char32_t code) { return node << 21 | code; }

  std::unordered_map<std::uint64_t, std::size_t> edges_;
  /// By node. The root is node zero.
  std::vector<std::optional<Value>> values_{std::nullopt};
};

}  // namespace tenslet::models
