#include "tasks/transcribe/rules.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <set>

#include <tenslet/ops.hpp>

namespace tenslet::models {
namespace {

/// With timestamps, each rule forbids the kinds up to one of these. So it costs one comparison for
/// each token, which matters on the CPU.
constexpr std::int32_t suppressed_kind = 0;
constexpr std::int32_t text_kind = 1;
constexpr std::int32_t special_kind = 2;

}  // namespace

TokenFilter::TokenFilter(const TokenRules& rules, std::int64_t vocabulary, std::int64_t most_rows,
                         Device device)
    : rules_(rules),
      was_text_(zeros({most_rows, 1}, bool_, device)),
      latest_(zeros({most_rows, 1}, int32, device)) {
  std::vector<std::int32_t> earliest(vocabulary);
  for (const std::int32_t token : rules.suppressed_at_first) earliest[token] = 1;
  for (const std::int32_t token : rules.suppressed) earliest[token] = INT32_MAX;
  earliest_ = tensor(earliest, {}, device);

  std::vector<std::int32_t> kinds(rules.first_timestamp(), suppressed_kind);
  for (std::int32_t token = 0; token < rules.no_timestamps; ++token) {
    if (earliest[token] != INT32_MAX) kinds[token] = token < rules.end ? text_kind : special_kind;
  }
  kinds_ = tensor(kinds, {}, device);
}

void TokenFilter::load(std::span<const std::span<const std::int32_t>> generated) const {
  std::vector<bool> was_text(was_text_.numel());
  std::vector<std::int32_t> latest(latest_.numel());
  for (std::size_t row = 0; row < generated.size(); ++row) {
    for (std::size_t at = 0; at + 1 < generated[row].size(); ++at) {
      was_text[row] = generated[row][at] < rules_.first_timestamp();
      if (!was_text[row]) latest[row] = generated[row][at];
    }
  }
  was_text_.copy_(tensor(was_text, was_text_.shape(), was_text_.device()));
  latest_.copy_(tensor(latest, latest_.shape(), latest_.device()));
}

Tensor TokenFilter::operator()(const Tensor& logits, const Tensor& last, const Tensor& generated,
                               bool timestamps) const {
  if (timestamps) return order_timestamps(logits, last.unsqueeze(1), generated.unsqueeze(1));
  return where(earliest_ <= generated.unsqueeze(1), logits, -INFINITY);
}

/// A segment is a timestamp, text, and a later timestamp. The next may start where it ended.
Tensor TokenFilter::order_timestamps(const Tensor& logits, const Tensor& last,
                                     const Tensor& generated) const {
  const std::int64_t vocabulary = logits.size(1);
  const std::int32_t first_time = rules_.first_timestamp();
  const Tensor is_first = generated == 0;
  const Tensor is_time = logical_and(generated > 0, last >= first_time);
  const Tensor was_text = was_text_.slice(0, 0, logits.size(0));
  const Tensor latest = latest_.slice(0, 0, logits.size(0));
  const Tensor has_closed = logical_and(is_time, was_text);
  latest.copy_(where(is_time, last, latest));
  was_text.copy_(logical_and(generated > 0, last < first_time));

  const std::int64_t last_opening =
      first_time + std::min(rules_.latest_first_timestamp.value_or(vocabulary), vocabulary);
  const Tensor from = where(has_closed, latest, where(is_time, vocabulary, latest + 1));
  const Tensor to = where(is_first, last_opening, vocabulary);
  const Tensor ids = arange(vocabulary - first_time, int32, logits.device()) + first_time;
  const Tensor is_allowed =
      logical_and(earliest_.slice(0, first_time) <= generated, logical_and(ids >= from, ids <= to));
  const Tensor times = where(is_allowed, logits.slice(1, first_time), -INFINITY);

  const auto others_above = [&](const Tensor& kind) {
    return where(kinds_ > kind, logits.slice(1, 0, first_time), -INFINITY);
  };
  const Tensor forbidden =
      where(is_first, special_kind, where(has_closed, text_kind, suppressed_kind));
  // The probability that a segment ends here is spread over many neighbouring times.
  const Tensor ends_here = sum(exp(times - max(others_above(forbidden), 1, true)), 1, true) > 1;
  return concat({others_above(where(ends_here, special_kind, forbidden)), times}, 1);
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

}  // namespace tenslet::models
