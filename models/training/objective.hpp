// A model with its data and its loss, as the Trainer sees them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tenslet/models/trainer.hpp>

namespace tenslet::models {

/// Some rows, on the host.
struct HostBatch {
  std::vector<std::int32_t> integers;
  /// uint8 on the CPU, if the rows are pictures.
  Tensor pixels{};
};

/// The same on the device.
struct Batch {
  Tensor integers;
  Tensor pixels;
};

/// How a loss is to be differentiated.
struct BackwardPass {
  /// Multiplies the sum of the targets' losses.
  Tensor factor;
  /// Stands for `Tensor::backward`.
  std::function<void(const Tensor&)> finish;
  bool checkpoint_activations = false;
};

/// Rows are numbered from zero: first those to train on, and then those that are held out.
class Objective {
 public:
  virtual ~Objective() = default;

  std::int64_t training_rows() const { return training_rows_; }
  std::int64_t held_out_rows() const { return held_out_rows_; }
  /// Tells one data set from another.
  const std::string& fingerprint() const { return fingerprint_; }

  /// It lives as long as this does.
  virtual const Network& network() const = 0;
  virtual bool can_checkpoint_activations() const { return false; }

  virtual std::int64_t targets_in(std::int64_t /*row*/) const { return 1; }
  virtual HostBatch gather(std::span<const std::int64_t> rows) const = 0;

  /// The sum of the targets' losses. With a `pass`, it also adds to the gradients.
  virtual Tensor loss(const Batch& batch, const BackwardPass* pass) const = 0;

 protected:
  std::int64_t training_rows_ = 0;
  std::int64_t held_out_rows_ = 0;
  std::string fingerprint_;
};

using ObjectivePointer = std::unique_ptr<const Objective>;

// These throw as the Trainer's constructors do. They take a positive batch and length for granted.

ObjectivePointer objective_of(const CausalLM&, const TokenStream&, const TrainerOptions&);
ObjectivePointer objective_of(const CausalLM&, const Examples&, const TrainerOptions&);
ObjectivePointer objective_of(const TextClassifier&, const LabelledExamples&,
                              const TrainerOptions&);
ObjectivePointer objective_of(const ImageClassifier&, const LabelledExamples&,
                              const TrainerOptions&);

/// Throws ArgumentError unless the rows are within a model's positions.
void require_length_within(std::int64_t positions, const TrainerOptions& options);

/// The numbers below `count`, in an order that follows from the seed alone.
std::vector<std::int64_t> shuffled(std::int64_t count, std::uint64_t seed);

/// A twentieth of the rows or examples, within the Trainer's limit.
inline std::int64_t held_out_share(std::int64_t count, const TrainerOptions& options) {
  return std::min(count / 20, 32 * options.batch);
}

}  // namespace tenslet::models
