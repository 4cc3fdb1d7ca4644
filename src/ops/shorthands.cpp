#include <algorithm>
#include <string_view>

#include <tenslet/shaping.hpp>
#include <tenslet/shorthands.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "ops/promotion.hpp"

namespace tenslet {
namespace {

using ops::MapBuilder;
using ops::Point;
using ops::Term;

Term as_it_is(Point& at) { return at.gradient(); }

/// A factor does not take part in promotion, so it must fit what the operands have decided.
void require_factor(std::string_view name, std::string_view argument, const Number& factor,
                    DType dtype) {
  require(is_float(dtype) || !std::holds_alternative<double>(factor),
          "{}: {} must be an integer for operands of {}, but is {}", name, argument, dtype,
          factor.as<double>());
}

Tensor add_multiple(std::string_view name, const TensorOrNumber& a, const TensorOrNumber& b,
                    const Number& alpha) {
  const DType dtype = ops::common_dtype(name, {&a, &b});
  require_factor(name, "alpha", alpha, dtype);
  MapBuilder map(name);
  const Term base = load(map, a, ir::type_of(dtype));
  const Term addend = load(map, b, base.type());
  const Term total = base + base.scalar(alpha) * addend;
  const TensorOrNumber factor = alpha;
  return ops::with_gradient(
      name, map.evaluate((dtype == bool_ ? not_equal(total, 0) : total).value, dtype),
      {&a, &b, &factor}, {as_it_is, [](Point& at) { return at.gradient() * at.operand(2); }});
}

Tensor join(std::vector<Tensor> tensors, Tensor (*lift)(const Tensor&), int axis) {
  std::ranges::transform(tensors, tensors.begin(), lift);
  return concat(tensors, tensors.empty() ? 0 : std::min(axis, tensors[0].rank() - 1));
}

/// x as [batch, heads, rows, columns], whose first axis merges those of `batch`.
Tensor as_heads(const Tensor& x, const Shape& batch, std::int64_t heads) {
  Shape shape = batch;
  for (const std::int64_t size : {heads, x.size(-2), x.size(-1)}) shape.push_back(size);
  return flatten(x.expand(shape), 0, -4);
}

}  // namespace

Tensor add(const TensorOrNumber& a, const TensorOrNumber& b, const Number& alpha) {
  return alpha.as<double>() == 1 ? a + b : add_multiple("add", a, b, alpha);
}

Tensor sub(const TensorOrNumber& a, const TensorOrNumber& b, const Number& alpha) {
  // Two bools get the operator's error.
  if (alpha.as<double>() == 1 || ops::common_dtype("sub", {&a, &b}) == bool_) return a - b;
  const bool is_real = std::holds_alternative<double>(alpha);
  return add_multiple("sub", a, b,
                      is_real ? Number(-alpha.as<double>()) : Number(-alpha.as<std::int64_t>()));
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, const Number& value) {
  const TensorOrNumber operands[] = {x, a, b, value};
  const auto& [base, left, right, factor] = operands;
  const DType dtype = ops::common_dtype("addcmul", {&base, &left, &right});
  require(dtype != bool_, "addcmul: the operands are all bool; cast one");
  require_factor("addcmul", "value", value, dtype);
  MapBuilder map("addcmul");
  const Term start = load(map, base, ir::type_of(dtype));
  const Term scaled = start.scalar(value) * load(map, left, start.type());
  const Term total = start + scaled * load(map, right, start.type());
  return ops::with_gradient(
      "addcmul", map.evaluate(total.value, dtype), {&base, &left, &right, &factor},
      {as_it_is, [](Point& at) { return at.gradient() * at.operand(3) * at.operand(2); },
       [](Point& at) { return at.gradient() * at.operand(3) * at.operand(1); }});
}

Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, const Number& value) {
  const TensorOrNumber operands[] = {x, a, b};
  const auto& [base, dividend, divisor] = operands;
  const DType dtype = ops::common_dtype("addcdiv", {&base, &dividend, &divisor});
  require(is_float(a.dtype()) || is_float(b.dtype()),
          "addcdiv: a or b must be a float, but they are {} and {}", a.dtype(), b.dtype());
  static constexpr ops::Formula of_dividend = [](Point& at) {
    return at.gradient() * at.operand(3) / at.operand(2);
  };
  return ops::pointwise(
      "addcdiv", dtype, {x, a, b, value},
      [](Point& at) { return at.operand(0) + at.operand(3) * at.operand(1) / at.operand(2); },
      {as_it_is, of_dividend,
       [](Point& at) { return -of_dividend(at) * (at.operand(1) / at.operand(2)); }});
}

Tensor t(const Tensor& x) {
  require(x.rank() <= 2, "t: expected at most two axes, but got {}; use transpose", x.shape());
  return x.T();
}

Tensor mm(const Tensor& a, const Tensor& b) {
  require(a.rank() == 2 && b.rank() == 2, "mm: expected two matrices, but got {} and {}", a.shape(),
          b.shape());
  return matmul(a, b);
}

Tensor mv(const Tensor& a, const Tensor& b) {
  require(a.rank() == 2 && b.rank() == 1, "mv: expected a matrix and a vector, but got {} and {}",
          a.shape(), b.shape());
  return matmul(a, b);
}

Tensor trace(const Tensor& x) {
  require(x.rank() == 2, "trace: expected a matrix, but got {}", x.shape());
  return sum(diagonal(x));
}

Tensor atleast_1d(const Tensor& x) { return ops::with_rank(x, 1); }

Tensor atleast_2d(const Tensor& x) { return ops::with_rank(x, 2); }

Tensor atleast_3d(const Tensor& x) { return x.rank() < 3 ? atleast_2d(x).unsqueeze(2) : x; }

Tensor hstack(const std::vector<Tensor>& tensors) { return join(tensors, atleast_1d, 1); }

Tensor vstack(const std::vector<Tensor>& tensors) { return join(tensors, atleast_2d, 0); }

Tensor dstack(const std::vector<Tensor>& tensors) { return join(tensors, atleast_3d, 2); }

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const SdpaOptions& options) {
  constexpr std::string_view name = "scaled_dot_product_attention";
  const auto [least_rank, rank] = std::minmax({query.rank(), key.rank(), value.rank()});
  require(least_rank >= 2, "{}: each operand needs at least two axes, but they are {}, {} and {}",
          name, query.shape(), key.shape(), value.shape());
  const int lifted_rank = std::max(rank, 4);
  const Tensor q = ops::with_rank(query, lifted_rank);
  const Tensor k = ops::with_rank(key, lifted_rank);
  const Tensor v = ops::with_rank(value, lifted_rank);

  const auto cache = ops::broadcast_shape(k.shape().slice(0, -2), v.shape().slice(0, -2));
  const auto batch =
      cache ? ops::broadcast_shape(q.shape().slice(0, -3), cache->slice(0, -1)) : std::nullopt;
  if (!cache || !batch) {
    fail("{}: the leading axes of {}, {} and {} do not broadcast", name, query.shape(), key.shape(),
         value.shape());
  }
  const std::int64_t key_heads = (*cache)[-1];
  const std::int64_t heads = q.size(-3) == 1 ? key_heads : q.size(-3);
  require(options.enable_gqa || key_heads == heads || key_heads == 1,
          "{}: the query has {} heads and the key {}, which needs enable_gqa", name, heads,
          key_heads);

  std::optional<Tensor> mask = options.attn_mask;
  if (mask && lifted_rank > 4 && mask->rank() > 3) mask = as_heads(*mask, *batch, mask->size(-3));
  const Tensor result = attention(as_heads(q, *batch, heads), as_heads(k, *batch, key_heads),
                                  as_heads(v, *batch, key_heads),
                                  {.mask = mask,
                                   .causal = options.is_causal ? Causal::top_left : Causal::none,
                                   .scale = options.scale,
                                   .dropout = options.dropout_p});
  if (rank > 4) return unflatten(result, 0, *batch);
  return rank == 4 ? result : result.reshape(result.shape().slice(4 - rank, 4));
}

}  // namespace tenslet
