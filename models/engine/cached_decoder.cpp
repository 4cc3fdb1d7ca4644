// A compiled step has fixed shapes and addresses, but each token belongs at a new place in the
// cache. So a step writes its token into slot 0, and attends to that slot and the earlier tokens'
// under a mask: with one query, the keys' order does not matter. One copy then files all the
// layers' slots.
#include "engine/cached_decoder.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include <tenslet/compile.hpp>

#include "fail.hpp"
#include "layers/parts.hpp"

namespace tenslet::models {
namespace {

/// Steps are compiled for this many slots, and for each doubling of it.
constexpr std::uint64_t fewest_slots = 128;

}  // namespace

CachedDecoder::CachedDecoder(CausalLM::Spec spec, DType dtype, Device device, Forward forward)
    : spec_(std::move(spec)),
      forward_(std::move(forward)),
      query_width_(spec_.heads * spec_.head_dim),
      kv_width_(2 * spec_.kv_heads * spec_.head_dim),
      // Masked slots are still multiplied by their zero weights, so they must be finite.
      memory_(
          zeros({spec_.layers, query_width_ + (1 + spec_.positions) * kv_width_}, dtype, device)),
      slots_(
          memory_.slice(1, query_width_).reshape({spec_.layers, 1 + spec_.positions, kv_width_})),
      compiled_step_(compile([this](const Tensor& input, std::int64_t slot_count) {
        return step(input, slot_count);
      })) {}

Tensor CachedDecoder::feed(std::span<const std::int32_t> tokens) {
  const std::int64_t room = spec_.positions - length_;
  if (tokens.empty() || std::ssize(tokens) > room) {
    fail<ArgumentError>("feed: expected 1 to {} more tokens, but got {}", room, tokens.size());
  }
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= spec_.vocabulary) {
      fail<ArgumentError>("feed: expected tokens in [0, {}), but got {}", spec_.vocabulary, token);
    }
  }
  const NoGradScope no_grad;
  const Tensor input = upload(tokens);
  Tensor logits = tokens.size() == 1 ? decode(input) : prefill(input);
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

Tensor CachedDecoder::run(const Tensor& input, decltype(KvCache::attend) attend) const {
  const KvCache cache{
      .positions = input.select(0, 1), .attend = std::move(attend), .head_dim = spec_.head_dim};
  return forward_(input.select(0, 0), cache).select(0, 0).to(float32);
}

Tensor CachedDecoder::step(const Tensor& input, std::int64_t slot_count) const {
  const Tensor mask = arange(slot_count, int32, input.device()) <= input.select(0, 1);
  // A layer's query lies just before its slot 0, so the projection writes all three at once.
  const Tensor newest = memory_.slice(1, 0, query_width_ + kv_width_);
  const Tensor visible = slots_.slice(1, 0, slot_count);
  return run(input, [=, width = query_width_, dim = spec_.head_dim](std::int64_t layer,
                                                                    const Tensor& qkv) {
    const Tensor fresh = newest.select(0, layer).unsqueeze(0);
    fresh.copy_(qkv);
    return attend_by_head(fresh.slice(1, 0, width), visible.select(0, layer), dim, {.mask = mask});
  });
}

Tensor CachedDecoder::decode(const Tensor& input) const {
  const auto wanted =
      std::bit_ceil(std::max(fewest_slots, static_cast<std::uint64_t>(length_ + 1)));
  Tensor logits =
      compiled_step_(input, std::min(static_cast<std::int64_t>(wanted), slots_.size(1)));
  slots_.select(1, 1 + length_).copy_(slots_.select(1, 0));
  return logits;
}

Tensor CachedDecoder::prefill(const Tensor& input) const {
  const Tensor visible = slots_.slice(1, 1, 1 + length_ + input.size(1));
  return run(input, [=, width = query_width_, dim = spec_.head_dim](std::int64_t layer,
                                                                    const Tensor& qkv) {
    const Tensor cached = visible.select(0, layer);
    cached.slice(0, -qkv.size(0)).copy_(qkv.slice(1, width));
    return attend_by_head(qkv.slice(1, 0, width), cached, dim, {.causal = Causal::bottom_right});
  });
}

}  // namespace tenslet::models
