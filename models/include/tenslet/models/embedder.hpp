#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/model.hpp>
#include <tenslet/models/text_job.hpp>
#include <tenslet/models/tokenizer.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::models {

struct Embeddings {
  /// float32 [texts, dimensions], in the order of the texts. They are on the CPU, so the device
  /// needs room for one batch however many texts there are.
  Tensor vectors;
  /// The positions of the texts that had more than `max_length` tokens, in rising order.
  std::vector<std::int64_t> truncated;
};

/// Turns texts into vectors as sentence-transformers does: an encoder, pooling, then any Dense and
/// Normalize modules in modules.json. Without that file it takes the mean over the tokens. All that
/// follows the encoder is in float32. Children: `encoder`, a TextEncoder or a Llama, and the list
/// `dense`. Copies share the model, and many threads may use one.
class TENSLET_API SentenceEmbedder : public Model {
 public:
  using Options = TextModelOptions;

  /// Throws FileError, or an UnsupportedError that names what is not implemented, or says what the
  /// model is for if it has a head.
  explicit SentenceEmbedder(const Checkpoint& checkpoint)
      : SentenceEmbedder(checkpoint, Options()) {}
  SentenceEmbedder(const Checkpoint& checkpoint, const Options& options);

  /// `prompt_name` is one of the `prompts`, which then goes before each text in place of the
  /// model's default. Throws ArgumentError if it is not, or if the model is in training mode. The
  /// first form throws the error of the first text that a job would reject, with its index.
  Embeddings embed(const std::vector<std::string>& texts,
                   const std::optional<std::string>& prompt_name = {}) const;
  void embed(TextJob<std::span<const float>>& job,
             const std::optional<std::string>& prompt_name = {}) const;
  /// For training. Takes what TextEncoder does, with any padding at the ends of the rows, and gives
  /// float32 [batch, dimensions] on the model's device.
  Tensor operator()(const Tensor& ids, const Tensor& keep) const;

  ModelFiles files() const override;

  std::int64_t dimensions() const;
  /// The most tokens of a text that are read, special ones included.
  std::int64_t max_length() const;
  /// What follows the encoder, for people to read: "mean pooling, normalized".
  std::string describe_head() const;
  const Tokenizer& tokenizer() const;
  /// By their names, such as "query".
  const std::map<std::string, std::string>& prompts() const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace tenslet::models
