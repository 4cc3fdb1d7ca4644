// The models that cut a word into tokens. Each refers to its vocabulary, which must outlive it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/aligned_text.hpp"
#include "text/flat_map.hpp"
#include "text/vocabulary.hpp"

namespace tenslet::models {

struct Subword {
  std::int32_t id;
  /// Its bytes in the word.
  Span span;
};

/// Appends the tokens of a word, which is not empty.
using SubwordModel = std::function<void(std::string_view, std::vector<Subword>&)>;

/// Which neighbouring tokens join, and into what.
class Merges {
 public:
  struct Merge {
    /// Merges of lower rank are made first.
    std::int32_t rank;
    std::int32_t result;
  };

  /// It ranks after all those before it.
  void add(std::int32_t left, std::int32_t right, std::int32_t result) {
    add(left, right, {size_, result});
  }

  void add(std::int32_t left, std::int32_t right, Merge merge) {
    table_[Table::key_of(left, right)] = merge;
    ++size_;
  }

  const Merge* find(std::int32_t left, std::int32_t right) const {
    return table_.find(Table::key_of(left, right));
  }

  std::int32_t size() const { return size_; }

 private:
  using Table = FlatMap<Merge>;

  Table table_;
  std::int32_t size_ = 0;
};

struct BpeOptions {
  /// For a character that has no token. Without one, it is dropped.
  std::optional<std::int32_t> unknown{};
  /// Whether one unknown token stands for a whole run of such characters.
  bool fuse_unknown = false;
  /// Whether such a character is first tried as its bytes.
  bool byte_fallback = false;
  /// Whether a word that is in the vocabulary is taken whole.
  bool ignore_merges = false;
  /// These mark the tokens that continue a word, and those that end one.
  std::string prefix{};
  std::string suffix{};
};

/// Byte-pair encoding: starts from characters, and merges the pair of lowest rank while it can.
SubwordModel bpe_model(const Vocabulary& vocabulary, Merges merges, BpeOptions options);

struct WordPieceOptions {
  std::int32_t unknown = 0;
  /// Marks the tokens that continue a word.
  std::string prefix = "##";
  /// A word of more characters is unknown.
  std::size_t max_word_length = 100;
};

/// Takes the longest token each time. If that leads nowhere, the whole word is unknown.
SubwordModel wordpiece_model(const Vocabulary& vocabulary, const WordPieceOptions& options);

struct UnigramOptions {
  std::int32_t unknown = 0;
  bool byte_fallback = false;
};

/// Takes the tokens whose scores, given by id, have the greatest sum.
SubwordModel unigram_model(const Vocabulary& vocabulary, std::vector<double> scores,
                           const UnigramOptions& options);

}  // namespace tenslet::models
