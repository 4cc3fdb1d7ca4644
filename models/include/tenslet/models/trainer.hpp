#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/distributed.hpp>
#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/datasets.hpp>

namespace tenslet::models {

class ImageClassifier;
class TextClassifier;

struct TrainerOptions {
  /// The rate warms up over the first twentieth of these, and then falls along a cosine to a tenth.
  std::int64_t steps = 0;
  /// Rows in a step, over all the ranks. A row is a sequence of tokens, or a labelled example.
  std::int64_t batch = 4;
  /// Tokens in a row. Examples are packed into rows, and a labelled text is cut to one.
  std::int64_t length = 128;
  double lr = 5e-5;
  /// Of matrices. Biases and norms do not decay.
  double weight_decay = 0.01;
  /// Zero turns clipping off.
  double max_grad_norm = 1;
  /// Of the data's order, and of dropout.
  std::uint64_t seed = 0;
  /// What the model is cast to, if anything. Masters start from the weights before the cast.
  std::optional<DType> dtype{};
  /// In place of `steps`: how many times to go through the data.
  std::optional<double> epochs{};
  /// The most rows that a device runs at once. Their gradients are summed in float32. By default it
  /// is the device's whole share of the batch, or what `fit_memory` or `resume` finds.
  std::optional<std::int64_t> micro_batch{};
  /// Whether a decoder's blocks keep only their inputs, and run again in the backward pass.
  bool checkpoint_activations = false;
  /// The ranks that share each batch. All then make the same calls, and have the same losses.
  std::optional<distributed::Group> group{};
};

/// Trains a model's parameters that require a gradient, with AdamW. If it has LoRA adapters, only
/// what is trained is saved. A micro-batch is one upload, or two for pictures, and the replay of
/// one compiled plan. Each pass takes the rows in a new order, and a step's loss is the mean over
/// all its targets.
///
/// A twentieth of the data is held out: a stream's end, or examples drawn at random. That is at
/// most 32 batches, and of fewer than 20 examples it is none.
class TENSLET_API Trainer {
 public:
  /// The held-out loss after that many steps.
  struct Evaluation {
    std::int64_t step;
    float loss;
  };

  /// These train `model` itself, and call `manual_seed`. They throw ArgumentError if a setting is
  /// out of range, or if the data is too little or does not fit the model.
  Trainer(const CausalLM& model, const TokenStream& tokens, const TrainerOptions& options);
  Trainer(const CausalLM& model, const Examples& examples, const TrainerOptions& options);
  Trainer(const TextClassifier& model, const LabelledExamples& texts,
          const TrainerOptions& options);
  /// Batch norms keep their statistics, so that no result depends on the micro-batch.
  Trainer(const ImageClassifier& model, const LabelledExamples& pictures,
          const TrainerOptions& options);

  /// With the `steps`, `micro_batch` and `checkpoint_activations` that are in force.
  const TrainerOptions& options() const;
  std::int64_t training_rows() const;
  std::int64_t held_out_rows() const;

  /// Halves the micro-batch, unless the options gave one, and then turns activation checkpointing
  /// on, until a trial runs within the device's memory. It changes no weight and draws no number.
  /// Throws OutOfMemoryError if nothing helps.
  void fit_memory();

  /// Takes a step, and returns its loss. Throws Error if that is not finite.
  float step();
  /// Measures and records the held-out loss, unless this step's is known. If no row is held out, it
  /// is that of the training rows. Throws Error if it is not finite.
  float evaluate();

  /// One for each step so far.
  const std::vector<float>& losses() const;
  const std::vector<Evaluation>& evaluations() const;

  // Of several ranks, only the first has the masters for these two, and only it writes in `save`.

  /// In float32 on the CPU, under the names that transformers or peft stores. Of a model in half
  /// precision, these are the optimizer's masters.
  NamedTensors weights() const;
  /// The model's folder with those weights, ready to `save`, or its adapter's if nothing else is
  /// trained. Adapters beside a trained head are merged. It views the weights, so save it before
  /// the next step. `base_model` is as `adapter_files` takes it.
  ModelFiles files(const std::string& base_model = {}) const;

  /// Writes, atomically, all that `resume` needs to go on bit for bit.
  void save(const std::filesystem::path& path) const;
  /// Throws FileError if the file is not a checkpoint, or is of other first weights, data or
  /// settings, those of config.json included. `steps` may differ, which changes the schedule from
  /// here on, and so may the micro-batch and the number of ranks, which change only the rounding
  /// and dropout's draws.
  void resume(const std::filesystem::path& path);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tenslet::models
