// RoPE, and attention with a KV cache, with its composite.
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include <tenslet/decoding.hpp>
#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ir/indexer.hpp"
#include "ops/attention.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

constexpr std::string_view name = "attention_with_kv_cache";
/// The composite takes this many tokens at a time, so that its memory grows linearly.
constexpr std::int64_t mask_rows = 256;

/// The arguments of `attention_with_kv_cache`, with its defaults filled in.
struct Call {
  const Tensor& q;
  const Tensor& k;
  const Tensor& v;
  const Tensor& key_cache;
  const Tensor& value_cache;
  const Tensor& lengths;
  float scale;
  std::int32_t window;
};

void require_cache(std::string_view argument, const Tensor& cache, const Tensor& fresh) {
  ops::require_same_device(name, fresh, cache);
  require(cache.dtype() == fresh.dtype(), "{}: the {} must be {}, as q is, but is {}", name,
          argument, fresh.dtype(), cache.dtype());
  Shape shape = fresh.shape();
  if (cache.rank() == 4) shape[2] = cache.size(2);
  require(cache.shape() == shape && shape[2] >= fresh.size(2),
          "{}: the {} must be like {} but for its capacity, which holds the tokens, but is {}",
          name, argument, fresh.shape(), cache.shape());
  require(!autograd::needs(cache), "{}: the {} must not require a gradient", name, argument);
}

void require_operands(const Call& call) {
  const auto& [q, k, v, key_cache, value_cache, lengths, scale, window] = call;
  require(k.shape() == v.shape() && k.size(2) == q.size(2),
          "{}: q, k and v must have the same tokens and dim, but are {}, {} and {}", name,
          q.shape(), k.shape(), v.shape());
  require_cache("key cache", key_cache, k);
  require_cache("value cache", value_cache, v);
  require(key_cache.size(2) == value_cache.size(2),
          "{}: the caches must have one capacity, but are {} and {}", name, key_cache.shape(),
          value_cache.shape());
  require_writable(name, std::array{key_cache, value_cache});
  ops::require_same_device(name, q, lengths);
  require(lengths.dtype() == int32 && lengths.shape() == Shape{q.size(0)},
          "{}: lengths must be int32 [{}], but are {} {}", name, q.size(0), lengths.dtype(),
          lengths.shape());
}

/// Says whether the device has a kernel for it.
bool try_primitive(const Call& call, const Tensor& result) {
  if (call.q.size(2) != 1) return false;
  const std::array inputs{call.q.squeeze(2), call.k.squeeze(2), call.v.squeeze(2),
                          call.lengths,      call.key_cache,    call.value_cache};
  return try_dispatch(name, ir::CachedAttention{current_settings().path}, inputs,
                      std::array{result.squeeze(2), call.key_cache, call.value_cache},
                      std::array{ir::word(call.scale), ir::word(call.window)});
}

/// Whether each sequence's `positions` [batch, tokens] are all among the `slots`, as [batch, 1].
/// The others are reported.
Tensor check_positions(const Tensor& positions, const Tensor& slots) {
  const Tensor found = empty(positions.shape(), int32, positions.device());
  const Tensor source = slots.expand({positions.size(0), positions.size(1), slots.size(0)});
  dispatch(name, ir::Gather{}, std::array{source, positions}, {&found, 1},
           std::array{static_cast<ir::Word>(ir::Indexer::kv_cache)});
  return min(found == positions, 1, true);
}

/// Its cost is that of the cache's capacity.
void run_composite(const Call& call, const Tensor& result) {
  const Device device = call.q.device();
  const std::int64_t tokens = call.q.size(2);
  const Tensor slots = arange(call.key_cache.size(2), int32, device);
  const Tensor positions = call.lengths.unsqueeze(1) + arange(tokens, int32, device);
  const Tensor fits = check_positions(positions, slots);
  const auto by_slot = [&](const Tensor& x) {
    return logical_and(fits, x).unsqueeze(1).unsqueeze(3);
  };

  // Which of the new tokens a slot is for, if it is for one.
  const Tensor token = slots - call.lengths.unsqueeze(1);
  const Tensor nearest = clamp(token, 0, tokens - 1);
  const Tensor sources = nearest.unsqueeze(1).unsqueeze(3).expand(call.key_cache.shape());
  const Tensor is_new = by_slot(token == nearest);
  const Tensor keys = where(is_new, gather(call.k, 2, sources), call.key_cache);
  const Tensor values = where(is_new, gather(call.v, 2, sources), call.value_cache);

  // A mask does not hide a NaN, which a slot that is not in use may hold.
  const Tensor is_live = by_slot(logical_and(token<tokens, token> - call.window));
  const Tensor live_keys = where(is_live, keys, 0);
  const Tensor live_values = where(is_live, values, 0);
  for (std::int64_t first = 0; first < tokens; first += mask_rows) {
    const Tensor age = positions.slice(1, first, first + mask_rows).unsqueeze(2) - slots;
    const Tensor mask = logical_and(age >= 0, age < call.window).unsqueeze(1);
    result.slice(2, first, first + mask_rows)
        .copy_(attention(call.q.slice(2, first, first + mask_rows), live_keys, live_values,
                         {.mask = mask, .scale = call.scale}));
  }
  call.key_cache.copy_(keys);
  call.value_cache.copy_(values);
}

Tensor attend(const Call& call) {
  const NoGradScope no_grad;
  const Tensor& q = call.q;
  Tensor result = ops::empty_in_order(q.shape(), {0, 2, 1, 3}, q.dtype(), q.device());
  if (result.numel() > 0 && !try_primitive(call, result)) run_composite(call, result);
  return result;
}

}  // namespace

Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  ops::require_float("rope", "x", x.dtype());
  for (const Tensor* table : {&cos, &sin}) {
    ops::require_float("rope", "each of cos and sin", table->dtype());
    ops::require_same_device("rope", x, *table);
  }
  require(
      x.rank() > 0 && cos.rank() > 0 && cos.shape() == sin.shape() &&
          2 * cos.size(-1) <= x.size(-1),
      "rope: expected x [..., dim], and cos and sin [..., pairs] with 2 * pairs <= dim, but got "
      "{}, {} and {}",
      x.shape(), cos.shape(), sin.shape());
  const std::int64_t pairs = cos.size(-1);
  const Tensor first = x.slice(-1, 0, pairs);
  const Tensor second = x.slice(-1, pairs, 2 * pairs);
  require(ops::broadcast_shape(first.shape(), cos.shape()) == first.shape(),
          "rope: cos and sin {} do not broadcast to the leading axes of x {}", cos.shape(),
          x.shape());
  return concat({(first * cos - second * sin).to(x.dtype()),
                 (second * cos + first * sin).to(x.dtype()), x.slice(-1, 2 * pairs)},
                -1);
}

Tensor attention_with_kv_cache(const Tensor& q, const Tensor& k, const Tensor& v,
                               const Tensor& key_cache, const Tensor& value_cache,
                               const Tensor& lengths, const KvCacheOptions& options) {
  constexpr std::int64_t widest = std::numeric_limits<std::int32_t>::max();
  ops::require_heads(name, q, k, v);
  const std::int64_t window = std::min(options.window.value_or(widest), widest);
  require(window > 0, "{}: the window must hold at least one token, but is {}", name, window);
  const Call call{q,
                  k,
                  v,
                  key_cache,
                  value_cache,
                  lengths,
                  ops::attention_scale(name, options.scale, q),
                  static_cast<std::int32_t>(window)};
  require_operands(call);

  Tensor result = attend(call);
  if (autograd::needs(q) || autograd::needs(k) || autograd::needs(v)) {
    autograd::set_history(result, autograd::refusal("a KV cache, which is for inference"));
  }
  return result;
}

}  // namespace tenslet
