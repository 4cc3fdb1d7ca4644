// A causal transformer as the engine sees it, whatever its class.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include <tenslet/models/causal_lm.hpp>

namespace tenslet::models {

struct Sequence;

/// Its functions but `on_batch` are traced, so what they read must change only in place.
struct DecoderModel {
  CausalLM::Spec spec;
  DType dtype = float32;
  Device device;
  /// New tokens [tokens] give [tokens, width].
  std::function<Tensor(const Tensor& ids, const KvCache& cache)> hidden_states;
  /// [rows, width] give [rows, vocabulary].
  std::function<Tensor(const Tensor& hidden)> logits;
  /// If there is one, it applies the model's own rules to float32 logits before they are sampled.
  /// For each row it is given the last token, and how many have been generated.
  std::function<Tensor(const Tensor& logits, const Tensor& last, const Tensor& generated)> rules{};
  /// If there is one, it is told the sequence in each row before a new batch runs, so that it can
  /// upload what the functions above keep for each row. All their tokens are known by then.
  std::function<void(std::span<const Sequence* const> rows)> on_batch{};
  /// Whether prompts too go a token at a time, so that every step has one token in each row.
  bool one_token_per_step = false;

  /// The result refers to `model`, which must outlive it.
  static DecoderModel of(const CausalLM& model);
};

/// Whether a text of this length is past the model's `original_positions`.
inline bool is_long(const CausalLM::Spec& spec, std::int64_t length) {
  return spec.original_positions && length > *spec.original_positions;
}

/// Throws ArgumentError, naming `operation`, if one of the tokens is not.
void require_in_vocabulary(std::string_view operation, std::span<const std::int32_t> tokens,
                           const CausalLM::Spec& spec);

}  // namespace tenslet::models
