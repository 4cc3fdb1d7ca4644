#include "tasks/transcribe/alignment.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include <tenslet/indexing.hpp>
#include <tenslet/ops.hpp>

#include "text/unicode.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

constexpr std::array<std::string_view, 6> unspaced_languages{"ja", "lo", "my", "th", "yue", "zh"};

/// Of x [heads, tokens, frames], mirrored at the first frame and at number `last`. The sort is an
/// odd-even transposition network, which fuses into one kernel.
Tensor median_filter(const Tensor& x, const Tensor& last, std::int64_t width) {
  const std::int64_t frames = x.size(2);
  const Tensor places = arange(frames + width - 1, int32, x.device()) - width / 2;
  const Tensor padded = index_select(x, 2, maximum(last - abs(last - abs(places)), 0));
  std::vector<Tensor> values;
  for (std::int64_t at = 0; at < width; ++at) values.push_back(padded.slice(2, at, at + frames));
  for (std::int64_t round = 0; round < width; ++round) {
    for (std::int64_t at = round % 2; at + 1 < width; at += 2) {
      const Tensor lower = minimum(values[at], values[at + 1]);
      values[at + 1] = maximum(values[at], values[at + 1]);
      values[at] = lower;
    }
  }
  return values[width / 2];
}

/// Whether `next` starts a word, or goes on with the `word` before it. Neither is empty.
bool starts_word(std::string_view word, std::string_view next, bool has_spaces) {
  if (word.find_first_not_of(' ') == std::string_view::npos) return false;
  std::size_t at = 0;
  const char32_t first = utf8::next(next, at);
  if (has_spaces) return unicode::is_space(first);
  return !unicode::is_punctuation(first) && !unicode::is_mark(first);
}

}  // namespace

Tensor alignment_scores(const Tensor& weights, const Tensor& extent, std::int64_t filter_width) {
  const Tensor places = arange(weights.size(1), int32, weights.device()) - extent.select(0, 0);
  const Tensor count = extent.select(0, 1);
  const Tensor counts = logical_and(places >= 0, places < count).unsqueeze(1);
  const auto mean_of = [&](const Tensor& x) {
    return sum(where(counts, x, 0.0), 1, true) / count.to(float32);
  };
  const Tensor centred = weights - mean_of(weights);
  // No token may attend to a frame at all.
  const Tensor standardised = centred * rsqrt(maximum(mean_of(centred * centred), 1e-30));
  return mean(median_filter(standardised, extent.select(0, 2) - 1, filter_width), 0);
}

std::vector<std::int64_t> warp(std::span<const float> scores, std::int64_t frames) {
  enum class Move : std::uint8_t { both, token, frame };
  const std::int64_t tokens = std::ssize(scores) / frames;
  std::vector<Move> moves(scores.size());
  // The best sums for the last token and for this one. Entry 0 is before the first frame.
  std::vector<float> above(frames + 1, -INFINITY);
  std::vector<float> sums(frames + 1, -INFINITY);
  above[0] = 0;
  for (std::int64_t token = 0; token < tokens; ++token) {
    sums[0] = -INFINITY;
    for (std::int64_t frame = 0; frame < frames; ++frame) {
      std::pair best{sums[frame], Move::frame};
      if (above[frame + 1] > best.first) best = {above[frame + 1], Move::token};
      if (above[frame] > best.first) best = {above[frame], Move::both};
      sums[frame + 1] = best.first + scores[token * frames + frame];
      moves[token * frames + frame] = best.second;
    }
    std::swap(above, sums);
  }

  std::vector<std::int64_t> starts(tokens);
  for (std::int64_t token = tokens - 1, frame = frames - 1; token >= 0 && frame >= 0;) {
    starts[token] = frame;
    const Move move = moves[token * frames + frame];
    if (move != Move::frame) --token;
    if (move != Move::token) --frame;
  }
  return starts;
}

std::vector<WordTokens> split_words(const Tokenizer& tokenizer,
                                    std::span<const std::int32_t> tokens,
                                    std::string_view language) {
  const bool has_spaces = std::ranges::count(unspaced_languages, language) == 0;
  std::vector<WordTokens> words;
  for (std::size_t count = 1; count <= tokens.size(); ++count) {
    const std::string text = tokenizer.decode(tokens.first(count));
    // A token may end in the middle of a character.
    if (count < tokens.size() && (text.empty() || text.ends_with(utf8::replacement))) continue;
    if (words.empty() || (!text.empty() && starts_word(words.back().text, text, has_spaces))) {
      words.emplace_back();
    }
    words.back().text += text;
    words.back().count += count;
    tokens = tokens.subspan(std::exchange(count, 0));
  }
  return words;
}

}  // namespace tenslet::models
