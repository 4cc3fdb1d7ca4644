// A context-free grammar over bytes, built from the bottom up.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenslet::models {

/// A place in a `Rules`.
using Rule = std::int32_t;

inline constexpr std::int32_t unbounded = INT32_MAX;

/// No rule may be left-recursive, except through choices alone.
class Rules {
 public:
  static constexpr std::size_t max_rules = 500'000;

  enum class Kind : std::uint8_t { byte, literal, sequence, choice, repeat };

  struct Node {
    Kind kind;
    /// Of a repeat: whether it is the inside of a JSON string in which any character may come.
    bool is_free_text = false;
    /// The range of a byte, or of a repeat's count.
    std::int32_t least = 0;
    std::int32_t most = 0;
    std::string text{};
    std::vector<Rule> children{};
  };

  const Node& operator[](Rule rule) const { return nodes_[rule]; }

  // These throw ArgumentError past `max_rules`.

  Rule byte(unsigned char first, unsigned char last);
  Rule literal(std::string_view text);
  /// One of the texts. They share their prefixes, so that few alternatives are open at once.
  Rule literals(std::vector<std::string> texts);
  Rule sequence(std::vector<Rule> parts);
  /// With no alternative it matches nothing.
  Rule choice(std::vector<Rule> alternatives);
  Rule repeat(Rule body, std::int32_t least = 0, std::int32_t most = unbounded);
  Rule optional(Rule body) { return repeat(body, 0, 1); }
  /// A repeat of any character of a JSON string, which only the closing quote may follow.
  Rule free_text(Rule character, std::int32_t least, std::int32_t most);

  /// Adds an alternative to a choice. That is how a rule comes to refer to itself.
  void extend(Rule choice, Rule alternative) { nodes_[choice].children.push_back(alternative); }

  /// Removes the alternatives that match no text, so that every prefix which the rest accept can be
  /// completed. Gives false if `root` itself matches none.
  bool prune(Rule root);

 private:
  Rule add(Node node);

  std::vector<Node> nodes_;
};

}  // namespace tenslet::models
