// A step as one or two compiled calls, from the tokens' embeddings to the tokens that are drawn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include <tenslet/dependencies.hpp>
#include <tenslet/models/engine.hpp>

#include "engine/kv_pool.hpp"
#include "engine/sampling.hpp"
#include "engine/step_batch.hpp"

namespace tenslet::models {

/// What a step gave, on the host.
class StepResult {
 public:
  /// Has room for the step's `result`, whose bytes are then to be read into `bytes`.
  explicit StepResult(const Tensor& result);

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(words_)); }
  /// Its id is -1 if the row's logits were not finite.
  Token token(std::int64_t row, std::optional<std::int64_t> logprobs) const;

 private:
  /// A row is a token. With log-probabilities it is float32 pairs of a token and its own, of which
  /// the first is the one that was drawn.
  std::vector<std::int32_t> words_;
  std::int64_t width_;
};

class StepRunner {
 public:
  /// Keeps a reference.
  explicit StepRunner(const DecoderModel& model);
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;

  /// Uploads a new batch. `logprobs` is the most that any row asks for.
  void load(std::span<const Chunk> chunks, std::span<const RowSampling> sampling,
            std::optional<std::int64_t> logprobs);
  StepBatch& batch() { return batch_; }

  /// Queues a step. After a decoding step, the batch is that of the next one. `adjustments` is the
  /// table of a LogitAdjustments, which only a batch that has slots in it reads.
  Tensor run(const KvPool& pool, const Tensor& adjustments) const;

  /// Writes the tokens that a row may draw, a bit for each, into a mask whose bits are all set.
  using MaskWriter = std::function<void(std::int64_t row, std::span<std::uint32_t> mask)>;
  /// The same with masks, which the host writes while the model runs.
  Tensor run_masked(const KvPool& pool, const Tensor& adjustments, const MaskWriter& write_mask);

  /// Whether the model's weights or layers have changed since this was last asked.
  bool poll_model() { return dependencies_.poll(); }

 private:
  Tensor step(const StepBatch::Inputs& inputs, const std::vector<Tensor>& pool,
              const SamplingInputs& sampling, const Tensor& adjustments,
              std::optional<std::int64_t> logprobs);
  Tensor forward(const StepBatch::Inputs& inputs, const std::vector<Tensor>& pool);

  const DecoderModel& model_;
  Dependencies dependencies_;
  StepBatch batch_;
  SamplingInputs sampling_;
  bool adjusts_ = false;
  std::optional<std::int64_t> logprobs_;
  std::function<Tensor(const StepBatch::Inputs&, const std::vector<Tensor>&, const SamplingInputs&,
                       const Tensor&, std::optional<std::int64_t>)>
      compiled_step_;
  std::function<Tensor(const StepBatch::Inputs&, const std::vector<Tensor>&)> compiled_forward_;
  std::function<Tensor(const StepBatch::Inputs&, const Tensor&, const Tensor&,
                       const SamplingInputs&, const Tensor&, std::optional<std::int64_t>)>
      compiled_draw_;
  std::vector<std::int32_t> masks_;
};

}  // namespace tenslet::models
