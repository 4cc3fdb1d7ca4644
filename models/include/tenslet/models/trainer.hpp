#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>

namespace tenslet::models {

struct TrainerOptions {
  /// The rate warms up over the first twentieth of these, and then falls along a cosine to a tenth.
  std::int64_t steps = 0;
  std::int64_t batch = 4;
  /// Tokens in a sequence.
  std::int64_t length = 128;
  double lr = 5e-5;
  /// Of matrices. Biases and norms do not decay.
  double weight_decay = 0.01;
  double max_grad_norm = 1;
  /// Of the data's order, and of dropout.
  std::uint64_t seed = 0;
  /// What the model is cast to, if anything. Masters start from the weights before the cast.
  std::optional<DType> dtype{};
};

/// Trains a CausalLM on one stream of tokens with AdamW. A step uploads its batch, and replays one
/// compiled plan. Each pass takes the stream's sequences in a new order. The last twentieth of
/// them, at least one and at most 32 batches, is held out.
class TENSLET_API Trainer {
 public:
  /// The held-out loss after that many steps.
  struct Evaluation {
    std::int64_t step;
    float loss;
  };

  /// Trains `model` itself, and calls `manual_seed`. Throws ArgumentError if a setting is out of
  /// range, or the tokens do not make two sequences.
  Trainer(const CausalLM& model, std::vector<std::int32_t> tokens, const TrainerOptions& options);

  /// Takes a step, and returns its loss. Throws Error if that is not finite.
  float step();
  /// Measures and records the held-out loss, unless this step's is known. Throws Error if it is
  /// not finite.
  float evaluate();

  /// One for each step so far.
  const std::vector<float>& losses() const;
  const std::vector<Evaluation>& evaluations() const;

  /// In float32 on the CPU, under the names that transformers stores. Of a model in half
  /// precision, these are the optimizer's masters.
  NamedTensors weights() const;
  /// The model's folder with those weights, ready to `save`. It views them, so save it before the
  /// next step.
  ModelFiles files() const;

  /// Writes, atomically, all that `resume` needs to go on bit for bit.
  void save(const std::filesystem::path& path) const;
  /// Throws FileError if the file is not a checkpoint, or is of other first weights, tokens or
  /// settings, those of config.json included. Only `steps` may differ, which changes the schedule
  /// from here on.
  void resume(const std::filesystem::path& path);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tenslet::models
