#include "grammar/rules.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "fail.hpp"

namespace tenslet::models {
namespace {

/// The texts are sorted and distinct, and agree on their first `from` bytes.
Rule radix_tree(Rules& rules, std::span<const std::string> texts, std::size_t from) {
  const std::string& first = texts.front();
  const auto shared =
      static_cast<std::size_t>(std::ranges::mismatch(first, texts.back()).in1 - first.begin());
  const Rule prefix = rules.literal(std::string_view(first).substr(from, shared - from));
  if (texts.size() == 1) return prefix;
  std::vector<Rule> branches;
  while (!texts.empty()) {
    const std::string next = texts.front().substr(shared, 1);
    const auto end = std::ranges::find_if(
        texts, [&](const std::string& text) { return text.compare(shared, 1, next) != 0; });
    branches.push_back(radix_tree(rules, {texts.begin(), end}, shared));
    texts = {end, texts.end()};
  }
  return rules.sequence({prefix, rules.choice(std::move(branches))});
}

/// How many of its children must match some text for a node to do so.
std::size_t children_needed(const Rules::Node& node) {
  if (node.kind == Rules::Kind::choice) return 1;
  return node.kind == Rules::Kind::repeat && node.least == 0 ? 0 : node.children.size();
}

}  // namespace

Rule Rules::add(Node node) {
  if (nodes_.size() == max_rules) {
    fail<ArgumentError>("schema: its grammar has more than the limit of {} rules", max_rules);
  }
  nodes_.push_back(std::move(node));
  return static_cast<Rule>(nodes_.size() - 1);
}

Rule Rules::byte(unsigned char first, unsigned char last) {
  return add({.kind = Kind::byte, .least = first, .most = last});
}

Rule Rules::literal(std::string_view text) {
  return add({.kind = Kind::literal, .text = std::string(text)});
}

Rule Rules::literals(std::vector<std::string> texts) {
  std::ranges::sort(texts);
  texts.erase(std::unique(texts.begin(), texts.end()), texts.end());
  return texts.empty() ? choice({}) : radix_tree(*this, texts, 0);
}

Rule Rules::sequence(std::vector<Rule> parts) {
  if (parts.empty()) return literal("");
  return parts.size() == 1 ? parts[0] : add({.kind = Kind::sequence, .children = std::move(parts)});
}

Rule Rules::choice(std::vector<Rule> alternatives) {
  return add({.kind = Kind::choice, .children = std::move(alternatives)});
}

Rule Rules::repeat(Rule body, std::int32_t least, std::int32_t most) {
  if (least > most) return choice({});
  return add({.kind = Kind::repeat, .least = least, .most = most, .children = {body}});
}

Rule Rules::free_text(Rule character, std::int32_t least, std::int32_t most) {
  const Rule rule = repeat(character, least, most);
  nodes_[rule].is_free_text = true;
  return rule;
}

bool Rules::prune(Rule root) {
  std::vector<std::vector<Rule>> parents(nodes_.size());
  std::vector<std::size_t> missing(nodes_.size());
  std::vector<Rule> productive;
  for (Rule rule = 0; rule < std::ssize(nodes_); ++rule) {
    for (const Rule child : nodes_[rule].children) parents[child].push_back(rule);
    missing[rule] = children_needed(nodes_[rule]);
    if (missing[rule] == 0) productive.push_back(rule);
  }
  for (std::size_t at = 0; at < productive.size(); ++at) {
    for (const Rule parent : parents[productive[at]]) {
      if (missing[parent] > 0 && --missing[parent] == 0) productive.push_back(parent);
    }
  }
  const auto is_empty = [&](Rule rule) { return missing[rule] > 0; };
  for (Node& node : nodes_) {
    if (node.kind == Kind::choice) std::erase_if(node.children, is_empty);
    if (node.kind == Kind::repeat && is_empty(node.children[0])) node.most = 0;
  }
  return !is_empty(root);
}

}  // namespace tenslet::models
