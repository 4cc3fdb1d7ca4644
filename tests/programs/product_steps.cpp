// Steps that multiply matrices: matmul, linear, gemm and attention.
#include <cmath>

#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

Array turned(const Array& x) { return x.transpose(-1, -2); }

/// Tenslet may sum over a batch inside the product, so each term needs room for all that sum.
Array in_any_order(const Array& a, const Array& b) {
  const Array product = matmul(a, b);
  const double slack = reference::summation_error(a.numel() / a.size(-2));
  const Array magnitudes = matmul(highest(abs(a)), highest(abs(b)));
  return product + transformed(magnitudes, [=](Real at) { return Real{0, slack * at.value}; });
}

Arrays of_factors(const Array& a, const Array& b, Array g) {
  if (a.numel() == 0 || b.numel() == 0)
    return {Array(a.shape(), float32), Array(b.shape(), float32)};
  if (b.rank() == 1) g = g.unsqueeze(-1);
  if (a.rank() == 1) g = g.unsqueeze(-2);
  const Array of_a = matmul(g, b.rank() == 1 ? b.unsqueeze(0) : turned(b));
  const Array of_b = in_any_order(a.rank() == 1 ? a.unsqueeze(1) : turned(a), g);
  return {of_a, b.rank() == 1 ? of_b.squeeze(-1) : of_b};
}

/// Some of the leading axes of `shape`, of which some are 1.
Shape batch_within(Builder& builder, const Shape& shape) {
  const int axes = std::max(shape.size() - 2, 0);
  Shape batch = shape.slice(static_cast<int>(builder.below(axes + 1)), axes);
  for (std::int64_t& size : batch) size = builder.one_in(4) ? 1 : size;
  return batch;
}

void add_matmul(Builder& builder) {
  const Value x = builder.any_float(1, 5);
  const bool is_left = builder.one_in(2);
  const std::int64_t depth = x.size(is_left || x.rank() == 1 ? -1 : -2);
  Shape shape{depth};
  if (!builder.one_in(8)) {
    shape = x.rank() <= 2 && builder.one_in(4) ? Shape{builder.size(3)}
                                               : batch_within(builder, x.shape);
    shape.push_back(builder.size());
    shape.insert(is_left ? shape.size() - 1 : shape.size(), depth);
  }
  const Value other = builder.shaped(shape, x.dtype);
  builder.compute(is_left ? Values{x, other} : Values{other, x},
                  {"matmul", [](auto& in) { return matmul(in[0], in[1]); }},
                  [](auto& in, auto&, auto& g) { return of_factors(in[0], in[1], g); });
}

void add_linear(Builder& builder) {
  Values operands{builder.any_float(1, 5)};
  const std::int64_t out = builder.size();
  operands.push_back(builder.shaped({out, operands[0].size(-1)}, operands[0].dtype));
  operands.push_back(builder.shaped({out}, builder.float_dtype()));
  const auto expect = [](const Arrays& x) {
    return unrounded(linear(x[0].to(float32), x[1].to(float32), x[2]), x[0].dtype());
  };
  builder.compute(operands,
                  {"linear", [](const Tensors& x) { return linear(x[0], x[1], x[2]); }, expect},
                  [](auto& x, auto&, auto& g) {
                    const Arrays terms = of_factors(x[0], x[1].T(), g);
                    return Arrays{terms[0], turned(terms[1]), g};
                  });
}

void add_gemm(Builder& builder) {
  const Value c = builder.destination();
  if (c.rank() < 2 || !is_float(c.dtype)) throw Unbounded();
  const DType dtype = builder.float_dtype();
  Shape left = c.shape;
  left[-1] = builder.one_in(3) ? c.size(-1) : builder.size(64);
  Shape right = batch_within(builder, c.shape);
  right.push_back(left[-1]);
  right.push_back(c.size(-1));
  const Value a = builder.source_for(c, builder.shaped(left, dtype));
  const Value b = builder.source_for(c, builder.shaped(right, dtype));
  const double alpha = builder.one_of({1.0, 0.375});
  const double beta = builder.one_of({0.0, 1.0, -0.75});
  const auto run = [=](const Tensors& x) {
    gemm(x[1], x[2], x[0], static_cast<float>(alpha), static_cast<float>(beta));
    return x[0];
  };
  const auto expect = [=](const Arrays& x) {
    const Array product = matmul(x[1].to(float32), x[2].to(float32));
    return unrounded(product * alpha + x[0].to(float32) * beta, x[0].dtype());
  };
  const auto rule = [=](const Arrays& x, const Array&, const Array& g) {
    // The product's gradient has c's dtype, and is then cast to the factors'.
    const Arrays terms = of_factors(x[1], x[2], rounded(rounded(g * alpha, c.dtype), dtype));
    return Arrays{rounded(g * beta, c.dtype), terms[0], terms[1]};
  };
  builder.write({c, a, b}, {fmt::format("gemm alpha={} beta={}", alpha, beta), run, expect}, rule,
                Saves::values);
}

/// Attention's operands, with an axis for the heads that share keys: [batch, key heads, group,
/// ...].
class Heads {
 public:
  /// `x` is q, k, v and perhaps a mask, in any dtypes.
  Heads(const Arrays& x, DType dtype, bool is_mask_bool, Causal causal, double scale)
      : dtype_(dtype),
        scale_(scale),
        key_heads_(x[1].size(1)),
        q_(grouped(x[0])),
        k_(x[1].to(float32).unsqueeze(2)),
        v_(x[2].to(float32).unsqueeze(2)),
        weights_(0) {
    const Shape shape{x[0].size(0), x[0].size(1), x[0].size(2), x[1].size(2)};
    Array is_seen = visible(shape[2], shape[3], causal);
    Array scores = matmul(q_, turned(k_)) * scale;
    if (x.size() > 3 && is_mask_bool) is_seen = is_seen * grouped(x[3].expand(shape));
    if (x.size() > 3 && !is_mask_bool) scores = scores + grouped(x[3].expand(shape));
    // The scale and the base of the exponential may be folded together.
    scores = widened(scores, 4 * reference::roundoff(float32));
    // Weights are rounded to the dtype, and their total may be taken before that or after it.
    const Array exact = softmax(where(is_seen, scores, -1000.0));
    weights_ = rounded(rounded(exact, dtype), dtype) * is_seen;
  }

  Array result() const { return merged(matmul(weights_, v_)); }

  Arrays gradients(const Array& y, const Array& g) const {
    const Array given = grouped(g);
    const Array level = sum(given * grouped(y), -1, true);
    const Array of_scores = weights_ * (matmul(given, turned(v_)) - level);
    // The scale may be applied before the rounding, or after it.
    const Array slopes = rounded(rounded(of_scores, dtype_) * scale_, dtype_);
    return {merged(matmul(slopes, k_)), sum(matmul(turned(slopes), q_), 2),
            sum(matmul(turned(weights_), given), 2), merged(of_scores)};
  }

 private:
  static Array visible(std::int64_t queries, std::int64_t keys, Causal causal) {
    Array seen({queries, keys}, float32);
    const std::int64_t diagonal = causal == Causal::top_left ? 0 : keys - queries;
    for (std::int64_t at = 0; at < seen.numel(); ++at) {
      seen.data()[at].value = causal == Causal::none || at % keys <= at / keys + diagonal ? 1 : 0;
    }
    return seen;
  }

  Array grouped(const Array& x) const {
    return x.to(float32).reshape(
        {x.size(0), key_heads_, x.size(1) / key_heads_, x.size(2), x.size(3)});
  }

  static Array merged(const Array& x) {
    return x.reshape({x.size(0), x.size(1) * x.size(2), x.size(3), x.size(4)});
  }

  DType dtype_;
  double scale_;
  std::int64_t key_heads_;
  Array q_;
  Array k_;
  Array v_;
  Array weights_;
};

}  // namespace

void add_product(Builder& builder) { builder.one_of({add_matmul, add_linear, add_gemm})(builder); }

void add_attention(Builder& builder) {
  const Value q = builder.any_float(4, 4);
  if (q.size(1) == 0 || q.size(3) > 256) throw Unbounded();
  std::int64_t key_heads = builder.between(1, q.size(1));
  while (q.size(1) % key_heads != 0) ++key_heads;
  Shape shape{q.size(0), key_heads, builder.one_in(3) ? q.size(2) : builder.size(), q.size(3)};
  const Shape scores{q.size(0), q.size(1), q.size(2), shape[2]};
  if (reference::count_of(scores) > 10'000) throw Unbounded();
  Values operands{q, builder.shaped(shape, q.dtype)};
  if (builder.one_in(3)) shape[3] = builder.size(64);
  operands.push_back(builder.shaped(shape, q.dtype));
  const bool is_mask_bool = builder.one_in(2);
  if (builder.one_in(2)) {
    const Shape mask = builder.partner_shape(scores, false);
    operands.push_back(builder.shaped(mask, is_mask_bool ? bool_ : builder.float_dtype()));
  }
  const Causal causal = builder.one_of({Causal::none, Causal::top_left, Causal::bottom_right});
  const float scale = builder.one_of({0.125F, 0.3F, 1.0F});

  const auto run = [=](const Tensors& x) {
    const std::optional<Tensor> mask = x.size() > 3 ? std::optional(x[3]) : std::nullopt;
    return attention(x[0], x[1], x[2], {.mask = mask, .causal = causal, .scale = scale});
  };
  const auto heads = [=](const Arrays& x) {
    return Heads(x, q.dtype, is_mask_bool, causal, scale);
  };
  const auto expect = [=](const Arrays& x) { return unrounded(heads(x).result(), q.dtype); };
  const auto rule = [=](const Arrays& x, const Array& y, const Array& g) {
    Arrays terms = heads(x).gradients(y, g);
    if (x.size() == 3) terms.pop_back();
    return terms;
  };
  const auto label = fmt::format("attention causal={} scale={}", static_cast<int>(causal), scale);
  builder.compute(operands, {label, run, expect}, rule);
}

}  // namespace tenslet::programs
