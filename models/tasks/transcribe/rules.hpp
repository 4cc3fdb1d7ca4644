// Which tokens Whisper may generate next.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tenslet::models {

/// Ids run: text, `end`, the other special tokens, `no_timestamps`, and then the timestamps.
struct TokenRules {
  std::int32_t end = 0;
  std::int32_t no_timestamps = 0;
  std::vector<std::int32_t> suppressed{};
  /// For the first token after the prompt alone.
  std::vector<std::int32_t> suppressed_at_first{};
  /// In timestamps' steps of 20 ms.
  std::optional<std::int64_t> latest_first_timestamp{};

  std::int32_t first_timestamp() const { return no_timestamps + 1; }

  /// Sets to minus infinity the logits of what may not follow the tokens `generated` since the
  /// prompt.
  void apply(std::span<float> logits, std::span<const std::int32_t> generated,
             bool timestamps) const;

  /// Whether the text says the same thing over and over, as greedy decoding is prone to.
  bool is_repetitive(std::span<const std::int32_t> generated) const;
};

double log_sum_exp(std::span<const float> logits);

}  // namespace tenslet::models
