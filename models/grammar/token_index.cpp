#include "grammar/token_index.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include <tenslet/models/grammar.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "text/decoders.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

/// `sample` takes no larger vocabulary.
constexpr std::int64_t most_tokens = 1 << 20;
/// The few tokens with more characters do not count as plain.
constexpr std::size_t longest_plain = 32;

bool is_whole(std::string_view bytes) { return utf8::valid_length(bytes) == bytes.size(); }

bool is_plain(std::string_view bytes) {
  const auto is_escaped = [](unsigned char byte) {
    return byte < ' ' || byte == '"' || byte == '\\';
  };
  return std::ranges::none_of(bytes, is_escaped) && is_whole(bytes) &&
         utf8::count_characters(bytes) <= longest_plain;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// `alone` is the text of that one token.
std::string bytes_of(const Tokenizer& tokenizer, std::int32_t id, std::string_view alone) {
  if (alone.find(utf8::replacement) != alone.npos) {
    const std::string token = tokenizer.id_to_token(id).value_or("");
    if (token.find(utf8::replacement) == token.npos) return spelled_bytes(token);
  }
  // A decoder may treat the first token of a text apart, or hold back the last.
  Tokenizer::Stream stream(tokenizer);
  stream.push(id);
  return stream.push(id);
}

}  // namespace

std::string token_bytes(const Tokenizer& tokenizer, std::int32_t id) {
  return bytes_of(tokenizer, id, tokenizer.decode({&id, 1}));
}

TokenTrie::TokenTrie(std::vector<std::int32_t> ids, std::span<const std::string> bytes)
    : ids_(std::move(ids)) {
  std::ranges::sort(ids_, [&](std::int32_t a, std::int32_t b) { return bytes[a] < bytes[b]; });
  std::vector<std::size_t> path;
  const auto leave_to = [&](std::ptrdiff_t depth) {
    for (; std::ssize(path) > depth; path.pop_back()) {
      nodes_[path.back()].subtree_end = static_cast<std::int32_t>(nodes_.size());
    }
  };
  std::string_view before;
  for (std::int32_t at = 0; at < std::ssize(ids_); ++at) {
    const std::string_view token = bytes[ids_[at]];
    leave_to(std::ranges::mismatch(token, before).in1 - token.begin());
    for (auto depth = static_cast<std::int32_t>(path.size()); depth < std::ssize(token); ++depth) {
      path.push_back(nodes_.size());
      nodes_.push_back({static_cast<unsigned char>(token[depth]), depth, 0, at});
    }
    longest_ = std::max(longest_, token.size());
    before = token;
  }
  leave_to(0);
  nodes_.push_back({0, 0, 0, static_cast<std::int32_t>(ids_.size())});
}

void TokenTrie::allow(Automaton& automaton, Automaton::State state, TokenMask& mask) const {
  std::vector<Automaton::State> path(longest_ + 1, state);
  for (std::size_t at = 0; at + 1 < nodes_.size();) {
    const Node& node = nodes_[at];
    const Automaton::State next = automaton.next(path[node.depth], node.byte);
    if (next == Automaton::dead) {
      at = node.subtree_end;
      continue;
    }
    path[node.depth + 1] = next;
    const std::int32_t end = nodes_[++at].first_id;
    for (std::int32_t id = node.first_id; id < end; ++id) set_allowed(mask, ids_[id], true);
  }
}

TokenIndex::TokenIndex(const Tokenizer& tokenizer)
    : bytes_(std::min(tokenizer.size(), most_tokens)),
      plain_up_to_(longest_plain + 1, TokenMask((bytes_.size() + 31) / 32)) {
  std::vector<std::int32_t> plain;
  std::vector<std::int32_t> others;
  for (std::int32_t id = 0; id < std::ssize(bytes_); ++id) {
    const std::string alone = tokenizer.decode({&id, 1});
    const std::string& bytes = bytes_[id] = bytes_of(tokenizer, id, alone);
    if (bytes.empty()) continue;
    if (is_whole(bytes) && trimmed(alone) != trimmed(bytes)) unfit_to_start_.push_back(id);
    if (is_plain(bytes)) {
      plain.push_back(id);
      set_allowed(plain_up_to_[utf8::count_characters(bytes)], id, true);
    } else {
      others.push_back(id);
    }
  }
  for (std::size_t length = 1; length <= longest_plain; ++length) {
    TokenMask& mask = plain_up_to_[length];
    std::ranges::transform(mask, plain_up_to_[length - 1], mask.begin(), std::bit_or());
  }
  plain_ = TokenTrie(std::move(plain), bytes_);
  others_ = TokenTrie(std::move(others), bytes_);
}

void TokenIndex::find_allowed(Automaton& automaton, Automaton::State state, TokenMask& mask) const {
  const auto room = static_cast<std::size_t>(automaton.free_text_room(state));
  mask = plain_up_to_[std::min(room, longest_plain)];
  if (room < longest_plain) plain_.allow(automaton, automaton.without_free_text(state), mask);
  others_.allow(automaton, state, mask);
}

}  // namespace tenslet::models
