#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "text/flat_map.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {

/// Finds the keys that a text starts with, in one step for each character that matches. Keys and
/// texts are UTF-8, and values are not negative.
class Trie {
 public:
  /// Stands for the characters on the way to it.
  using Node = std::uint32_t;
  static constexpr Node root = 0;

  struct Match {
    /// In bytes. It is zero if no key matches.
    std::size_t length = 0;
    std::int32_t value = 0;
  };

  void insert(std::string_view key, std::int32_t value) {
    Node node = root;
    for (std::size_t at = 0; at < key.size();) {
      Edge& edge = edges_[Edges::key_of(node, utf8::next(key, at))];
      if (edge.target == root) edge.target = ++last_node_;
      if (at == key.size()) edge.value = value;
      node = edge.target;
    }
  }

  /// Calls `visit(match)` for each key that `from` and a start of `text` spell, shortest first.
  /// Returns the node at the end of the text, if some key goes that far.
  template <class Visit>
  std::optional<Node> walk(std::string_view text, Node from, const Visit& visit) const {
    for (std::size_t at = 0; at < text.size();) {
      const Edge* edge = edges_.find(Edges::key_of(from, utf8::next(text, at)));
      if (edge == nullptr) return {};
      if (edge->value >= 0) visit(Match{at, edge->value});
      from = edge->target;
    }
    return from;
  }

  Match longest_prefix(std::string_view text, Node from = root) const {
    Match longest;
    walk(text, from, [&](const Match& match) { longest = match; });
    return longest;
  }

 private:
  struct Edge {
    Node target = root;
    /// Of the key that ends there, if one does.
    std::int32_t value = -1;
  };
  using Edges = FlatMap<Edge>;

  Edges edges_;
  Node last_node_ = root;
};

}  // namespace tenslet::models
