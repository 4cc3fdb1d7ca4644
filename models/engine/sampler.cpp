#include <algorithm>
#include <cmath>
#include <numeric>

#include <tenslet/models/generate.hpp>

#include "fail.hpp"
#include "random.hpp"

namespace tenslet::models {

Sampler::Sampler(const SamplingOptions& options)
    : temperature_(options.temperature.value_or(1)),
      top_k_(options.top_k.value_or(50)),
      top_p_(options.top_p.value_or(1)),
      seed_(options.seed) {
  const bool valid =
      temperature_ >= 0 && std::isfinite(temperature_) && top_k_ >= 0 && top_p_ > 0 && top_p_ <= 1;
  if (!valid) {
    fail<ArgumentError>(
        "sampling: expected temperature >= 0, top-k >= 0 and 0 < top-p <= 1, but got {}, {} and {}",
        temperature_, top_k_, top_p_);
  }
}

std::int32_t Sampler::operator()(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  if (best == logits.end() || !std::isfinite(*best) ||
      std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) {
    fail<Error>(
        "sampling: the logits are not finite. If they overflow float16, use bfloat16 or float32");
  }
  if (temperature_ == 0) return static_cast<std::int32_t>(best - logits.begin());

  std::vector<std::int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const std::int64_t kept = top_k_ > 0 ? std::min(top_k_, std::ssize(ids)) : std::ssize(ids);
  if (kept < std::ssize(ids) || top_p_ < 1) {
    std::ranges::partial_sort(ids, ids.begin() + kept, [&](std::int32_t a, std::int32_t b) {
      return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
    });
    ids.resize(kept);
  }

  std::vector<double> totals;
  totals.reserve(ids.size());
  double total = 0;
  for (const std::int32_t id : ids) {
    total += std::exp((static_cast<double>(logits[id]) - *best) / temperature_);
    totals.push_back(total);
  }
  const double nucleus = *std::ranges::lower_bound(totals, top_p_ * total);
  const double uniform = static_cast<double>(random_bits(seed_, draws_++) >> 11) * 0x1p-53;
  return ids[std::ranges::upper_bound(totals, uniform * nucleus) - totals.begin()];
}

}  // namespace tenslet::models
