// Decoding with a cache of keys and values.
//
// A compiled step has fixed shapes and addresses, but each token belongs at a new place in the
// cache. So a step writes its token into slot 0, and attends to that slot and the earlier tokens'
// under a mask: with one query, the keys' order does not matter. One copy then files all the
// layers' slots.
#include <algorithm>
#include <bit>

#include <tenslet/models/gpt2.hpp>
#include <tenslet/tenslet.hpp>

#include "fail.hpp"

namespace tenslet::models {

struct Gpt2::Decoder::State {
  /// Steps are compiled for this many slots, and for each doubling of it.
  static constexpr std::uint64_t fewest_slots = 128;

  explicit State(const Gpt2& source)
      : model(source),
        width(source.config_.width),
        heads(source.config_.heads),
        // Masked slots are still multiplied by their zero weights, so they must be finite.
        memory(zeros({source.config_.layers, (3 + 2 * source.config_.positions) * width},
                     source.words_.dtype(), source.words_.device())),
        slots(memory.slice(1, width).reshape({source.config_.layers, -1, 2 * width})) {}

  /// Queries [count, width] meet `cached` [keys, 2 * width].
  Tensor attend(const Tensor& queries, const Tensor& cached,
                const AttentionOptions& options) const {
    const auto by_head = [&](const Tensor& x) {
      return x.reshape({1, -1, heads, width / heads}).transpose(1, 2);
    };
    const Tensor result = attention(by_head(queries), by_head(cached.slice(1, 0, width)),
                                    by_head(cached.slice(1, width)), options);
    return result.transpose(1, 2).reshape({-1, width});
  }

  /// `input` holds the token and its position.
  Tensor step(const Tensor& input, std::int64_t slot_count) const {
    const Tensor position = input.slice(0, 1);
    const Tensor mask = arange(slot_count, int32, input.device()) <= position;
    const auto attend_to_cache = [&](std::int64_t layer, const Tensor& packed) {
      // A layer's query lies just before its slot 0, so the projection writes all three at once.
      const Tensor fresh = memory.slice(0, layer, layer + 1).slice(1, 0, 3 * width);
      fresh.copy_(packed);
      return attend(fresh.slice(1, 0, width), slots.select(0, layer).slice(0, 0, slot_count),
                    {.mask = mask});
    };
    const Tensor x =
        embedding(input.slice(0, 0, 1), model.words_) + embedding(position, model.positions_);
    return model.logits(model.transform(x, attend_to_cache, 0)).select(0, 0).to(float32);
  }

  Tensor feed_one(std::int32_t token) const {
    const std::vector input{token, static_cast<std::int32_t>(length)};
    const auto wanted =
        std::bit_ceil(std::max(fewest_slots, static_cast<std::uint64_t>(length + 1)));
    Tensor logits = compiled_step(tensor(input, {}, memory.device()),
                                  std::min(static_cast<std::int64_t>(wanted), slots.size(1)));
    slots.select(1, 1 + length).copy_(slots.select(1, 0));
    return logits;
  }

  Tensor feed_many(const std::vector<std::int32_t>& tokens) const {
    const std::int64_t end = length + std::ssize(tokens);
    const auto attend_to_cache = [&](std::int64_t layer, const Tensor& packed) {
      const Tensor cached = slots.select(0, layer).slice(0, 1, 1 + end);
      cached.slice(0, length).copy_(packed.slice(1, width));
      return attend(packed.slice(1, 0, width), cached, {.causal = Causal::bottom_right});
    };
    const Tensor x = embedding(tensor(tokens, {}, memory.device()), model.words_) +
                     model.positions_.slice(0, length, end);
    return model.logits(model.transform(x, attend_to_cache, 0).select(0, -1)).to(float32);
  }

  Gpt2 model;
  std::int64_t width;
  std::int64_t heads;
  Tensor memory;
  /// [layers, 1 + positions, keys and values].
  Tensor slots;
  std::int64_t length = 0;
  std::function<Tensor(const Tensor&, std::int64_t)> compiled_step = compile(
      [this](const Tensor& input, std::int64_t slot_count) { return step(input, slot_count); });
};

Gpt2::Decoder::Decoder(const Gpt2& model) : state_(std::make_shared<State>(model)) {}

std::int64_t Gpt2::Decoder::length() const { return state_->length; }

void Gpt2::Decoder::rewind(std::int64_t length) {
  if (length < 0 || length > state_->length) {
    fail<ArgumentError>("rewind: expected a length from 0 to {}, but got {}", state_->length,
                        length);
  }
  state_->length = length;
}

Tensor Gpt2::Decoder::feed(std::span<const std::int32_t> tokens) {
  const Gpt2Config& config = state_->model.config_;
  const std::int64_t room = config.positions - state_->length;
  if (tokens.empty() || std::ssize(tokens) > room) {
    fail<ArgumentError>("feed: expected 1 to {} more tokens, but got {}", room, tokens.size());
  }
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= config.vocabulary) {
      fail<ArgumentError>("feed: expected tokens in [0, {}), but got {}", config.vocabulary, token);
    }
  }
  const NoGradScope no_grad;
  Tensor logits = tokens.size() == 1 ? state_->feed_one(tokens[0])
                                     : state_->feed_many({tokens.begin(), tokens.end()});
  state_->length += std::ssize(tokens);
  return logits;
}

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
