// Which tokens Whisper may generate next.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <tenslet/tensor.hpp>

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

  /// Whether the text says the same thing over and over, as greedy decoding is prone to.
  bool is_repetitive(std::span<const std::int32_t> generated) const;
};

/// Applies TokenRules on the device, to a batch of texts. It is called for each step in turn, and
/// remembers what it needs of each row's earlier tokens.
class TokenFilter {
 public:
  TokenFilter(const TokenRules& rules, std::int64_t vocabulary, std::int64_t most_rows,
              Device device);

  /// Starts a new batch, from the tokens that each row has generated so far.
  void load(std::span<const std::span<const std::int32_t>> generated) const;

  /// Sets to minus infinity the `logits` [rows, vocabulary] of what may not come next. `generated`
  /// [rows] counts the tokens since the prompt, and `last` [rows] is the latest token.
  Tensor operator()(const Tensor& logits, const Tensor& last, const Tensor& generated,
                    bool timestamps) const;

 private:
  Tensor order_timestamps(const Tensor& logits, const Tensor& last, const Tensor& generated) const;

  TokenRules rules_;
  /// For each token, how many must have been generated before it may be.
  Tensor earliest_;
  /// For each token before the timestamps, whether it is suppressed, text or special.
  Tensor kinds_;
  /// [most rows, 1]. Of the tokens before `last`: whether the latest is text, and the latest
  /// timestamp or else zero.
  Tensor was_text_;
  Tensor latest_;
};

}  // namespace tenslet::models
