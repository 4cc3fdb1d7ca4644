// RoPE, and attention with a KV cache.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

#include <tenslet/decoding.hpp>
#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/attention.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

constexpr std::string_view name = "attention_with_kv_cache";
constexpr std::int64_t least_page_size = 16;
/// Kernels count a sequence's slots, and a call's tokens, in 32 bits.
constexpr std::int64_t most_tokens = std::int64_t{1} << 29;

/// The arguments of `attention_with_kv_cache`.
struct Call {
  const Tensor& q;
  const Tensor& k;
  const Tensor& v;
  const Tensor& key_cache;
  const Tensor& value_cache;
  const Tensor& lengths;
  const KvCacheOptions& options;

  /// The number of sequences, once `starts` has been checked.
  std::int64_t batch() const { return options.starts ? options.starts->size(0) - 1 : q.size(0); }
};

void require_starts(const Tensor& starts, const Tensor& q) {
  ops::require_same_device(name, q, starts);
  require(starts.dtype() == int32 && starts.rank() == 1 && starts.numel() > 0,
          "{}: starts must be int32 [batch + 1], but are {} {}", name, starts.dtype(),
          starts.shape());
  require(q.size(0) == 1, "{}: with starts, q must have a batch of one, but is {}", name,
          q.shape());
}

void require_cache(std::string_view argument, const Tensor& cache, const Tensor& fresh) {
  ops::require_same_device(name, fresh, cache);
  require(cache.dtype() == fresh.dtype() || cache.dtype() == float8_e4m3,
          "{}: the {} must be {}, as q is, or {}, but is {}", name, argument, fresh.dtype(),
          float8_e4m3, cache.dtype());
  require(cache.rank() == 4 && cache.size(1) == fresh.size(1) && cache.size(3) == fresh.size(3),
          "{}: the {} must have the heads and the dim of {}, but is {}", name, argument,
          fresh.shape(), cache.shape());
  require(!autograd::needs(cache), "{}: the {} must not require a gradient", name, argument);
}

void require_pages(const Tensor& table, const Call& call) {
  ops::require_same_device(name, call.q, table);
  require(table.dtype() == int32 && table.rank() == 2 && table.size(0) == call.batch() &&
              table.size(1) > 0,
          "{}: the page table must be int32 [{}, pages of a sequence], but is {} {}", name,
          call.batch(), table.dtype(), table.shape());
  const Shape& shape = call.key_cache.shape();
  require(shape[0] > 0 && shape[2] >= least_page_size &&
              std::has_single_bit(static_cast<std::uint64_t>(shape[2])),
          "{}: the caches must have pages whose size is a power of two from {}, but are {}", name,
          least_page_size, shape);
}

void require_operands(const Call& call) {
  const auto& [q, k, v, key_cache, value_cache, lengths, options] = call;
  require(k.shape() == v.shape() && k.size(2) == q.size(2),
          "{}: q, k and v must have the same tokens and dim, but are {}, {} and {}", name,
          q.shape(), k.shape(), v.shape());
  if (options.starts) require_starts(*options.starts, q);
  require_cache("key cache", key_cache, k);
  require_cache("value cache", value_cache, v);
  require(key_cache.shape() == value_cache.shape() && key_cache.dtype() == value_cache.dtype(),
          "{}: the caches must be alike, but are {} {} and {} {}", name, key_cache.dtype(),
          key_cache.shape(), value_cache.dtype(), value_cache.shape());
  if (options.page_table) {
    require_pages(*options.page_table, call);
  } else {
    const std::int64_t least = options.starts ? 1 : q.size(2);
    require(key_cache.size(0) == call.batch() && key_cache.size(2) >= least,
            "{}: the caches must have a batch of {} and a capacity of at least {}, but are {}",
            name, call.batch(), least, key_cache.shape());
  }
  const std::int64_t pages = options.page_table ? options.page_table->size(1) : 1;
  require<UnsupportedError>(
      key_cache.size(2) <= most_tokens / pages && q.size(0) * q.size(2) <= most_tokens,
      "{}: a call and a sequence each hold at most {} tokens, but q is {} and a sequence has {} "
      "pages of {}",
      name, most_tokens, q.shape(), pages, key_cache.size(2));
  require_writable(name, std::array{key_cache, value_cache});
  ops::require_same_device(name, q, lengths);
  require(lengths.dtype() == int32 && lengths.shape() == Shape{call.batch()},
          "{}: lengths must be int32 [{}], but are {} {}", name, call.batch(), lengths.dtype(),
          lengths.shape());
}

/// int32 [count]. Inside `compile` it is a constant of the plan, and no step of each call.
Tensor multiples(std::int64_t step, std::int64_t count, Device device) {
  const EagerScope eager;
  const auto end = static_cast<double>(count * step);
  return arange(0, end, static_cast<double>(step), int32, device);
}

/// [batch, heads, tokens, dim] as [batch * tokens, heads, dim].
Tensor by_token(const Tensor& x) { return x.transpose(1, 2).reshape({-1, x.size(1), x.size(3)}); }

/// The inputs of `ir::CachedAttention`. Without a page table, each sequence has one page.
std::vector<Tensor> inputs_of(const Call& call) {
  const auto& [q, k, v, key_cache, value_cache, lengths, options] = call;
  const Tensor table = options.page_table ? *options.page_table
                                          : multiples(1, call.batch(), q.device()).unsqueeze(1);
  std::vector inputs{by_token(q), by_token(k), by_token(v), lengths, table, key_cache, value_cache};
  if (options.starts) {
    inputs.push_back(*options.starts);
  } else if (q.size(2) > 1) {
    inputs.push_back(multiples(q.size(2), call.batch() + 1, q.device()));
  }
  return inputs;
}

Tensor attend(const Call& call, float scale, std::int32_t window) {
  const NoGradScope no_grad;
  const Tensor& q = call.q;
  if (call.batch() == 0 || q.numel() == 0) return zeros(q.shape(), q.dtype(), q.device());
  Tensor result = ops::empty_in_order(q.shape(), {0, 2, 1, 3}, q.dtype(), q.device());
  dispatch(name, ir::CachedAttention{current_settings().path}, inputs_of(call),
           std::array{by_token(result), call.key_cache, call.value_cache},
           std::array{ir::word(scale), ir::word(window)});
  return result;
}

/// The two rotated halves of x, and the rest of it.
Tensors rotated_parts(const Tensor& x, const Tensor& cos, const Tensor& sin,
                      bool is_reversed = false) {
  const std::int64_t pairs = cos.size(-1);
  Tensor first = x.slice(-1, 0, pairs);
  Tensor second = x.slice(-1, pairs, 2 * pairs);
  if (is_reversed) std::swap(first, second);
  Tensors parts{(first * cos - second * sin).to(x.dtype()),
                (second * cos + first * sin).to(x.dtype()), x.slice(-1, 2 * pairs)};
  if (is_reversed) std::swap(parts[0], parts[1]);
  return parts;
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
  require(ops::broadcast_shape(first.shape(), cos.shape()) == first.shape(),
          "rope: cos and sin {} do not broadcast to the leading axes of x {}", cos.shape(),
          x.shape());
  if (!autograd::needs(x) || autograd::needs(cos) || autograd::needs(sin)) {
    return concat(rotated_parts(x, cos, sin), -1);
  }
  // The gradient is the opposite rotation. That of the composite would add two terms to zeros.
  Tensor result = concat(rotated_parts(x.detach(), cos, sin), -1);
  autograd::record("rope", result, {x}, {cos, sin}, [](autograd::Backward& backward) {
    const Tensor whole = backward.destination(0);
    std::int64_t start = 0;
    for (const Tensor& part :
         rotated_parts(backward.gradient(), backward.saved(0), backward.saved(1), true)) {
      whole.slice(-1, start, start + part.size(-1)).copy_(part);
      start += part.size(-1);
    }
  });
  return result;
}

Tensor attention_with_kv_cache(const Tensor& q, const Tensor& k, const Tensor& v,
                               const Tensor& key_cache, const Tensor& value_cache,
                               const Tensor& lengths, const KvCacheOptions& options) {
  ops::require_heads(name, q, k, v);
  const std::int64_t window = std::min(options.window.value_or(most_tokens), most_tokens);
  require(window > 0, "{}: the window must hold at least one token, but is {}", name, window);
  const float scale = ops::attention_scale(name, options.scale, q);
  const Call call{q, k, v, key_cache, value_cache, lengths, options};
  require_operands(call);

  Tensor result = attend(call, scale, static_cast<std::int32_t>(window));
  if (autograd::needs(q) || autograd::needs(k) || autograd::needs(v)) {
    autograd::set_history(result, autograd::refusal("a KV cache, which is for inference"));
  }
  return result;
}

}  // namespace tenslet
