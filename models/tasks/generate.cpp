// Generating text with a cache of keys and values.
#include <algorithm>

#include <tenslet/models/gpt2.hpp>

#include "engine/cached_decoder.hpp"
#include "fail.hpp"

namespace tenslet::models {

struct Gpt2::Decoder::State : CachedDecoder {
  using CachedDecoder::CachedDecoder;
};

Gpt2::Decoder::Decoder(const Gpt2& model) {
  const Gpt2Config& config = model.config_;
  const auto next = [model](const Tensor& ids, const Tensor& positions, const Attend& attend) {
    const Tensor x = embedding(ids, model.words_) + embedding(positions, model.positions_);
    return model.logits(model.transform(x, attend, 0).slice(0, -1));
  };
  const CachedDecoder::Sizes sizes{config.vocabulary, config.positions, config.width, config.layers,
                                   config.heads};
  state_ = std::make_shared<State>(sizes, model.words_.dtype(), model.words_.device(), next);
}

Tensor Gpt2::Decoder::feed(std::span<const std::int32_t> tokens) { return state_->feed(tokens); }

std::int64_t Gpt2::Decoder::length() const { return state_->length(); }

void Gpt2::Decoder::rewind(std::int64_t length) { state_->rewind(length); }

std::vector<std::int32_t> generate(const Gpt2& model, std::span<const std::int32_t> prompt,
                                   std::int64_t max_tokens, const SamplingOptions& sampling,
                                   const std::function<bool(std::int32_t)>& on_token) {
  const Gpt2Config& config = model.config();
  std::vector<std::int32_t> input(prompt.begin(), prompt.end());
  if (input.empty() && config.start_token) input = {*config.start_token};
  if (input.empty())
    fail<ArgumentError>("generate: this model has no start token, so it needs a prompt");
  if (max_tokens < 0 || max_tokens > config.positions - std::ssize(input)) {
    fail<ArgumentError>(
        "generate: the model holds {} tokens in all, but the prompt has {} and {} more were asked "
        "for",
        config.positions, input.size(), max_tokens);
  }

  Sampler sample(sampling);
  Gpt2::Decoder decoder(model);
  std::vector<std::int32_t> tokens;
  while (std::ssize(tokens) < max_tokens) {
    const std::int32_t token = sample(decoder.feed(input).to_vector<float>());
    tokens.push_back(token);
    input = {token};
    if ((on_token && !on_token(token)) || std::ranges::count(config.end_tokens, token) > 0) break;
  }
  return tokens;
}

}  // namespace tenslet::models
