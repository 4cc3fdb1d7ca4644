#include "tasks/transcribe/rules.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <set>

#include <tenslet/ops.hpp>

namespace tenslet::models {

TokenFilter::TokenFilter(const TokenRules& rules, std::int64_t vocabulary, Device device)
    : rules_(rules), was_text_(zeros({1}, bool_, device)), latest_(zeros({1}, int32, device)) {
  std::vector<std::int32_t> earliest(vocabulary);
  for (const std::int32_t token : rules.suppressed_at_first) earliest[token] = 1;
  for (const std::int32_t token : rules.suppressed) earliest[token] = INT32_MAX;
  earliest_ = tensor(earliest, {}, device);
}

Tensor TokenFilter::operator()(const Tensor& logits, const Tensor& last, const Tensor& generated,
                               bool timestamps) const {
  const Tensor allowed = where(earliest_ <= generated, logits, -INFINITY);
  return timestamps ? order_timestamps(allowed, last, generated) : allowed;
}

/// A segment is a timestamp, text, and a later timestamp. The next may start where it ended.
Tensor TokenFilter::order_timestamps(const Tensor& logits, const Tensor& last,
                                     const Tensor& generated) const {
  const std::int64_t vocabulary = logits.size(1);
  const std::int32_t first_time = rules_.first_timestamp();
  const Tensor is_first = generated == 0;
  const Tensor is_time = logical_and(generated > 0, last >= first_time);
  const Tensor has_closed = logical_and(is_time, was_text_);
  latest_.copy_(where(is_first, 0, where(is_time, last, latest_)));
  was_text_.copy_(logical_and(generated > 0, last < first_time));

  // What is allowed is one range of the other tokens, and one of the timestamps.
  const std::int64_t last_opening =
      first_time + std::min(rules_.latest_first_timestamp.value_or(vocabulary), vocabulary);
  const Tensor others_from = where(is_first, first_time, where(has_closed, rules_.end, 0));
  const Tensor times_from = where(has_closed, latest_, where(is_time, vocabulary, latest_ + 1));
  const Tensor times_to = where(is_first, last_opening, vocabulary);
  const Tensor ids = arange(vocabulary, int32, logits.device());
  const Tensor is_allowed =
      where(ids < first_time, logical_and(ids >= others_from, ids != rules_.no_timestamps),
            logical_and(ids >= times_from, ids <= times_to));
  const Tensor ordered = where(is_allowed, logits, -INFINITY);

  // The probability that a segment ends here is spread over many neighbouring times.
  const Tensor best_other = max(ordered.slice(1, 0, first_time), 1);
  const Tensor ends_here = sum(exp(ordered.slice(1, first_time) - best_other), 1) > 1;
  return where(logical_and(ends_here, ids < first_time), -INFINITY, ordered);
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
