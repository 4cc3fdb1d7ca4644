// A stream of tokens, cut into sequences to train on and to hold out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenslet::models {

/// A batch is int32 [2, batch, length]: the tokens, then their targets.
class Sequences {
 public:
  /// The target of a row that only pads a batch.
  static constexpr std::int32_t no_target = -100;

  Sequences(std::vector<std::int32_t> tokens, std::int64_t batch, std::int64_t length,
            std::uint64_t seed);

  /// A function of the step alone, so the step is all that a checkpoint keeps of the position.
  std::vector<std::int32_t> training_batch(std::int64_t step);

  std::int64_t held_out_tokens() const { return held_out_ * length_; }
  std::int64_t held_out_batches() const { return (held_out_ + batch_ - 1) / batch_; }
  std::vector<std::int32_t> held_out_batch(std::int64_t number) const;

  /// Tells one stream from another.
  std::string fingerprint() const;

 private:
  std::vector<std::int32_t> gather(const std::vector<std::int64_t>& sequences) const;
  void shuffle_for(std::int64_t pass);

  std::vector<std::int32_t> tokens_;
  std::int64_t batch_;
  std::int64_t length_;
  std::uint64_t seed_;
  std::int64_t held_out_;
  /// The training sequences, in the order of pass number `pass_`.
  std::vector<std::int64_t> order_;
  std::int64_t pass_ = -1;
};

}  // namespace tenslet::models
