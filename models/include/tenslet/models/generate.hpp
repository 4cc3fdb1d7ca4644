#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/causal_lm.hpp>

namespace tenslet::models {

/// For what is left out, `generate` takes the model's own setting if it has one.
struct TENSLET_API SamplingOptions {
  /// Zero takes the likeliest token. By default 1.
  std::optional<double> temperature{};
  /// Keeps that many of the likeliest tokens, or with zero all of them. By default 50.
  std::optional<std::int64_t> top_k{};
  /// Of those, keeps the fewest whose probabilities add up to this. By default 1.
  std::optional<double> top_p{};
  std::uint64_t seed = 0;
  /// Of those, keeps the ones that are at least this share as likely as the likeliest. By default
  /// 0.
  std::optional<double> min_p{};

  /// Divides the positive logits of the tokens in the text so far, and multiplies the negative
  /// ones. By default 1.
  std::optional<double> repetition_penalty{};
  /// Is subtracted from the logit of each token that has been generated.
  double presence_penalty = 0;
  /// The same, once for each time that it has.
  double frequency_penalty = 0;
  /// Is added to those tokens' logits. Minus infinity bans a token.
  std::map<std::int32_t, double> logit_bias{};

  /// Throws ArgumentError if a setting is out of range.
  void validate() const;
};

/// Picks tokens as `generate` does, for a loop of your own.
class TENSLET_API Sampler {
 public:
  /// Throws ArgumentError if a setting is out of range, or is a penalty or a bias.
  explicit Sampler(const SamplingOptions& options = {});

  /// Draws from float logits [vocabulary], on their device. Throws Error if a logit is NaN, or the
  /// largest is not finite.
  std::int32_t operator()(const Tensor& logits);
  std::int32_t operator()(std::span<const float> logits);

 private:
  SamplingOptions options_;
  /// The options, as the last device was given them.
  std::tuple<Tensor, Tensor> settings_;
  std::uint32_t draws_ = 0;
};

/// Continues `prompt` by up to `max_tokens`, as the model's GenerationSettings say, and returns the
/// new tokens. It stops after an end token, or when `on_token`, which sees each as it comes,
/// returns false. Throws ArgumentError at once if they might not all fit the model's positions, and
/// UnsupportedError if one of those settings is not implemented. It is an Engine with one
/// request, and the model keeps its compiled steps for the next call.
TENSLET_API std::vector<std::int32_t> generate(
    const CausalLM& model, std::span<const std::int32_t> prompt, std::int64_t max_tokens,
    const SamplingOptions& sampling = {}, const std::function<bool(std::int32_t)>& on_token = {});

}  // namespace tenslet::models
