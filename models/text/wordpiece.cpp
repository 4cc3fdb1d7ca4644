#include <algorithm>

#include <tenslet/models/wordpiece.hpp>

#include "fail.hpp"
#include "text/normalizer.hpp"
#include "text/tokenizer_files.hpp"
#include "text/trie.hpp"

namespace tenslet::models {
namespace {

using Ids = std::vector<std::int32_t>;

/// Appends the ids of the added tokens in `text`, leftmost and longest first, and hands what lies
/// between them to `encode_rest`.
template <class EncodeRest>
void split_on_added(const Trie<AddedToken>& tokens, std::u32string_view text, Ids& ids,
                    const EncodeRest& encode_rest) {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size();) {
    const auto [length, token] = tokens.longest_prefix(text.substr(at));
    if (length == 0) {
      ++at;
      continue;
    }
    std::size_t start = at;
    at += length;
    if (token.single_word && ((start > 0 && is_word_character(text[start - 1])) ||
                              (at < text.size() && is_word_character(text[at])))) {
      continue;
    }
    while (token.strip_left && start > done && is_space(text[start - 1])) --start;
    while (token.strip_right && at < text.size() && is_space(text[at])) ++at;
    encode_rest(text.substr(done, start - done));
    ids.push_back(token.id);
    done = at;
  }
  encode_rest(text.substr(done));
}

}  // namespace

struct WordPiece::State {
  explicit State(TokenizerFiles read) : files(std::move(read)) {
    for (const auto& [piece, id] : files.vocabulary) {
      first_pieces.insert(piece, id);
      if (piece.starts_with(files.continuation)) {
        later_pieces.insert(std::u32string_view(piece).substr(files.continuation.size()), id);
      }
    }
    for (const auto& [content, token] : files.added) {
      if (token.normalized) {
        normalized_tokens.insert(files.normalizer(content), token);
      } else {
        raw_tokens.insert(content, token);
      }
    }
    files.vocabulary.clear();
  }

  void encode(std::u32string_view text, Ids& ids) const {
    split_on_added(raw_tokens, text, ids, [&](std::u32string_view raw) {
      split_on_added(normalized_tokens, files.normalizer(raw), ids,
                     [&](std::u32string_view words) { encode_words(words, ids); });
    });
  }

  void encode_words(std::u32string_view text, Ids& ids) const {
    std::size_t start = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const bool punctuation = is_punctuation(text[at]);
      if (!punctuation && !is_space(text[at])) continue;
      encode_word(text.substr(start, at - start), ids);
      if (punctuation) encode_word(text.substr(at, 1), ids);
      start = at + 1;
    }
    encode_word(text.substr(start), ids);
  }

  /// Takes the longest piece each time. If that leads nowhere, the whole word is unknown.
  void encode_word(std::u32string_view word, Ids& ids) const {
    if (std::ssize(word) > files.max_word_length) return ids.push_back(files.unknown);
    const std::size_t first = ids.size();
    for (const auto* pieces = &first_pieces; !word.empty(); pieces = &later_pieces) {
      const auto [length, id] = pieces->longest_prefix(word);
      if (length == 0) {
        ids.resize(first);
        return ids.push_back(files.unknown);
      }
      ids.push_back(id);
      word.remove_prefix(length);
    }
  }

  TokenizerFiles files;
  Trie<std::int32_t> first_pieces;
  Trie<std::int32_t> later_pieces;
  Trie<AddedToken> raw_tokens;
  Trie<AddedToken> normalized_tokens;
};

WordPiece::WordPiece(const Checkpoint& checkpoint, const Options& options) {
  TokenizerFiles files = read_tokenizer_files(checkpoint);
  files.normalizer.lowercase |= options.force_lowercase;
  state_ = std::make_shared<const State>(std::move(files));
}

Tokens WordPiece::encode(std::string_view text, std::int64_t max_length) const {
  const TokenizerFiles& files = state_->files;
  const std::int64_t specials = std::ssize(files.before) + std::ssize(files.after);
  if (max_length < specials) {
    fail<ArgumentError>("encode: a limit of {} tokens leaves no room for the {} special ones",
                        max_length, specials);
  }
  Ids body;
  state_->encode(decode_utf8(text), body);

  const std::int64_t kept = std::min<std::int64_t>(std::ssize(body), max_length - specials);
  const auto first = files.truncate_left ? body.end() - kept : body.begin();
  Tokens tokens{.truncated = kept < std::ssize(body)};
  tokens.ids.reserve(kept + specials);
  tokens.ids.assign(files.before.begin(), files.before.end());
  tokens.ids.insert(tokens.ids.end(), first, first + kept);
  tokens.ids.insert(tokens.ids.end(), files.after.begin(), files.after.end());
  return tokens;
}

std::optional<std::int64_t> WordPiece::stated_max_length() const {
  return state_->files.max_length;
}

}  // namespace tenslet::models
