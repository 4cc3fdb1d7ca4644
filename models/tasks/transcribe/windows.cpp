#include "tasks/transcribe/windows.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tenslet::models {
namespace {

/// 20 ms.
constexpr std::int64_t samples_per_timestamp = 320;

struct Phrases {
  std::vector<Phrase> closed;
  /// One that was begun and not ended, perhaps without a word. It says that the speech goes on.
  std::optional<Phrase> open;
};

Phrases parse(std::span<const std::int32_t> generated, const TokenRules& rules,
              std::int64_t length) {
  Phrases phrases;
  std::int64_t now = 0;
  for (const std::int32_t token : generated) {
    const bool is_time = token >= rules.first_timestamp();
    if (!is_time && token >= rules.end) continue;
    if (is_time) {
      now = std::clamp((token - rules.first_timestamp()) * samples_per_timestamp, now, length);
    }
    if (!phrases.open) {
      phrases.open = Phrase{.start = now, .end = length};
    } else if (is_time) {
      phrases.open->end = now;
      phrases.closed.push_back(std::move(*phrases.open));
      phrases.open.reset();
    }
    if (!is_time && phrases.open) phrases.open->tokens.push_back(token);
  }
  return phrases;
}

}  // namespace

std::optional<Finalized> finalize(std::span<const std::int32_t> generated, const TokenRules& rules,
                                  const Window& window) {
  auto [phrases, open] = parse(generated, rules, window.length);
  // The model may close a phrase at the edge only because its audio stops there.
  while (window.is_truncated && !phrases.empty() &&
         phrases.back().end > window.length - window.margin()) {
    open = std::move(phrases.back());
    phrases.pop_back();
  }

  const std::int64_t last_end = phrases.empty() ? 0 : phrases.back().end;
  std::int64_t advance = window.length;
  if (!open) {
    // The model found no more speech, which can be trusted everywhere but near a cut.
    if (window.is_truncated) advance = std::max(last_end, window.length - window.tail());
  } else if (last_end >= window.margin()) {
    advance = last_end;
  } else if (window.is_truncated) {
    return std::nullopt;
  } else {
    phrases.push_back(std::move(*open));
  }
  // A phrase without length lies wholly in the padding, where nothing was said.
  std::erase_if(phrases, [](const Phrase& phrase) {
    return phrase.tokens.empty() || phrase.start == phrase.end;
  });
  return Finalized{std::move(phrases), advance};
}

void move_to_pause(Finalized& finalized, std::span<const float> samples, const Window& window) {
  // 0.4 and 0.15 seconds.
  constexpr std::int64_t before = 6400;
  constexpr std::int64_t after = 2400;
  if (finalized.phrases.empty() || finalized.advance == window.length) return;
  Phrase& last = finalized.phrases.back();
  if (last.end != finalized.advance) return;
  finalized.advance = find_pause(samples.first(std::min(last.end + after, window.length)),
                                 std::max({last.end - before, last.start, window.margin()}));
  last.end = std::min(last.end, finalized.advance);
}

std::int64_t find_pause(std::span<const float> samples, std::int64_t earliest) {
  constexpr std::int64_t span = 1600;
  constexpr std::int64_t step = 160;
  std::int64_t pause = std::ssize(samples);
  double least = INFINITY;
  for (std::int64_t start = earliest; start + span <= std::ssize(samples); start += step) {
    double energy = 0;
    for (const double sample : samples.subspan(start, span)) energy += sample * sample;
    if (energy <= least) {
      least = energy;
      pause = start + span / 2;
    }
  }
  return pause;
}

}  // namespace tenslet::models
