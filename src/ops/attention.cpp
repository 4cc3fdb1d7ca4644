// Fused attention, with its gradient and its composite.
#include "ops/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include <tenslet/ops.hpp>
#include <tenslet/packed_attention.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/composites.hpp"
#include "ops/layout.hpp"
#include "ops/map_builder.hpp"
#include "ops/random.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

Shape scores_shape(const Tensor& q, const Tensor& k) {
  return {q.size(0), q.size(1), q.size(2), k.size(2)};
}

void require_mask(const Tensor& mask, const Tensor& q, const Tensor& k) {
  require(mask.dtype() == bool_ || is_float(mask.dtype()),
          "attention: the mask must be bool or a float, but is {}; cast it first", mask.dtype());
  ops::require_same_device("attention", q, mask);
  const Shape shape = scores_shape(q, k);
  require(ops::broadcast_shape(shape, mask.shape()) == shape,
          "attention: mask {} does not broadcast to [batch, heads, queries, keys] = {}",
          mask.shape(), shape);
}

float scale_of(const AttentionOptions& options, const Tensor& q) {
  return ops::attention_scale("attention", options.scale, q);
}

/// Query i sees keys up to i + this. There is none if that hides nothing, as when decoding.
std::optional<std::int64_t> causal_diagonal(Causal causal, const Tensor& q, const Tensor& k) {
  if (causal == Causal::none) return std::nullopt;
  const std::int64_t diagonal = causal == Causal::top_left ? 0 : k.size(2) - q.size(2);
  return diagonal < k.size(2) - 1 ? std::optional(diagonal) : std::nullopt;
}

/// Heads without dimensions score zero, as do heads of one zero, which the primitive can take.
Tensor with_some_dim(const Tensor& x) {
  return x.size(3) > 0 ? x : zeros({x.size(0), x.size(1), x.size(2), 1}, x.dtype(), x.device());
}

/// Keys or values in float32, repeated for each head of the queries.
Tensor for_each_head(const Tensor& x, const Tensor& q) {
  const Tensor groups = x.to(float32).unsqueeze(2).expand({-1, -1, q.size(1) / x.size(1), -1, -1});
  return groups.reshape({x.size(0), q.size(1), x.size(2), x.size(3)});
}

/// All of them at once, in float32, before dropout.
Tensor weights_of(const Tensor& q, const Tensor& k, const AttentionOptions& options) {
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  Tensor scores = matmul(q.to(float32), for_each_head(k, q).transpose(2, 3), Precision::exact);
  scores = scores * scale_of(options, q);
  if (const std::optional<Tensor>& mask = options.mask) {
    scores = mask->dtype() == bool_ ? where(*mask, scores, hidden) : scores + *mask;
  }
  if (options.causal != Causal::none) {
    const std::int64_t diagonal = options.causal == Causal::top_left ? 0 : k.size(2) - q.size(2);
    const Tensor last_seen = arange(q.size(2), int32, q.device()).unsqueeze(1) + diagonal;
    scores = where(arange(k.size(2), int32, q.device()) <= last_seen, scores, hidden);
  }
  // An empty row is kept from the softmax too, whose NaNs would reach the gradients.
  const Tensor is_empty = max(scores, -1, true) == hidden;
  return where(is_empty, 0, composite::softmax(where(is_empty, 0, scores), -1));
}

/// What attention saves, in order. The first four are also its inputs.
enum Slot : std::uint8_t {
  q_slot,
  k_slot,
  v_slot,
  mask_slot,
  draw_slot,
  result_slot,
  statistics_slot
};

/// The primitive's inputs, from the slots up to the draw's.
std::vector<Tensor> operands_of(const std::array<Tensor, draw_slot + 1>& slots) {
  const auto& [q, k, v, mask, draw] = slots;
  std::vector operands{with_some_dim(q), with_some_dim(k), v};
  if (mask.defined()) operands.push_back(mask.expand(scores_shape(q, k)));
  if (draw.defined()) operands.push_back(draw);
  return operands;
}

std::vector<ir::Word> scalars_of(float scale, double dropout) {
  if (dropout == 0) return {ir::word(scale)};
  const auto threshold = static_cast<ir::Word>(std::min(std::ldexp(dropout, 32), 0x1p32 - 1));
  return {ir::word(scale), threshold, ir::word(ops::dropout_gain(dropout))};
}

/// It has an element for each score, so nothing is lost by holding them all.
Tensor mask_gradient(const autograd::Backward& backward, AttentionOptions options) {
  const Tensor& q = backward.saved(q_slot);
  options.mask = backward.saved(mask_slot);
  const Tensor weights = weights_of(q, backward.saved(k_slot), options);
  const Tensor values = for_each_head(backward.saved(v_slot), q).transpose(2, 3);
  const Tensor slopes = matmul(backward.gradient().to(float32), values, Precision::exact);
  return weights * (slopes - sum(weights * slopes, -1, true));
}

/// `options` has a scale, and no mask.
void attention_gradient(autograd::Backward& backward, const ir::Attention& primitive,
                        const AttentionOptions& options) {
  if (backward.gradient().numel() == 0 || backward.saved(k_slot).size(2) == 0) return;
  if (backward.needs(mask_slot)) backward.add(mask_slot, mask_gradient(backward, options));
  if (!backward.needs(q_slot) && !backward.needs(k_slot) && !backward.needs(v_slot)) return;

  std::vector<Tensor> inputs =
      operands_of({backward.saved(q_slot), backward.saved(k_slot), backward.saved(v_slot),
                   backward.saved(mask_slot), backward.saved(draw_slot)});
  std::vector<Tensor> outputs;
  for (const Slot slot : {q_slot, k_slot, v_slot}) {
    const Tensor& like = inputs[slot];
    const bool is_wanted = backward.needs(slot) && backward.saved(slot).numel() > 0;
    outputs.push_back(is_wanted ? backward.destination(slot)
                                : empty(like.shape(), like.dtype(), like.device()));
  }
  inputs.insert(inputs.begin(), {backward.gradient(), backward.saved(result_slot),
                                 backward.saved(statistics_slot)});
  dispatch("attention gradient", ir::AttentionGradient{primitive}, inputs, outputs,
           scalars_of(scale_of(options, backward.saved(q_slot)), options.dropout));
}

}  // namespace

void ops::require_heads(std::string_view operation, const Tensor& q, const Tensor& k,
                        const Tensor& v) {
  const auto require_shapes = [&](bool condition, std::string_view expectation) {
    require(condition, "{}: {}, but q is {}, k is {} and v is {}", operation, expectation,
            q.shape(), k.shape(), v.shape());
  };
  require_shapes(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
                 "operands must be [batch, heads, length, dim]");
  require_shapes(q.size(0) == k.size(0) && k.size(0) == v.size(0), "the batch sizes must agree");
  require_shapes(k.size(1) == v.size(1) && k.size(2) == v.size(2),
                 "k and v must have the same heads and length");
  require_shapes(k.size(1) > 0 ? q.size(1) % k.size(1) == 0 : q.size(1) == 0,
                 "k's heads must divide q's");
  require_shapes(q.size(3) == k.size(3), "q and k must have the same dim");
  ops::require_float(operation, "q", q.dtype());
  require(q.dtype() == k.dtype() && k.dtype() == v.dtype(),
          "{}: q, k and v must have one dtype, but have {}, {} and {}", operation, q.dtype(),
          k.dtype(), v.dtype());
  ops::require_same_device(operation, q, k);
  ops::require_same_device(operation, q, v);
  const std::int64_t dim = std::max(q.size(3), v.size(3));
  require<UnsupportedError>(dim <= ir::Attention::max_dim,
                            "{}: a head has at most {} dimensions, but got {}", operation,
                            ir::Attention::max_dim, dim);
}

float ops::attention_scale(std::string_view operation, std::optional<float> scale,
                           const Tensor& q) {
  const auto dim = static_cast<double>(std::max<std::int64_t>(q.size(3), 1));
  const float value = scale.value_or(static_cast<float>(1 / std::sqrt(dim)));
  require(std::isfinite(value), "{}: the scale must be finite, but is {}", operation, value);
  return value;
}

namespace {

/// Takes checked operands.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  using autograd::needs;
  const Tensor mask = options.mask.value_or(Tensor());
  const float scale = scale_of(options, q);

  // Queries lie outside heads in memory, so that merging the heads afterwards is a view.
  const Shape shape{q.size(0), q.size(1), q.size(2), v.size(3)};
  Tensor result = ops::empty_in_order(shape, {0, 2, 1, 3}, q.dtype(), q.device());
  const bool has_work = k.size(2) > 0 && result.numel() > 0;
  // Only the fused kernels can tell which weights they dropped, and they give a mask no gradient.
  if (has_work && options.dropout > 0 && needs(mask)) {
    return result.copy_(composite::attention(q, k, v, options));
  }

  const std::optional<std::int64_t> diagonal = causal_diagonal(options.causal, q, k);
  const ir::Attention primitive{.causal = diagonal.has_value(),
                                .diagonal = diagonal.value_or(0),
                                .path = current_settings().path,
                                .dropout = options.dropout > 0};
  const Tensor draw = primitive.dropout ? ops::next_draw(q.device()) : Tensor();
  const bool is_recorded = needs(q) || needs(k) || needs(v) || needs(mask);
  const Tensor statistics =
      is_recorded ? empty({shape[0], shape[1], shape[2], 2}, float32, q.device()) : Tensor();
  if (has_work) {
    const std::array outputs{result, statistics};
    dispatch("attention", primitive, operands_of({q, k, v, mask, draw}),
             {outputs.data(), is_recorded ? 2U : 1U}, scalars_of(scale, options.dropout));
  } else {
    ops::MapBuilder map("attention");
    map.store(map.zero(ir::Type::f32), result);
  }

  if (is_recorded) {
    const AttentionOptions plain{
        .causal = options.causal, .scale = scale, .dropout = options.dropout};
    autograd::record("attention", result, {q, k, v, mask},
                     {q, k, v, mask, draw, result, statistics},
                     [primitive, plain](autograd::Backward& backward) {
                       attention_gradient(backward, primitive, plain);
                     });
  }
  return result;
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  ops::require_heads("attention", q, k, v);
  ops::require_dropout("attention", options.dropout);
  if (options.mask) require_mask(*options.mask, q, k);
  return attend(q, k, v, options);
}

Tensor packed_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& positions,
                        const Tensor& lengths, const PackedAttentionOptions& options) {
  constexpr std::string_view name = "packed_attention";
  ops::require_heads(name, q, k, v);
  ops::require_dropout(name, options.dropout);
  const std::int64_t length = q.size(2);
  require(k.size(2) == length, "{}: q {} and k {} must have one length", name, q.shape(),
          k.shape());
  for (const Tensor& each : {positions, lengths}) {
    require(each.dtype() == int32 && each.shape() == Shape{q.size(0), length},
            "{}: positions and lengths must be int32 [{}, {}], but one is {} {}", name, q.size(0),
            length, each.dtype(), each.shape());
    ops::require_same_device(name, q, each);
  }
  require(options.window.value_or(1) > 0, "{}: the window must hold at least one token, but is {}",
          name, options.window.value_or(1));
  const std::int64_t window = std::min(options.window.value_or(length), length);

  // Each token meets those in [first, end): as a query the earlier ones, and as a key the later.
  const Tensor tokens = arange(length, int32, q.device());
  const Tensor first = tokens - clamp(positions, 0, std::max<std::int64_t>(window - 1, 0));
  const Tensor end = tokens + clamp(lengths - positions, 1, std::max<std::int64_t>(window, 1));
  const auto by_query = [](const Tensor& x) { return x.unsqueeze(1).unsqueeze(-1); };
  // CUDA's kernels take an int64 mask for that range: `first` in its low half, and `end` above.
  const Tensor mask =
      q.device().kind() == DeviceKind::cuda && length > 1
          ? by_query(maximum(first, 0).to(int64) + end.to(int64) * (std::int64_t{1} << 32))
          : tokens >= by_query(first);
  return attend(q, k, v,
                {.mask = mask,
                 .causal = Causal::top_left,
                 .scale = options.scale,
                 .dropout = options.dropout});
}

Tensor composite::attention(const Tensor& q, const Tensor& k, const Tensor& v,
                            const AttentionOptions& options) {
  const Tensor weights = dropout(weights_of(q, k, options), options.dropout);
  return matmul(weights, for_each_head(v, q), Precision::exact).to(q.dtype());
}

}  // namespace tenslet
