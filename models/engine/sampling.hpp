// From a caller's SamplingOptions to the operands of `sample`.
#pragma once

#include <cstdint>
#include <span>
#include <tuple>

#include <tenslet/models/generate.hpp>

namespace tenslet::models {

/// The caller's options, and the model's where those are left out. Throws as `generate` does.
SamplingOptions resolve(SamplingOptions options, const GenerationSettings& model);

/// Whether they ask for a penalty or a bias.
bool adjusts_logits(const SamplingOptions& options);

/// How one row of a step is sampled.
struct RowSampling {
  /// Null for a row whose token is not wanted.
  const SamplingOptions* options = nullptr;
  /// Its row of a LogitAdjustments.
  std::int32_t slot = 0;
};

/// The settings of a step's rows, on the device: their floats, and their integers.
using SamplingInputs = std::tuple<Tensor, Tensor>;

/// Pads them to `count` rows.
SamplingInputs upload_sampling(std::span<const RowSampling> rows, std::int64_t count,
                               Device device);

/// SamplingInputs by name. Each has an entry for each row.
struct SamplingView {
  explicit SamplingView(const SamplingInputs& inputs);

  /// `generated` says which of its seed's draws each row takes.
  Tensor sample(const Tensor& logits, const Tensor& generated) const;

  Tensor temperature;
  Tensor top_p;
  Tensor min_p;
  Tensor repetition_penalty;
  Tensor presence_penalty;
  Tensor frequency_penalty;
  Tensor top_k;
  Tensor slots;
  Tensor seed;
};

/// What to throw when `sample` gives -1.
Error logits_not_finite();

}  // namespace tenslet::models
