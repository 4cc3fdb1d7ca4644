#include <utility>

#include "text/subword_models.hpp"
#include "text/trie.hpp"

namespace tenslet::models {

SubwordModel wordpiece_model(const Vocabulary& vocabulary, const WordPieceOptions& options) {
  Trie tokens;
  for (const auto& [token, id] : vocabulary) tokens.insert(token, id);
  const std::optional<Trie::Node> continuing =
      tokens.walk(options.prefix, Trie::root, [](const Trie::Match&) {});

  return [trie = std::move(tokens), continuing, options](std::string_view word,
                                                         std::vector<Subword>& subwords) {
    const std::size_t first = subwords.size();
    const bool too_long = word.size() > options.max_word_length &&
                          utf8::count_characters(word) > options.max_word_length;
    std::size_t at = 0;
    for (std::optional from = Trie::root; !too_long && from && at < word.size();
         from = continuing) {
      const auto [length, id] = trie.longest_prefix(word.substr(at), *from);
      if (length == 0) break;
      subwords.push_back({id, {at, at + length}});
      at += length;
    }
    if (at == word.size()) return;
    subwords.resize(first);
    subwords.push_back({options.unknown, {0, word.size()}});
  };
}

}  // namespace tenslet::models
