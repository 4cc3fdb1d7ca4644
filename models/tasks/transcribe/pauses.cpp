#include "tasks/transcribe/pauses.hpp"

#include <algorithm>

namespace tenslet::models {
namespace {

/// One second.
constexpr std::int64_t timestamp_error = 16'000;

/// Its length is negative if they lie apart.
Interval overlap(Interval a, Interval b) {
  return {std::max(a.start, b.start), std::min(a.end, b.end)};
}

/// From the first to the last activity of which the phrase holds more than a stray edge.
std::optional<Interval> activity_of(const Phrase& phrase, std::span<const Interval> activity) {
  std::optional<Interval> found;
  for (const Interval& interval : activity) {
    const Interval shared = overlap({phrase.start, phrase.end}, interval);
    const std::int64_t shorter = std::min(interval.length(), phrase.end - phrase.start);
    if (shared.length() <= std::min(timestamp_error, shorter / 2)) continue;
    found = Interval{found.value_or(interval).start, interval.end};
  }
  return found;
}

}  // namespace

std::optional<std::int64_t> next_long_pause(std::span<const Interval> activity, std::int64_t time) {
  for (std::size_t at = 1; at < activity.size(); ++at) {
    const Interval pause{activity[at - 1].end, activity[at].start};
    if (pause.end > time && pause.length() >= long_pause) return pause.start + activity_margin;
  }
  return std::nullopt;
}

std::optional<std::int64_t> pause_within(std::span<const Phrase> phrases,
                                         std::span<const Interval> activity) {
  for (const Phrase& phrase : phrases) {
    const Interval spoken = activity_of(phrase, activity)
                                .value_or(Interval{phrase.start, phrase.end + activity_margin});
    const std::optional<std::int64_t> cut = next_long_pause(activity, spoken.start);
    if (cut && *cut < spoken.end) return cut;
  }
  return std::nullopt;
}

void trim_to_activity(Phrase& phrase, std::span<const Interval> activity) {
  const std::optional<Interval> spoken = activity_of(phrase, activity);
  if (!spoken) return;
  phrase.start = std::max(phrase.start, spoken->start - activity_margin / 2);
  phrase.end = std::min(phrase.end, spoken->end + activity_margin);
}

Interval spoken_part(Interval word, std::int64_t previous_end, std::span<const Interval> activity) {
  const auto shared_length = [&](Interval interval) { return overlap(word, interval).length(); };
  const auto nearest = std::ranges::max_element(activity, {}, shared_length);
  if (nearest == activity.end() || shared_length(*nearest) <= 0) return word;
  if (previous_end <= nearest->start) word.start -= activity_margin;
  return overlap(word, *nearest);
}

void keep_unheard_activity(Finalized& finalized, std::span<const Interval> activity,
                           std::int64_t least_advance) {
  if (finalized.phrases.empty()) return;
  const std::int64_t end = finalized.phrases.back().end;
  const std::int64_t cut = std::max(end, next_long_pause(activity, end).value_or(INT64_MAX));
  finalized.advance = std::min(finalized.advance, cut);
  std::int64_t unheard = 0;
  for (const Interval& interval : activity) {
    unheard += std::max<std::int64_t>(overlap({end, finalized.advance}, interval).length(), 0);
  }
  if (unheard >= 2 * timestamp_error && end >= least_advance) finalized.advance = end;
}

}  // namespace tenslet::models
