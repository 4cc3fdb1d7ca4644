#include "engine/step_runner.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include <tenslet/compile.hpp>
#include <tenslet/ops.hpp>

#include "engine/logit_adjustments.hpp"

namespace tenslet::models {
namespace {

/// Each number of candidates needs a plan, so a step finds one of these.
constexpr std::array<std::int64_t, 4> candidate_counts{0, 1, 5, Request::max_logprobs};

/// As StepResult has it.
Tensor with_logprobs(const Tensor& logits, const Tensor& sampled, std::int64_t candidates) {
  const Tensor logprobs = log_softmax(logits);
  const Tensor ids = arange(logits.size(1), int32, logits.device());
  const Tensor drawn = sampled.unsqueeze(1);
  std::vector columns{drawn.to(float32), gather(logprobs, 1, maximum(drawn, 0))};
  Tensor rest = logprobs;
  for (std::int64_t rank = 0; rank < candidates; ++rank) {
    const Tensor best = argmax(rest, 1, true);
    columns.insert(columns.end(), {best.to(float32), gather(rest, 1, best)});
    rest = where(ids == best, -std::numeric_limits<float>::infinity(), rest);
  }
  return concat(columns, 1);
}

constexpr std::int64_t mask_bits = 32;

Tensor masked(const Tensor& logits, const Tensor& masks) {
  const Tensor bits = (masks.unsqueeze(2) >> arange(mask_bits, int32, masks.device())) & 1;
  const Tensor is_allowed = (bits != 0).reshape({masks.size(0), -1}).slice(1, 0, logits.size(1));
  return where(is_allowed, logits, -std::numeric_limits<float>::infinity());
}

/// Samples from what `forward` gives, and advances the batch. `masks` and `adjustments` may be
/// undefined.
Tensor draw(const StepBatch::Inputs& inputs, const std::function<Tensor()>& forward,
            const Tensor& masks, const SamplingInputs& sampling, const Tensor& adjustments,
            std::optional<std::int64_t> logprobs) {
  const StepBatchView batch(inputs);
  const SamplingView rows(sampling);
  const bool adjusts = adjustments.defined();
  // Any later, the look-up would come between the blocks and the head, and end a resident kernel.
  const Tensor own = adjusts ? LogitAdjustments::look_up(adjustments, rows) : Tensor();
  const Tensor logits = forward();
  const Tensor scores = adjusts ? LogitAdjustments::apply(own, rows, logits) : logits;
  const Tensor sampled =
      rows.sample(masks.defined() ? masked(scores, masks) : scores, batch.generated());
  if (adjusts) LogitAdjustments::count(adjustments, rows, sampled);
  batch.advance(sampled);
  return logprobs ? with_logprobs(logits, sampled, *logprobs) : sampled;
}

Tensor draw_masked(const StepBatch::Inputs& inputs, const Tensor& logits, const Tensor& masks,
                   const SamplingInputs& sampling, const Tensor& adjustments,
                   std::optional<std::int64_t> logprobs) {
  return draw(
      inputs, [&] { return logits; }, masks, sampling, adjustments, logprobs);
}

}  // namespace

StepResult::StepResult(const Tensor& result)
    : words_(result.numel()), width_(result.numel() / result.size(0)) {}

Token StepResult::token(std::int64_t row, std::optional<std::int64_t> logprobs) const {
  if (width_ == 1) return {.id = words_[row]};
  const auto pair = [&](std::int64_t at) {
    const auto number = [&](std::int64_t half) {
      return std::bit_cast<float>(words_[row * width_ + 2 * at + half]);
    };
    return Candidate{.id = static_cast<std::int32_t>(number(0)), .logprob = number(1)};
  };
  Token token{.id = pair(0).id};
  if (!logprobs) return token;
  token.logprob = pair(0).logprob;
  // Fewer tokens may be possible than were asked for.
  for (std::int64_t at = 1; at <= *logprobs && std::isfinite(pair(at).logprob); ++at) {
    token.top.push_back(pair(at));
  }
  return token;
}

StepRunner::StepRunner(const DecoderModel& model)
    : model_(model),
      batch_(model),
      compiled_step_(compile(std::bind_front(&StepRunner::step, this))),
      compiled_forward_(compile(std::bind_front(&StepRunner::forward, this))),
      compiled_draw_(compile(&draw_masked)) {}

void StepRunner::load(std::span<const Chunk> chunks, std::span<const RowSampling> sampling,
                      std::optional<std::int64_t> logprobs) {
  batch_.upload(chunks);
  sampling_ = {};
  sampling_ = upload_sampling(sampling, batch_.rows(), model_.device);
  adjusts_ = std::ranges::any_of(
      sampling, [](const RowSampling& row) { return row.slot != LogitAdjustments::no_slot; });
  logprobs_.reset();
  if (logprobs) logprobs_ = *std::ranges::lower_bound(candidate_counts, *logprobs);
}

Tensor StepRunner::run(const KvPool& pool, const Tensor& adjustments) const {
  const Tensor table = adjusts_ ? adjustments : Tensor();
  if (batch_.is_decoding()) {
    return compiled_step_(batch_.inputs(), pool.tensors(), sampling_, table, logprobs_);
  }
  // Packed steps have many shapes, so each is traced through the model once, however it samples.
  const Tensor logits = compiled_forward_(batch_.inputs(), pool.tensors());
  return compiled_draw_(batch_.inputs(), logits, Tensor(), sampling_, table, logprobs_);
}

Tensor StepRunner::run_masked(const KvPool& pool, const Tensor& adjustments,
                              const MaskWriter& write_mask) {
  const Tensor logits = compiled_forward_(batch_.inputs(), pool.tensors());
  const std::int64_t rows = batch_.rows();
  const std::int64_t words = round_up(logits.size(1), mask_bits) / mask_bits;
  masks_.assign(rows * words, -1);
  const std::span all(reinterpret_cast<std::uint32_t*>(masks_.data()), masks_.size());
  for (std::int64_t row = 0; row < rows; ++row) write_mask(row, all.subspan(row * words, words));
  return compiled_draw_(batch_.inputs(), logits, tensor(masks_, Shape{rows, words}, model_.device),
                        sampling_, adjusts_ ? adjustments : Tensor(), logprobs_);
}

Tensor StepRunner::step(const StepBatch::Inputs& inputs, const std::vector<Tensor>& pool,
                        const SamplingInputs& sampling, const Tensor& adjustments,
                        std::optional<std::int64_t> logprobs) {
  return draw(
      inputs, [&] { return forward(inputs, pool); }, {}, sampling, adjustments, logprobs);
}

Tensor StepRunner::forward(const StepBatch::Inputs& inputs, const std::vector<Tensor>& pool) {
  const StepBatchView batch(inputs);
  const Tensor logits = batch.logits(model_, pool);
  dependencies_.record();
  return model_.rules ? model_.rules(logits, batch.last_tokens(), batch.generated()) : logits;
}

}  // namespace tenslet::models
