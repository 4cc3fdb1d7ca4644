// A small random language model, and what it generates without the engine.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <tenslet/models/engine.hpp>

#include "io/scratch.hpp"
#include "ops/support.hpp"

namespace tenslet::testing {

class TinyLm : public models::CausalLM {
 public:
  static constexpr std::int64_t vocabulary = 37;
  static constexpr std::int64_t width = 32;

  TinyLm() { set_format({}, {}); }

  Spec spec() const override { return given; }

  /// A text past `original_positions` has all its positions' vectors turned round.
  Tensor hidden_states(const Tensor& ids,
                       const std::optional<models::KvCache>& cache) const override {
    ++*passes;
    const Tensor places = cache ? cache->positions : arange(ids.size(1), int32, ids.device());
    const auto length = static_cast<double>(ids.size(-1));
    const Tensor lengths = cache ? cache->text_lengths : full({1}, length, int32, ids.device());
    const Tensor sign = where(lengths > given.original_positions.value_or(INT32_MAX), -1, 1);
    const Tensor x = words(ids) + positions_(places) * sign.unsqueeze(1);
    return second_(first_(x, models::BlockContext{.cache = cache}),
                   models::BlockContext{.cache = cache, .layer = 1});
  }

  Tensor logits(const Tensor& hidden) const override { return head_(rms_norm(hidden)) * 4; }
  std::shared_ptr<CausalLM> share() const override { return std::make_shared<TinyLm>(*this); }

  Spec given{.vocabulary = vocabulary,
             .positions = 320,
             .layers = 2,
             .heads = 2,
             .kv_heads = 1,
             .head_dim = 16};
  /// How often its definition has run, which under `compile` is how often it was traced.
  std::shared_ptr<int> passes = std::make_shared<int>(0);
  nn::Child<nn::Embedding> words = add_child("words", nn::Embedding({vocabulary, width}));

 private:
  static models::TransformerBlock block() {
    return models::TransformerBlock({.width = width,
                                     .heads = 2,
                                     .kv_heads = 1,
                                     .hidden = width,
                                     .norm = models::Norm::rms,
                                     .bias = false,
                                     .causal = true,
                                     .deviation = 0.3});
  }

  nn::Child<> positions_ = add_child("positions", nn::Embedding({given.positions, width}));
  nn::Child<> first_ = add_child("first", block());
  nn::Child<> second_ = add_child("second", block());
  nn::Child<> head_ = add_child("head", nn::Linear({width, vocabulary}));
};

/// Texts of two `kind`s differ from their first token on. Token 0 is in none.
inline Ints text_of(int length, int kind = 0) {
  Ints tokens(length);
  for (int at = 0; at < length; ++at) tokens[at] = 1 + (kind + at * (at + kind) / 3) % 36;
  return tokens;
}

/// By the whole model, without a cache: row i has the logits after token i.
inline Tensor all_logits(const models::CausalLM& model, const Ints& text) {
  const NoGradScope no_grad;
  return model(tensor(text, Shape{1, std::ssize(text)}, model.device())).select(0, 0).to("cpu");
}

inline Ints joined(Ints first, const Ints& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Ints read_all(models::Generation generation) {
  Ints tokens;
  while (const std::optional token = generation.next()) tokens.push_back(token->id);
  return tokens;
}

inline Ints alone(const models::CausalLM& model, const models::Request& request) {
  return models::generate(model, request.prompt, request.max_tokens.value_or(0), request.sampling);
}

}  // namespace tenslet::testing
