// Penalties and biases. Each running request that has any owns a slot on the device, which holds
// how often its text has each token, and what is added to each logit.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "engine/decoder_model.hpp"
#include "engine/sampling.hpp"

namespace tenslet::models {

class LogitAdjustments {
 public:
  /// The slot of all the rows that have none. Its bias is zero, and its counts mean nothing.
  static constexpr std::int32_t no_slot = 0;

  explicit LogitAdjustments(const DecoderModel& model);

  /// A slot for a text so far. Its bias has yet to be set.
  std::int32_t acquire(std::span<const std::int32_t> text, std::int64_t prompt_length);
  /// Banned tokens outside the vocabulary are left out.
  void set_bias(std::int32_t slot, const std::map<std::int32_t, double>& bias,
                std::span<const std::int32_t> banned);
  void release(std::int32_t slot);

  /// What a compiled step takes: float32 [slots, counts and bias, vocabulary].
  const Tensor& table() const { return table_; }

  // These are for the step.

  /// The rows' own slots, which `apply` takes.
  static Tensor look_up(const Tensor& table, const SamplingView& rows);
  static Tensor apply(const Tensor& own, const SamplingView& rows, const Tensor& logits);
  static void count(const Tensor& table, const SamplingView& rows, const Tensor& sampled);

 private:
  void grow();
  void write(std::int32_t slot, std::int64_t field, const std::vector<float>& values) const;

  std::int64_t vocabulary_;
  Device device_;
  Tensor table_;
  std::vector<std::int32_t> free_;
};

}  // namespace tenslet::models
