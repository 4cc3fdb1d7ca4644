// Drawing tokens on the device. Every setting is a tensor, so one compiled step serves any request.
#pragma once

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// Each has an entry for each row of the logits.
struct SampleSettings {
  /// float32. Zero takes the likeliest token, and the first of equals.
  Tensor temperature;
  /// int32. Keeps that many of the likeliest tokens, or with zero all of them.
  Tensor top_k;
  /// float32. Of those, keeps the fewest whose probabilities add up to this.
  Tensor top_p;
  /// float32. Of those, keeps the ones that are at least this share as likely as the likeliest.
  Tensor min_p;
  /// int32 [rows, 2]: the two halves of a seed.
  Tensor seed;
  /// int32. Which of the seed's draws this is.
  Tensor counter;
};

/// Draws a token for each row of float `logits` [rows, vocabulary], as int32 [rows]. Tokens with
/// equal logits are kept or dropped together. A row's token depends on that row alone. It is -1 if
/// the row has a NaN, or its largest logit is not finite, or one of its first four settings is
/// negative or NaN. The vocabulary has at most 2^20 tokens.
TENSLET_API Tensor sample(const Tensor& logits, const SampleSettings& settings);

}  // namespace tenslet
