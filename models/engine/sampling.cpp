#include "engine/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <tenslet/sampling.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t usual_top_k = 50;
/// So that no penalty or bias makes a finite logit infinite.
constexpr double largest_adjustment = 1e6;

constexpr std::int64_t float_settings = 6;
constexpr std::int64_t integer_settings = 4;

/// A positive value stays positive and finite.
float narrow(double value) {
  using Limits = std::numeric_limits<float>;
  return value > 0 ? static_cast<float>(std::clamp<double>(value, Limits::min(), Limits::max()))
                   : static_cast<float>(value);
}

void require_within(const char* name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  fail<ArgumentError>("sampling: expected {} from {} to {}, but got {}", name, least, most, value);
}

}  // namespace

void SamplingOptions::validate() const {
  const double heat = temperature.value_or(1);
  const std::int64_t kept = top_k.value_or(usual_top_k);
  const double share = top_p.value_or(1);
  if (!(heat >= 0 && std::isfinite(heat) && kept >= 0 && share > 0 && share <= 1)) {
    fail<ArgumentError>(
        "sampling: expected temperature >= 0, top-k >= 0 and 0 < top-p <= 1, but got {}, {} and {}",
        heat, kept, share);
  }
  constexpr double most = largest_adjustment;
  require_within("min-p", min_p.value_or(0), 0, 1);
  require_within("a repetition penalty", repetition_penalty.value_or(1), 1 / most, most);
  require_within("a presence penalty", presence_penalty, -most, most);
  require_within("a frequency penalty", frequency_penalty, -most, most);
  for (const auto& [token, bias] : logit_bias) {
    if (bias != -std::numeric_limits<double>::infinity()) {
      require_within("a logit bias of minus infinity, or", bias, -most, most);
    }
  }
}

SamplingOptions resolve(SamplingOptions options, const GenerationSettings& model) {
  // To give any of these is to ask for sampling, whatever the model says.
  const bool is_given = options.temperature || options.top_k || options.top_p || options.min_p;
  const auto fill = [&](auto& option, const auto& setting, const char* key) {
    if (option) return;
    model.require_valid(key);
    option = setting;
  };
  if (!model.refusal.empty()) throw UnsupportedError(model.refusal);
  if (!is_given) model.require_valid("do_sample");
  if (!is_given && !model.do_sample.value_or(true)) options.temperature = 0;
  fill(options.repetition_penalty, model.repetition_penalty, "repetition_penalty");
  fill(options.temperature, model.temperature, "temperature");
  if (options.temperature != 0) {
    if (!model.sampling_refusal.empty()) throw UnsupportedError(model.sampling_refusal);
    fill(options.top_k, model.top_k, "top_k");
    fill(options.top_p, model.top_p, "top_p");
    fill(options.min_p, model.min_p, "min_p");
  }
  options.validate();
  return options;
}

bool adjusts_logits(const SamplingOptions& options) {
  return options.repetition_penalty.value_or(1) != 1 || options.presence_penalty != 0 ||
         options.frequency_penalty != 0 || !options.logit_bias.empty();
}

SamplingInputs upload_sampling(std::span<const RowSampling> rows, std::int64_t count,
                               Device device) {
  const SamplingOptions greedy{.temperature = 0};
  std::vector<float> floats(float_settings * count);
  std::vector<std::int32_t> integers(integer_settings * count);
  for (std::int64_t row = 0; row < count; ++row) {
    const RowSampling given = row < std::ssize(rows) ? rows[row] : RowSampling{};
    const SamplingOptions& options = given.options != nullptr ? *given.options : greedy;
    std::int64_t at = row;
    for (const double value : {options.temperature.value_or(1), options.top_p.value_or(1),
                               options.min_p.value_or(0), options.repetition_penalty.value_or(1),
                               options.presence_penalty, options.frequency_penalty}) {
      floats[at] = narrow(value);
      at += count;
    }
    integers[2 * row] = static_cast<std::int32_t>(options.seed);
    integers[2 * row + 1] = static_cast<std::int32_t>(options.seed >> 32);
    integers[2 * count + row] = static_cast<std::int32_t>(std::min<std::int64_t>(
        options.top_k.value_or(usual_top_k), std::numeric_limits<std::int32_t>::max()));
    integers[3 * count + row] = given.slot;
  }
  return {tensor(floats, Shape{float_settings, count}, device),
          tensor(integers, Shape{integer_settings, count}, device)};
}

SamplingView::SamplingView(const SamplingInputs& inputs) {
  const auto& [floats, integers] = inputs;
  std::int64_t at = 0;
  for (Tensor* setting :
       {&temperature, &top_p, &min_p, &repetition_penalty, &presence_penalty, &frequency_penalty}) {
    *setting = floats.select(0, at++);
  }
  seed = integers.slice(0, 0, 2).reshape({-1, 2});
  top_k = integers.select(0, 2);
  slots = integers.select(0, 3);
}

Tensor SamplingView::sample(const Tensor& logits, const Tensor& generated) const {
  return tenslet::sample(logits, {.temperature = temperature,
                                  .top_k = top_k,
                                  .top_p = top_p,
                                  .min_p = min_p,
                                  .seed = seed,
                                  .counter = generated});
}

Error logits_not_finite() {
  return Error(
      "sampling: the logits are not finite. If they overflow float16, use bfloat16 or float32");
}

}  // namespace tenslet::models
