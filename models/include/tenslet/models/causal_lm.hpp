// A model that predicts each next token, as generation and training see it.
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
#include <tenslet/models/transformer.hpp>

namespace tenslet::models {

/// What generation_config.json asks of `generate`. The names and their meaning are transformers'.
struct TENSLET_API GenerationSettings {
  /// These stand for the sampling options that a call leaves out.
  std::optional<bool> do_sample{};
  std::optional<double> temperature{};
  std::optional<std::int64_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  /// For a caller who has no limit of their own.
  std::optional<std::int64_t> max_new_tokens{};
  std::optional<std::int64_t> max_length{};

  double repetition_penalty = 1;
  std::int64_t no_repeat_ngram_size = 0;
  std::int64_t min_length = 0;
  std::int64_t min_new_tokens = 0;
  std::vector<std::int32_t> suppress_tokens{};
  std::vector<std::int32_t> begin_suppress_tokens{};
  std::vector<std::vector<std::int32_t>> bad_words_ids{};

  /// Unless empty, the message that names a setting which cannot be followed. `generate` throws the
  /// first always, and the second unless it is greedy. The model can still be run and trained.
  std::string refusal{};
  std::string sampling_refusal{};
  /// What is wrong with each of the optional settings that has a bad value, and is so left empty.
  std::map<std::string, std::string> invalid{};

  /// For whoever is about to use that setting. Throws FileError if it is `invalid`.
  void require_valid(const std::string& key) const;

  /// Older models have these in config.json. Throws FileError if the file is no JSON object.
  static GenerationSettings read(const Checkpoint& checkpoint);
};

/// Rows of tokens to train on. A row may hold several texts, which do not attend to one another.
struct TrainingRows {
  /// Integers [rows, length].
  Tensor ids;
  /// Both or neither, as int32 in that shape: each token's place in its text, and the length of
  /// that text. Without them, a row is one text.
  std::optional<Tensor> positions{};
  std::optional<Tensor> text_lengths{};
  /// Whether a block keeps only its input, and runs again in the backward pass.
  bool checkpoint_activations = false;
};

class TENSLET_API CausalLM : public Network {
 public:
  struct Spec {
    std::int64_t vocabulary = 0;
    std::int64_t positions = 0;
    std::int64_t layers = 0;
    std::int64_t heads = 0;
    std::int64_t kv_heads = 0;
    std::int64_t head_dim = 0;
    /// The token that an empty prompt stands for, and those that end a text.
    std::optional<std::int32_t> start_token{};
    std::vector<std::int32_t> end_tokens{};
    GenerationSettings generation{};
    /// If a longer text than this gets other positional encodings, as under longrope. Its KV cache
    /// is computed again when it passes this length.
    std::optional<std::int64_t> original_positions{};
  };

  /// A model of any family that generates, in evaluation mode. Throws as `task_of` and
  /// `load_weights` do.
  static std::shared_ptr<CausalLM> load(const Checkpoint& checkpoint,
                                        const LoadOptions& options = {});
  static std::shared_ptr<CausalLM> load(const Checkpoint& checkpoint, DType dtype,
                                        Device device = default_device()) {
    return load(checkpoint, {.dtype = dtype, .device = device});
  }

  /// Integer `ids` [batch, length] give the logits of each next token, [batch, length, vocabulary].
  Tensor operator()(const Tensor& ids) const;

  virtual Spec spec() const = 0;
  /// The last block's result for `ids` [batch, length], or with a cache, for new tokens [length].
  /// It may then hold only the rows that the cache calls `wanted`.
  virtual Tensor hidden_states(const Tensor& ids, const std::optional<KvCache>& cache) const = 0;
  /// The same for training. Unless it is overridden, it throws UnsupportedError for rows of several
  /// texts, and for activation checkpointing.
  virtual Tensor training_states(const TrainingRows& rows) const;
  /// The final norm and the head.
  virtual Tensor logits(const Tensor& hidden) const = 0;
  /// Another handle to this model, of its own type.
  virtual std::shared_ptr<CausalLM> share() const = 0;

  /// Continues one text with a KV cache. It shares the model's parameters, and never applies
  /// dropout.
  class TENSLET_API Decoder {
   public:
    explicit Decoder(const CausalLM& model);

    /// Appends tokens, and returns the float32 logits [vocabulary] of the one after them. It
    /// replays a compiled step. Throws ArgumentError if there are none, if one is not in the
    /// vocabulary, or if the text would pass the model's positions.
    Tensor feed(std::span<const std::int32_t> tokens);

    std::int64_t length() const;
    /// Forgets all but the first tokens.
    void rewind(std::int64_t length = 0);

   private:
    struct State;
    std::shared_ptr<State> state_;
  };

 private:
  friend class SchedulerLease;

  /// What `generate` has compiled for this very object, so a copy starts with nothing.
  class TENSLET_API IdleSchedulers {
   public:
    IdleSchedulers();
    IdleSchedulers(const IdleSchedulers&) : IdleSchedulers() {}
    IdleSchedulers& operator=(const IdleSchedulers&);

    struct State;
    std::shared_ptr<State> state;
  };

  IdleSchedulers idle_;
};

}  // namespace tenslet::models
