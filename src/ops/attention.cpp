// Fused attention, with its composite.
#include <array>
#include <cmath>
#include <limits>

#include <tenslet/ops.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/composites.hpp"
#include "ops/layout.hpp"
#include "ops/map_builder.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet {
namespace {

void require_operands(const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto require_shapes = [&](bool condition, std::string_view expectation) {
    require(condition, "attention: {}, but q is {}, k is {} and v is {}", expectation, q.shape(),
            k.shape(), v.shape());
  };
  require_shapes(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
                 "operands must be [batch, heads, length, dim]");
  require_shapes(q.size(0) == k.size(0) && k.size(0) == v.size(0), "the batch sizes must agree");
  require_shapes(k.size(1) == v.size(1) && k.size(2) == v.size(2),
                 "k and v must have the same heads and length");
  require_shapes(k.size(1) > 0 ? q.size(1) % k.size(1) == 0 : q.size(1) == 0,
                 "k's heads must divide q's");
  require_shapes(q.size(3) == k.size(3), "q and k must have the same dim");
  ops::require_float("attention", "q", q.dtype());
  require(q.dtype() == k.dtype() && k.dtype() == v.dtype(),
          "attention: q, k and v must have one dtype, but have {}, {} and {}", q.dtype(), k.dtype(),
          v.dtype());
  ops::require_same_device("attention", q, k);
  ops::require_same_device("attention", q, v);
  const std::int64_t dim = std::max(q.size(3), v.size(3));
  require<UnsupportedError>(dim <= ir::Attention::max_dim,
                            "attention: a head has at most {} dimensions, but got {}",
                            ir::Attention::max_dim, dim);
}

Tensor expand_mask(const Tensor& mask, const Tensor& q, const Tensor& k) {
  require(mask.dtype() == bool_ || is_float(mask.dtype()),
          "attention: the mask must be bool or a float, but is {}; cast it first", mask.dtype());
  ops::require_same_device("attention", q, mask);
  const Shape shape{q.size(0), q.size(1), q.size(2), k.size(2)};
  require(ops::broadcast_shape(shape, mask.shape()) == shape,
          "attention: mask {} does not broadcast to [batch, heads, queries, keys] = {}",
          mask.shape(), shape);
  return mask.expand(shape);
}

float scale_of(const AttentionOptions& options, const Tensor& q) {
  const auto dim = static_cast<double>(std::max<std::int64_t>(q.size(3), 1));
  const float scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(dim)));
  require(std::isfinite(scale), "attention: the scale must be finite, but is {}", scale);
  return scale;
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

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  require_operands(q, k, v);
  const Tensor mask = options.mask ? expand_mask(*options.mask, q, k) : Tensor();
  const float scale = scale_of(options, q);

  // Queries lie outside heads in memory, so that merging the heads afterwards is a view.
  const Shape shape{q.size(0), q.size(1), q.size(2), v.size(3)};
  Tensor result = ops::empty_in_order(shape, {0, 2, 1, 3}, q.dtype(), q.device());
  if (k.size(2) == 0) {
    ops::MapBuilder map("attention");
    map.store(map.zero(ir::Type::f32), result);
    return result;
  }

  const std::optional<std::int64_t> diagonal = causal_diagonal(options.causal, q, k);
  const ir::Attention primitive{.causal = diagonal.has_value(),
                                .diagonal = diagonal.value_or(0),
                                .path = current_settings().path};
  const std::array inputs{with_some_dim(q), with_some_dim(k), v, mask};
  dispatch("attention", primitive, {inputs.data(), mask.defined() ? 4U : 3U}, {&result, 1},
           std::array{ir::word(scale)});
  return result;
}

Tensor composite::attention(const Tensor& q, const Tensor& k, const Tensor& v,
                            const AttentionOptions& options) {
  constexpr float hidden = -std::numeric_limits<float>::infinity();
  const auto for_each_head = [&](const Tensor& x) {
    const Tensor groups =
        x.to(float32).unsqueeze(2).expand({-1, -1, q.size(1) / x.size(1), -1, -1});
    return groups.reshape({x.size(0), q.size(1), x.size(2), x.size(3)});
  };

  Tensor scores = matmul(q.to(float32), for_each_head(k).transpose(2, 3), Precision::exact);
  scores = scores * scale_of(options, q);
  if (const std::optional<Tensor>& mask = options.mask) {
    scores = mask->dtype() == bool_ ? where(*mask, scores, hidden) : scores + *mask;
  }
  if (options.causal != Causal::none) {
    const std::int64_t diagonal = options.causal == Causal::top_left ? 0 : k.size(2) - q.size(2);
    const Tensor last_seen = arange(q.size(2), int32, q.device()).unsqueeze(1) + diagonal;
    scores = where(arange(k.size(2), int32, q.device()) <= last_seen, scores, hidden);
  }
  const Tensor weights = where(max(scores, -1, true) == hidden, 0, composite::softmax(scores, -1));
  return matmul(weights, for_each_head(v), Precision::exact).to(q.dtype());
}

}  // namespace tenslet
