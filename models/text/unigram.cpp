#include <algorithm>
#include <utility>

#include "text/subword_models.hpp"
#include "text/trie.hpp"

namespace tenslet::models {
namespace {

/// How far below the worst token SentencePiece scores an unknown character.
constexpr double unknown_penalty = 10;

class Unigram {
 public:
  Unigram(const Vocabulary& vocabulary, std::vector<double> scores, const UnigramOptions& options)
      : vocabulary_(vocabulary),
        scores_(std::move(scores)),
        options_(options),
        unknown_score_(std::ranges::min(scores_) - unknown_penalty) {
    for (const auto& [token, id] : vocabulary) trie_.insert(token, id);
  }

  void operator()(std::string_view word, std::vector<Subword>& subwords) const {
    const std::vector<Path> paths = best_paths(word);
    const std::ptrdiff_t first = std::ssize(subwords);
    for (std::size_t end = word.size(); end > 0;) {
      Subword last{paths[end].id, {paths[end].start, end}};
      if (last.id == options_.unknown) {
        std::size_t& start = last.span.start;
        while (start > 0 && paths[start].id == options_.unknown) start = paths[start].start;
        add_unknown(word.substr(start, end - start), last.span, subwords);
      } else {
        subwords.push_back(last);
      }
      end = last.span.start;
    }
    std::reverse(subwords.begin() + first, subwords.end());
  }

 private:
  /// The best way to some position: its score, and its last token.
  struct Path {
    double score = 0;
    std::size_t start = 0;
    std::int32_t id = -1;
  };

  /// Viterbi's algorithm. Of equal paths, that with the longest last token wins.
  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> paths(word.size() + 1);
    for (std::size_t next = 0; next < word.size();) {
      const std::size_t start = next;
      utf8::next(word, next);
      const auto offer = [&](std::size_t end, std::int32_t id, double score) {
        const Path path{paths[start].score + score, start, id};
        if (paths[end].id < 0 || path.score > paths[end].score) paths[end] = path;
      };
      bool known = false;
      trie_.walk(word.substr(start), Trie::root, [&](const Trie::Match& match) {
        offer(start + match.length, match.value, scores_[match.value]);
        known = known || start + match.length == next;
      });
      if (!known) offer(next, options_.unknown, unknown_score_);
    }
    return paths;
  }

  /// Adds the tokens for a run of unknown characters, last first.
  void add_unknown(std::string_view run, Span span, std::vector<Subword>& subwords) const {
    const std::optional<std::int32_t> whole = vocabulary_.find(run);
    const auto has_token = [&](char byte) { return vocabulary_.find_byte(byte).has_value(); };
    if (whole || !options_.byte_fallback || !std::ranges::all_of(run, has_token)) {
      return subwords.push_back({whole.value_or(options_.unknown), span});
    }
    std::for_each(run.rbegin(), run.rend(), [&](char byte) {
      subwords.push_back({vocabulary_.find_byte(byte).value(), span});
    });
  }

  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
  UnigramOptions options_;
  double unknown_score_;
  Trie trie_;
};

}  // namespace

SubwordModel unigram_model(const Vocabulary& vocabulary, std::vector<double> scores,
                           const UnigramOptions& options) {
  return Unigram(vocabulary, std::move(scores), options);
}

}  // namespace tenslet::models
