#include "engine/logit_adjustments.hpp"

#include <limits>

#include <tenslet/indexing.hpp>
#include <tenslet/ops.hpp>

namespace tenslet::models {
namespace {

enum Field : std::uint8_t { counts_field, bias_field, fields };

/// A count is how often a token was generated, plus this if the prompt has it. Only the repetition
/// penalty looks at the prompt.
constexpr float in_prompt = 0.5F;

}  // namespace

LogitAdjustments::LogitAdjustments(const DecoderModel& model)
    : vocabulary_(model.spec.vocabulary), device_(model.device) {}

void LogitAdjustments::grow() {
  const std::int64_t before = table_.defined() ? table_.size(0) - 1 : 0;
  const std::int64_t slots = before > 0 ? 4 * before : 1;
  const Tensor table = zeros({1 + slots, fields, vocabulary_}, float32, device_);
  if (before > 0) table.slice(0, 0, 1 + before).copy_(table_);
  // So that `release` cannot fail.
  free_.reserve(slots);
  table_ = table;
  for (auto slot = static_cast<std::int32_t>(slots); slot > before; --slot) free_.push_back(slot);
}

void LogitAdjustments::write(std::int32_t slot, std::int64_t field,
                             const std::vector<float>& values) const {
  table_.select(0, slot).select(0, field).copy_(tensor(values, {}, device_));
}

std::int32_t LogitAdjustments::acquire(std::span<const std::int32_t> text,
                                       std::int64_t prompt_length) {
  if (free_.empty()) grow();
  std::vector<float> counts(vocabulary_);
  for (const std::int32_t token : text.first(prompt_length)) counts[token] = in_prompt;
  for (const std::int32_t token : text.subspan(prompt_length)) counts[token] += 1;
  const std::int32_t slot = free_.back();
  write(slot, counts_field, counts);
  free_.pop_back();
  return slot;
}

void LogitAdjustments::set_bias(std::int32_t slot, const std::map<std::int32_t, double>& bias,
                                std::span<const std::int32_t> banned) {
  std::vector<float> values(vocabulary_);
  for (const auto& [token, value] : bias) values[token] = static_cast<float>(value);
  for (const std::int32_t token : banned) {
    if (token >= 0 && token < vocabulary_) values[token] = -std::numeric_limits<float>::infinity();
  }
  write(slot, bias_field, values);
}

void LogitAdjustments::release(std::int32_t slot) {
  if (slot != no_slot) free_.push_back(slot);
}

Tensor LogitAdjustments::look_up(const Tensor& table, const SamplingView& rows) {
  return embedding(rows.slots, table.reshape({table.size(0), -1}))
      .reshape({-1, fields, table.size(2)});
}

Tensor LogitAdjustments::apply(const Tensor& own, const SamplingView& rows, const Tensor& logits) {
  const Tensor counts = own.select(1, counts_field);
  const Tensor generated = floor(counts);
  const Tensor factor = where(counts > 0, rows.repetition_penalty.unsqueeze(1), 1);
  const Tensor penalty = generated * rows.frequency_penalty.unsqueeze(1) +
                         minimum(generated, 1) * rows.presence_penalty.unsqueeze(1);
  return where(logits < 0, logits * factor, logits / factor) - penalty + own.select(1, bias_field);
}

void LogitAdjustments::count(const Tensor& table, const SamplingView& rows, const Tensor& sampled) {
  const Tensor all = table.reshape({-1});
  const Tensor places = rows.slots * table.strides()[0] + maximum(sampled, 0);
  index_copy_(all, 0, places, gather(all, 0, places) + 1);
}

}  // namespace tenslet::models
