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
      compiled_step_(compile([this](const Tensor& input, std::int64_t slot_count) {
        return step(input, slot_count);
      })) {
  for (std::int64_t at = 0; at < 2 * spec_.layers; ++at) {
    caches_.push_back(empty({1, spec_.kv_heads, spec_.positions, spec_.head_dim}, dtype, device));
  }
}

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
  const auto wanted = std::bit_ceil(std::max<std::uint64_t>(fewest_slots, length_ + tokens.size()));
  const auto slots = static_cast<std::int64_t>(wanted);
  Tensor logits = tokens.size() == 1 ? compiled_step_(input, slots) : step(input, slots);
  length_ += std::ssize(tokens);
  return logits;
}

void CachedDecoder::rewind(std::int64_t length) {
  if (length < 0 || length > length_) {
    fail<ArgumentError>("rewind: expected a length from 0 to {}, but got {}", length_, length);
  }
  length_ = length;
}

Tensor CachedDecoder::upload(std::span<const std::int32_t> tokens) const {
  std::vector<std::int32_t> input(tokens.begin(), tokens.end());
  for (std::int64_t at = 0; at < std::ssize(tokens); ++at) {
    input.push_back(static_cast<std::int32_t>(length_ + at));
  }
  return tensor(input, Shape{2, std::ssize(tokens)}, caches_.front().device());
}

Tensor CachedDecoder::step(const Tensor& input, std::int64_t slot_count) const {
  const Tensor positions = input.select(0, 1);
  KvCache cache{.positions = positions,
                .text_lengths = (positions.slice(0, -1) + 1).expand(positions.shape()),
                .lengths = positions.slice(0, 0, 1)};
  for (std::int64_t layer = 0; layer < spec_.layers; ++layer) {
    cache.keys.push_back(caches_[layer].slice(2, 0, slot_count));
    cache.values.push_back(caches_[spec_.layers + layer].slice(2, 0, slot_count));
  }
  return forward_(input.select(0, 0), cache).select(0, 0).to(float32);
}

}  // namespace tenslet::models
