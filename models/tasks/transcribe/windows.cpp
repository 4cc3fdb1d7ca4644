#include "tasks/transcribe/windows.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

namespace tenslet::models {
namespace {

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

Finalized finalize(std::span<const std::int32_t> generated, const TokenRules& rules,
                   std::int64_t length, std::int64_t least_advance) {
  auto [phrases, open] = parse(generated, rules, length);
  std::int64_t advance = length;
  if (open && !phrases.empty() && phrases.back().end >= least_advance) {
    advance = phrases.back().end;
  } else if (open) {
    phrases.push_back(std::move(*open));
  }
  // A phrase without length lies wholly in the padding, where nothing was said.
  std::erase_if(phrases, [](const Phrase& phrase) {
    return phrase.tokens.empty() || phrase.start == phrase.end;
  });
  return {std::move(phrases), advance};
}

void move_to_pause(Finalized& finalized, std::span<const float> samples,
                   std::int64_t least_advance) {
  // 0.4 and 0.15 seconds.
  constexpr std::int64_t before = 6400;
  constexpr std::int64_t after = 2400;
  if (finalized.phrases.empty() || finalized.advance == std::ssize(samples)) return;
  Phrase& last = finalized.phrases.back();
  if (last.end != finalized.advance) return;
  finalized.advance = find_pause(samples.first(std::min(last.end + after, std::ssize(samples))),
                                 std::max({last.end - before, last.start, least_advance}));
  last.end = std::min(last.end, finalized.advance);
}

std::int64_t find_pause(std::span<const float> samples, std::int64_t earliest, std::int64_t span) {
  constexpr std::int64_t step = 160;
  std::vector<double> energies;
  for (std::int64_t start = earliest; start + step <= std::ssize(samples); start += step) {
    double& energy = energies.emplace_back();
    for (const double sample : samples.subspan(start, step)) energy += sample * sample;
  }
  std::int64_t pause = std::ssize(samples);
  double least = INFINITY;
  for (std::int64_t at = 0; at + span / step <= std::ssize(energies); ++at) {
    const auto first = energies.begin() + at;
    const double energy = std::accumulate(first, first + span / step, 0.0);
    if (energy <= least) {
      least = energy;
      pause = earliest + at * step + span / 2;
    }
  }
  return pause;
}

}  // namespace tenslet::models
