// What trainer.cpp, which takes the steps, shares with trainer_files.cpp, which saves them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <tenslet/models/trainer.hpp>
#include <tenslet/optim.hpp>

#include "training/objective.hpp"

namespace tenslet::models {

struct [[gnu::visibility("hidden")]] Trainer::State {
  /// A step's last micro-batch is the one that updates the weights. A trial takes its place, and
  /// its memory, but only reads the gradients.
  enum class Stage : std::uint8_t { evaluate, accumulate, update, trial };

  State(ObjectivePointer task, const TrainerOptions& settings);

  const Network& network() const { return objective->network(); }
  Device device() const { return optimizer.device(); }
  int rank() const { return options.group ? options.group->rank() : 0; }
  int ranks() const { return options.group ? options.group->size() : 1; }

  // In trainer.cpp.

  /// Makes `run`, and so frees the plans of any earlier one.
  void compile_stages();
  void set_training(bool training);
  /// A function of the step alone, so the step is all that a checkpoint keeps of the position.
  std::vector<std::int64_t> rows_of(std::int64_t step);
  /// This rank's share of some rows, in the parts that it runs at once.
  std::vector<std::span<const std::int64_t>> micro_batches(std::span<const std::int64_t> rows)
      const;
  std::int64_t targets_in(std::span<const std::int64_t> rows) const;
  Batch upload(std::span<const std::int64_t> rows) const;
  /// Adds the gradients of `factor` times the rows' summed loss, and returns that sum.
  Tensor differentiate(const Batch& batch, const Tensor& factor, bool checkpoints, bool reduces)
      const;
  /// Steps the optimizer, and returns the loss over all the ranks.
  Tensor update(const Tensor& loss) const;
  /// Sets `unspent_random`, or returns the generator to it if it is set.
  void rewind_random();
  /// What a run holds and a trial does not: the optimizer's state, and two buckets of gradients.
  /// The tensors have the sizes of those that they stand for, and so come from the same pools.
  std::vector<Tensor> reserve_memory() const;
  bool fits_in_memory();
  void require_finite(double loss, std::int64_t step) const;

  // In trainer_files.cpp.

  /// Tells one model from another, by the first values of each tensor.
  static std::string fingerprint(const nn::Module& model);
  /// What a checkpoint must agree on.
  Metadata identity() const;
  /// The part of the model's state_dict that a checkpoint holds.
  NamedTensors saved_state() const;
  NamedTensors optimizer_state() const;
  /// The model's state_dict, with the optimizer's float32 masters where there are any.
  NamedTensors best_state() const;
  void restore(const NamedTensors& file);

  ObjectivePointer objective;
  /// A handle to the network, which may change it.
  nn::Module model;
  TrainerOptions options;
  bool has_fixed_micro_batch;
  bool has_adapters;
  std::string first_weights;
  /// Those that the optimizer has, in its order: the matrices, and then the rest.
  nn::Named<Tensor> parameters;
  optim::AdamW optimizer;
  bool has_optimizer_state = false;
  /// What `set_training` last gave to all the layers. It may fail when only some have changed.
  std::optional<bool> mode;
  std::optional<optim::LossScaler> scaler;
  std::optional<distributed::DataParallel> parallel;

  std::vector<float> losses;
  std::vector<Evaluation> evaluations;
  /// The training rows, in the order of pass number `pass`.
  std::vector<std::int64_t> order;
  std::int64_t pass = -1;
  /// The generator's state before a step or a trial that has not finished, so that an interrupted
  /// one changes no later mask of dropout.
  Tensor unspent_random;

  /// Adds a micro-batch's summed loss to the loss so far, which may be undefined. It is one
  /// function, so that all the stages share their temporaries' memory.
  std::function<Tensor(Stage stage, const Tensor& integers, const Tensor& pixels,
                       const Tensor& factor, const Tensor& so_far, bool checkpoints)>
      run;
};

}  // namespace tenslet::models
