// Encoders with a head: classifiers of texts, rerankers and taggers.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/model.hpp>
#include <tenslet/models/predictions.hpp>
#include <tenslet/models/text_job.hpp>
#include <tenslet/models/tokenizer.hpp>

namespace tenslet::models {

class TextRunner;

/// An encoder whose head gives a logit for each label. Children: `encoder`, a TextEncoder,
/// `classifier`, and `dense` and `norm` if the family's head has them. Copies share the model, and
/// many threads may use one.
///
/// The constructors throw FileError, or an UnsupportedError that names what is not implemented or
/// the task that the model is for. The tasks throw ArgumentError in training mode. Those that take
/// lists throw the error of the first text that a `TextJob` would reject, with its index.
class TENSLET_API EncoderWithHead : public Network {
 public:
  using Options = TextModelOptions;

  /// For training. Takes what TextEncoder does, and gives the logits: [batch, labels], or for a
  /// Tagger [batch, length, labels].
  Tensor operator()(const Tensor& ids, const std::optional<Tensor>& keep = {},
                    const std::optional<Tensor>& token_types = {}) const;

  const std::vector<std::string>& labels() const;
  /// The most tokens that the model reads at once, special ones included.
  std::int64_t max_length() const;
  const Tokenizer& tokenizer() const;

 protected:
  EncoderWithHead(const Checkpoint& checkpoint, const Options& options, Task task);

  const TextRunner& runner() const;
  /// Whether several labels may hold at once.
  bool is_multi_label() const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

/// Labels whole texts, by their sentiment or topic for instance.
class TENSLET_API TextClassifier : public EncoderWithHead {
 public:
  explicit TextClassifier(const Checkpoint& checkpoint, const Options& options = {})
      : EncoderWithHead(checkpoint, options, Task::classify_texts) {}

  /// The `top` labels, or all if there are fewer. Throws ArgumentError if `top` is not positive.
  template <std::convertible_to<std::string_view> Text>
  Predictions classify(const Text& text, std::int64_t top = 5) const {
    return classify(std::vector{std::string(text)}, top).front().value;
  }
  std::vector<TextResult<Predictions>> classify(const std::vector<std::string>& texts,
                                                std::int64_t top = 5) const;
  void classify(TextJob<Predictions>& job, std::int64_t top = 5) const;
};

struct Relevance {
  /// For each document, in their order. A higher one is a better match.
  std::vector<float> logits;
  /// The positions of the documents that had more than `max_length` tokens together with the query,
  /// in rising order. The longer of the two is cut first.
  std::vector<std::int64_t> truncated;
};

struct QueryAndDocument {
  std::string_view query;
  std::string_view document;
};

/// A cross-encoder: a classifier with one label, which reads a query together with a document.
class TENSLET_API Reranker : public EncoderWithHead {
 public:
  explicit Reranker(const Checkpoint& checkpoint, const Options& options = {})
      : EncoderWithHead(checkpoint, options, Task::rerank) {}

  /// Both throw ArgumentError at once if the query is not UTF-8.
  Relevance rerank(std::string_view query, const std::vector<std::string>& documents) const;
  void rerank(std::string_view query, TextJob<float>& documents) const;
  /// The logit of each pair. They share batches, whatever their queries.
  std::vector<TextResult<float>> score(std::span<const QueryAndDocument> pairs) const;
};

struct Entity {
  /// Without a prefix such as "B-": "PER".
  std::string label;
  /// The mean, over its words, of the probability of their labels.
  float score = 0;
  /// In bytes of the text. `end` is one past the last.
  std::int64_t start = 0;
  std::int64_t end = 0;
};

/// In the order of the text.
using Entities = std::vector<Entity>;

/// The same with offsets that count the text's characters, as Python's strings do.
TENSLET_API Entities in_characters(std::string_view text, Entities entities);

/// Finds named entities. A word takes the label of its first token, and words are joined as their
/// labels' prefixes say, in the schemes IOB, BIOES and BILOU. A text longer than `max_length` is
/// read in overlapping windows, so none is truncated.
class TENSLET_API Tagger : public EncoderWithHead {
 public:
  explicit Tagger(const Checkpoint& checkpoint, const Options& options = {})
      : EncoderWithHead(checkpoint, options, Task::tag) {}

  template <std::convertible_to<std::string_view> Text>
  Entities tag(const Text& text) const {
    return tag(std::vector{std::string(text)}).front();
  }
  std::vector<Entities> tag(const std::vector<std::string>& texts) const;
  void tag(TextJob<Entities>& job) const;
};

}  // namespace tenslet::models
