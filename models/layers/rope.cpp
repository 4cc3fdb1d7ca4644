#include "layers/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>

#include "fail.hpp"

namespace tenslet::models {
namespace {

constexpr double turn = 2 * std::numbers::pi;

void require_above(std::string_view setting, double value, double least) {
  if (std::isfinite(value) && value > least) return;
  fail<ArgumentError>("RoPE: {} must be above {}, but is {}", setting, least, value);
}

void require_factors(std::string_view setting, const std::vector<double>& factors,
                     std::int64_t pairs) {
  if (std::ssize(factors) != pairs) {
    fail<ArgumentError>("RoPE: {} must have an entry for each of {} frequencies, but has {}",
                        setting, pairs, factors.size());
  }
  for (const double factor : factors) require_above(setting, factor, 0);
}

/// Gives the number of a head's columns that are turned.
std::int64_t checked_columns(const RopeConfig& rope, std::int64_t head_dim) {
  const double share = rope.partial_rotary_factor;
  const auto columns = share > 0 && share <= 1
                           ? static_cast<std::int64_t>(static_cast<double>(head_dim) * share)
                           : 0;
  if (columns == 0 || columns % 2 != 0) {
    fail<ArgumentError>(
        "RoPE turns pairs of columns, but a partial_rotary_factor of {} leaves {} of a head's {}",
        share, columns, head_dim);
  }
  require_above("theta", rope.theta, 1);
  require_above("factor", rope.factor, 0);
  if (rope.scaling == RopeScaling::none || rope.scaling == RopeScaling::linear) return columns;

  require_above("the original context", static_cast<double>(rope.original_positions), 1);
  require_above("attention_factor", attention_factor_of(rope), 0);
  if (rope.scaling == RopeScaling::llama3) {
    require_above("low_freq_factor", rope.low_freq_factor, 0);
    // With the two equal, no frequency lies between them.
    if (rope.high_freq_factor != rope.low_freq_factor) {
      require_above("high_freq_factor", rope.high_freq_factor, rope.low_freq_factor);
    }
  } else if (rope.scaling == RopeScaling::yarn) {
    require_above("beta_fast", rope.beta_fast, 0);
    require_above("beta_slow", rope.beta_slow, 0);
  } else {
    require_factors("short_factor", rope.short_factor, columns / 2);
    require_factors("long_factor", rope.long_factor, columns / 2);
  }
  return columns;
}

/// From 0 at `low` and below, to 1 at `high` and above.
double ramp(double value, double low, double high) {
  if (low == high) return value > low ? 1 : 0;
  return std::clamp((value - low) / (high - low), 0.0, 1.0);
}

/// Pairs that turn many times within the original context keep their frequency, and those that turn
/// seldom are slowed by the whole factor. This gives the share of the slowed frequency.
double llama3_share(const RopeConfig& rope, double frequency) {
  const double turns = static_cast<double>(rope.original_positions) * frequency / turn;
  return 1 - ramp(turns, rope.low_freq_factor, rope.high_freq_factor);
}

/// The same, but the share is linear in the pair's number.
double yarn_share(const RopeConfig& rope, double pair, double columns) {
  const auto pair_with = [&](double turns) {
    return columns / 2 * std::log(static_cast<double>(rope.original_positions) / (turns * turn)) /
           std::log(rope.theta);
  };
  const double low = pair_with(rope.beta_fast);
  const double high = pair_with(rope.beta_slow);
  return ramp(pair, std::max(rope.truncate ? std::floor(low) : low, 0.0),
              std::min(rope.truncate ? std::ceil(high) : high, columns - 1));
}

double frequency_of(const RopeConfig& rope, std::int64_t pair, std::int64_t columns,
                    bool is_long_text) {
  const double plain =
      std::pow(rope.theta, -2 * static_cast<double>(pair) / static_cast<double>(columns));
  const double slowed = plain / rope.factor;
  switch (rope.scaling) {
    case RopeScaling::linear:
      return slowed;
    case RopeScaling::llama3:
      return std::lerp(plain, slowed, llama3_share(rope, plain));
    case RopeScaling::yarn:
      return std::lerp(plain, slowed,
                       yarn_share(rope, static_cast<double>(pair), static_cast<double>(columns)));
    case RopeScaling::longrope:
      return plain / (is_long_text ? rope.long_factor : rope.short_factor)[pair];
    case RopeScaling::none:
      break;
  }
  return plain;
}

}  // namespace

std::vector<float> rope_frequencies(const RopeConfig& rope, std::int64_t head_dim,
                                    bool is_long_text) {
  const std::int64_t columns = checked_columns(rope, head_dim);
  std::vector<float> frequencies(columns / 2);
  for (std::int64_t pair = 0; pair < columns / 2; ++pair) {
    frequencies[pair] = static_cast<float>(frequency_of(rope, pair, columns, is_long_text));
  }
  return frequencies;
}

double yarn_attention_factor(double factor, double weight) {
  return factor > 1 ? 1 + 0.1 * weight * std::log(factor) : 1;
}

double attention_factor_of(const RopeConfig& rope) {
  if (rope.scaling != RopeScaling::yarn && rope.scaling != RopeScaling::longrope) return 1;
  if (rope.attention_factor) return *rope.attention_factor;
  if (rope.scaling == RopeScaling::yarn) return yarn_attention_factor(rope.factor);
  const double original = std::log(static_cast<double>(rope.original_positions));
  return std::sqrt(1 + std::max(std::log(rope.factor), 0.0) / original);
}

bool depends_on_length(const RopeConfig& rope) {
  return rope.scaling == RopeScaling::longrope && rope.short_factor != rope.long_factor;
}

Rotation rotation_at(const Tensor& positions, const Tensor& text_lengths, const RopeConfig& rope,
                     std::int64_t head_dim) {
  const auto upload = [&](bool is_long_text) {
    return tensor(rope_frequencies(rope, head_dim, is_long_text), {}, positions.device());
  };
  // A row's angles serve all its heads.
  const auto by_token = [](const Tensor& values) {
    return (values.rank() == 2 ? values.unsqueeze(1) : values).unsqueeze(-1);
  };
  Tensor frequencies = upload(false);
  if (depends_on_length(rope)) {
    // At the angles' own shape, the comparison fuses with them.
    Shape shape = by_token(positions).shape();
    shape[-1] = frequencies.size(0);
    const Tensor lengths = by_token(text_lengths).expand(shape);
    frequencies = where(lengths > rope.original_positions, upload(true), frequencies);
  }
  const Tensor angles = by_token(positions) * frequencies;
  const double factor = attention_factor_of(rope);
  if (factor == 1) return {cos(angles), sin(angles)};
  return {cos(angles) * factor, sin(angles) * factor};
}

}  // namespace tenslet::models
