#include <algorithm>
#include <array>
#include <cstddef>
#include <memory_resource>
#include <utility>

#include "text/subword_models.hpp"

namespace tenslet::models {
namespace {

constexpr std::int32_t none = -1;

/// A word's tokens as a linked list, which merging shortens in time n log n.
class Word {
 public:
  explicit Word(std::size_t bytes) {
    symbols_.reserve(bytes);
    candidates_.reserve(bytes);
  }

  void add(std::int32_t id, std::size_t bytes) {
    const std::ptrdiff_t at = std::ssize(symbols_);
    symbols_.push_back({id, bytes, at - 1, at + 1});
  }

  /// Lowest rank first, and then leftmost.
  void merge(const Merges& merges) {
    for (std::ptrdiff_t at = 0; at < std::ssize(symbols_); ++at) offer(merges, at);
    while (!candidates_.empty()) {
      std::ranges::pop_heap(candidates_, std::greater());
      const auto [rank, at] = candidates_.back();
      candidates_.pop_back();
      Symbol& left = symbols_[at];
      // A neighbour may have been merged since this was offered.
      if (left.merge == nullptr || left.merge->rank != rank) continue;
      Symbol& right = symbols_[left.next];
      left = {left.merge->result, left.bytes + right.bytes, left.previous, right.next};
      right.merge = nullptr;
      if (left.next < std::ssize(symbols_)) symbols_[left.next].previous = at;
      offer(merges, left.previous);
      offer(merges, at);
    }
  }

  void append_to(std::vector<Subword>& subwords) const {
    Span span;
    for (std::ptrdiff_t at = 0; at < std::ssize(symbols_); at = symbols_[at].next) {
      span = {span.end, span.end + symbols_[at].bytes};
      subwords.push_back({symbols_[at].id, span});
    }
  }

 private:
  struct Symbol {
    std::int32_t id;
    std::size_t bytes;
    std::ptrdiff_t previous;
    std::ptrdiff_t next;
    /// With the next symbol, if the two can join.
    const Merges::Merge* merge = nullptr;
  };
  /// A rank, and the place of the pair's left symbol.
  using Candidate = std::pair<std::int32_t, std::ptrdiff_t>;

  void offer(const Merges& merges, std::ptrdiff_t at) {
    if (at < 0 || symbols_[at].next == std::ssize(symbols_)) return;
    Symbol& left = symbols_[at];
    left.merge = merges.find(left.id, symbols_[left.next].id);
    if (left.merge == nullptr) return;
    candidates_.emplace_back(left.merge->rank, at);
    std::ranges::push_heap(candidates_, std::greater());
  }

  /// A word of usual length needs no allocation.
  std::array<std::byte, 4096> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size()};
  std::pmr::vector<Symbol> symbols_{&memory_};
  /// A heap.
  std::pmr::vector<Candidate> candidates_{&memory_};
};

class Bpe {
 public:
  Bpe(const Vocabulary& vocabulary, Merges merges, BpeOptions options)
      : vocabulary_(vocabulary), merges_(std::move(merges)), options_(std::move(options)) {
    for (char32_t code = 0; code < first_characters_.size(); ++code) {
      std::string token;
      utf8::append(token, code);
      first_characters_[code] = vocabulary.find(token).value_or(none);
    }
  }

  void operator()(std::string_view text, std::vector<Subword>& subwords) const {
    if (options_.ignore_merges) {
      if (const auto id = vocabulary_.find(text))
        return subwords.push_back({*id, {0, text.size()}});
    }
    Word word(text.size());
    add_characters(text, word);
    word.merge(merges_);
    word.append_to(subwords);
  }

 private:
  void add_characters(std::string_view text, Word& word) const {
    const bool has_affixes = !options_.prefix.empty() || !options_.suffix.empty();
    std::string marked;
    std::size_t unknown_bytes = 0;
    const auto end_unknown = [&] {
      if (unknown_bytes > 0 && options_.unknown) word.add(*options_.unknown, unknown_bytes);
      unknown_bytes = 0;
    };
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t start = at;
      const char32_t code = utf8::next(text, at);
      std::string_view token = text.substr(start, at - start);
      if (has_affixes) {
        marked.assign(start > 0 ? options_.prefix : "").append(token);
        token = marked.append(at == text.size() ? options_.suffix : "");
      }
      const std::int32_t id = !has_affixes && code < first_characters_.size()
                                  ? first_characters_[code]
                                  : vocabulary_.find(token).value_or(none);
      if (id != none) {
        end_unknown();
        word.add(id, at - start);
      } else if (!options_.byte_fallback || !add_bytes(token, word)) {
        if (!options_.fuse_unknown) end_unknown();
        unknown_bytes += at - start;
      }
    }
    end_unknown();
  }

  bool add_bytes(std::string_view token, Word& word) const {
    const auto id_of = [&](char byte) { return vocabulary_.find_byte(byte).value_or(none); };
    if (std::ranges::count(token, none, id_of) > 0) return false;
    for (const char byte : token) word.add(id_of(byte), 1);
    return true;
  }

  const Vocabulary& vocabulary_;
  Merges merges_;
  BpeOptions options_;
  /// The ids of the first code points, which include all that byte-level tokenizers use.
  std::array<std::int32_t, 512> first_characters_{};
};

}  // namespace

SubwordModel bpe_model(const Vocabulary& vocabulary, Merges merges, BpeOptions options) {
  return Bpe(vocabulary, std::move(merges), std::move(options));
}

}  // namespace tenslet::models
