// A compiled step has fixed shapes and addresses, but each token belongs at a new place in the
// cache. So a step writes its token into slot 0, and attends to that slot and the earlier tokens'
// under a mask: with one query, the keys' order does not matter. One copy then files all the
// layers' slots.
#include "engine/cached_decoder.hpp"

#include <algorithm>
#include <bit>

#include <tenslet/compile.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

/// Steps are compiled for this many slots, and for each doubling of it.
constexpr std::uint64_t fewest_slots = 128;

}  // namespace

Tensor attend_by_head(const Tensor& queries, const Tensor& keys_and_values, std::int64_t heads,
                      const AttentionOptions& options) {
  const std::int64_t batch = queries.rank() == 3 ? queries.size(0) : 1;
  const std::int64_t width = queries.size(-1);
  const auto by_head = [&](const Tensor& x) {
    return x.reshape({batch, x.size(-2), heads, width / heads}).transpose(1, 2);
  };
  const Tensor result = attention(by_head(queries), by_head(keys_and_values.slice(-1, 0, width)),
                                  by_head(keys_and_values.slice(-1, width)), options);
  return result.transpose(1, 2).reshape(queries.shape());
}

CachedDecoder::CachedDecoder(const Sizes& sizes, DType dtype, Device device, Model model)
    : sizes_(sizes),
      model_(std::move(model)),
      // Masked slots are still multiplied by their zero weights, so they must be finite.
      memory_(zeros({sizes.layers, (3 + 2 * sizes.positions) * sizes.width}, dtype, device)),
      slots_(memory_.slice(1, sizes.width).reshape({sizes.layers, -1, 2 * sizes.width})),
      compiled_step_(compile([this](const Tensor& input, std::int64_t slot_count) {
        return step(input, slot_count);
      })) {}

Tensor CachedDecoder::feed(std::span<const std::int32_t> tokens) {
  const std::int64_t room = sizes_.positions - length_;
  if (tokens.empty() || std::ssize(tokens) > room) {
    fail<ArgumentError>("feed: expected 1 to {} more tokens, but got {}", room, tokens.size());
  }
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= sizes_.vocabulary) {
      fail<ArgumentError>("feed: expected tokens in [0, {}), but got {}", sizes_.vocabulary, token);
    }
  }
  const NoGradScope no_grad;
  const Tensor input = upload(tokens);
  Tensor logits = tokens.size() == 1 ? feed_one(input) : feed_many(input);
  length_ += std::ssize(tokens);
  return logits;
}

void CachedDecoder::rewind(std::int64_t length) {
  if (length < 0 || length > length_) {
    fail<ArgumentError>("rewind: expected a length from 0 to {}, but got {}", length_, length);
  }
  // What is forgotten may have overflowed, and a mask does not hide that.
  if (length < length_) {
    slots_.slice(1, 1 + length, 1 + length_).copy_(zeros({}, memory_.dtype(), memory_.device()));
  }
  length_ = length;
}

Tensor CachedDecoder::upload(std::span<const std::int32_t> tokens) const {
  std::vector<std::int32_t> input(tokens.begin(), tokens.end());
  for (std::int64_t at = 0; at < std::ssize(tokens); ++at) {
    input.push_back(static_cast<std::int32_t>(length_ + at));
  }
  return tensor(input, Shape{2, std::ssize(tokens)}, memory_.device());
}

Tensor CachedDecoder::run(const Tensor& input, const Attend& attend) const {
  return model_(input.select(0, 0), input.select(0, 1), attend).select(0, 0).to(float32);
}

Tensor CachedDecoder::step(const Tensor& input, std::int64_t slot_count) const {
  const Tensor mask = arange(slot_count, int32, input.device()) <= input.select(0, 1);
  return run(input, [&](std::int64_t layer, const Tensor& packed) {
    // A layer's query lies just before its slot 0, so the projection writes all three at once.
    const Tensor fresh = memory_.slice(0, layer, layer + 1).slice(1, 0, 3 * sizes_.width);
    fresh.copy_(packed);
    return attend_by_head(fresh.slice(1, 0, sizes_.width),
                          slots_.select(0, layer).slice(0, 0, slot_count), sizes_.heads,
                          {.mask = mask});
  });
}

Tensor CachedDecoder::feed_one(const Tensor& input) const {
  const auto wanted =
      std::bit_ceil(std::max(fewest_slots, static_cast<std::uint64_t>(length_ + 1)));
  Tensor logits =
      compiled_step_(input, std::min(static_cast<std::int64_t>(wanted), slots_.size(1)));
  slots_.select(1, 1 + length_).copy_(slots_.select(1, 0));
  return logits;
}

Tensor CachedDecoder::feed_many(const Tensor& input) const {
  return run(input, [&](std::int64_t layer, const Tensor& packed) {
    const Tensor cached = slots_.select(0, layer).slice(0, 1, 1 + length_ + input.size(1));
    cached.slice(0, length_).copy_(packed.slice(1, sizes_.width));
    return attend_by_head(packed.slice(1, 0, sizes_.width), cached, sizes_.heads,
                          {.causal = Causal::bottom_right});
  });
}

}  // namespace tenslet::models
