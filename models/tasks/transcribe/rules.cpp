#include "tasks/transcribe/rules.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <set>

namespace tenslet::models {

void TokenRules::apply(std::span<float> logits, std::span<const std::int32_t> generated,
                       bool timestamps) const {
  for (const std::int32_t token : suppressed) logits[token] = -INFINITY;
  if (generated.empty()) {
    for (const std::int32_t token : suppressed_at_first) logits[token] = -INFINITY;
  }
  if (!timestamps) return;

  const auto forbid = [](std::span<float> some) { std::ranges::fill(some, -INFINITY); };
  const std::span<float> others = logits.first(first_timestamp());
  const std::span<float> times = logits.subspan(first_timestamp());
  logits[no_timestamps] = -INFINITY;
  if (generated.empty()) {
    forbid(others);
    if (latest_first_timestamp) {
      forbid(times.subspan(std::min(*latest_first_timestamp + 1, std::ssize(times))));
    }
    return;
  }

  // A segment is a timestamp, text, and a later timestamp. The next may start where it ended.
  const auto is_time = [&](std::int32_t token) { return token >= first_timestamp(); };
  const bool has_closed = is_time(generated.back()) && generated.size() > 1 &&
                          !is_time(generated[generated.size() - 2]);
  if (has_closed) {
    forbid(logits.first(end));
  } else if (is_time(generated.back())) {
    forbid(times);
  }
  const auto latest = std::find_if(generated.rbegin(), generated.rend(), is_time);
  if (latest != generated.rend()) {
    forbid(times.first(*latest - first_timestamp() + (has_closed ? 0 : 1)));
  }
  // The probability that a segment ends here is spread over many neighbouring times.
  if (log_sum_exp(times) > std::ranges::max(others)) forbid(others);
}

bool TokenRules::is_repetitive(std::span<const std::int32_t> generated) const {
  // Speech hardly repeats a run of three tokens, and a loop has only as many as it is long.
  constexpr std::size_t fewest_tokens = 32;
  std::vector<std::int32_t> text;
  std::ranges::copy_if(generated, std::back_inserter(text),
                       [&](std::int32_t token) { return token < end; });
  if (text.size() < fewest_tokens) return false;
  std::set<std::array<std::int32_t, 3>> runs;
  for (std::size_t at = 2; at < text.size(); ++at) {
    runs.insert({text[at - 2], text[at - 1], text[at]});
  }
  return 3 * runs.size() < text.size();
}

double log_sum_exp(std::span<const float> logits) {
  const float largest = logits.empty() ? -INFINITY : std::ranges::max(logits);
  if (!std::isfinite(largest)) return largest;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return largest + std::log(total);
}

}  // namespace tenslet::models
