#include "tasks/predictions.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace tenslet::models {

Predictions likeliest(std::span<const float> logits, std::span<const std::string> labels,
                      bool multi_label, std::int64_t top) {
  std::vector<std::int64_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const std::int64_t count = std::min(top, std::ssize(order));
  // By logit, since scores may round to the same value.
  std::ranges::partial_sort(order, order.begin() + count, {},
                            [&](std::int64_t at) { return std::pair(-logits[at], at); });

  const bool are_independent = multi_label || labels.size() == 1;
  const float largest = logits[order.front()];
  double total = 0;
  if (!are_independent) {
    for (const float logit : logits) total += std::exp(logit - largest);
  }
  Predictions predictions;
  for (const std::int64_t index : std::span(order).first(count)) {
    const double logit = logits[index];
    const double score =
        are_independent ? 1 / (1 + std::exp(-logit)) : std::exp(logit - largest) / total;
    predictions.push_back({index, labels[index], static_cast<float>(score)});
  }
  return predictions;
}

}  // namespace tenslet::models
