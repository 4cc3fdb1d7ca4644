// Steps along axes: reductions, softmax, norms and losses.
#include <tenslet/math.hpp>
#include <tenslet/normalization.hpp>

#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

Arrays of_maximum(const Array& x, const Axes& axes, const Array& g) {
  const Array chosen = contenders(x, axes);
  const Array count = sum(transformed(chosen, [](Real at) { return Real{at.value}; }), axes, true);
  // A contender's share lies between nothing and all.
  const Array doubt = transformed(chosen, [](Real at) { return Real{0, at.error}; });
  return {g * (chosen / count + doubt)};
}

/// Over the last axis, in float32.
class Normalised {
 public:
  Normalised(const Array& x, bool is_centred, float eps)
      : is_centred_(is_centred),
        scale_(rsqrt(away_from_zero(mean(centred(x) * centred(x), -1, true) + double{eps}))),
        values_(is_centred ? layer_norm(x, {}, {}, eps) : rms_norm(x, {}, eps)) {}

  const Array& values() const { return values_; }

  Array gradient(const Array& g) const {
    return (centred(g) - values_ * mean(g * values_, -1, true)) * scale_;
  }

 private:
  Array centred(const Array& x) const { return is_centred_ ? x - mean(x, -1, true) : x; }

  bool is_centred_;
  Array scale_;
  Array values_;
};

template <class T>
std::optional<T> operand(const std::vector<T>& operands, std::size_t at) {
  return at < operands.size() ? std::optional(operands[at]) : std::nullopt;
}

/// Applies the weight and the bias, if `x` has them. `spread` makes each broadcast with `y`.
Array affine(Array y, const Arrays& x, const std::function<Array(const Array&)>& spread) {
  if (x.size() > 1) y = y * spread(x[1]);
  if (x.size() > 2) y = y + spread(x[2]);
  return y;
}

void add_row_norm(Builder& builder, float eps) {
  Values operands{builder.any_float(1, 5)};
  const bool is_centred = !builder.one_in(3);
  for (std::int64_t more = builder.below(is_centred ? 3 : 2); more > 0; --more) {
    operands.push_back(builder.shaped({operands[0].size(-1)}, builder.float_dtype()));
  }
  const auto run = [=](const Tensors& x) {
    return is_centred ? layer_norm(x[0], operand(x, 1), operand(x, 2), eps)
                      : rms_norm(x[0], operand(x, 1), eps);
  };
  const auto expect = [=](const Arrays& x) {
    if (x[0].numel() == 0) return x[0];
    const Normalised rows(x[0].to(float32), is_centred, eps);
    return unrounded(affine(rows.values(), x, std::identity()), x[0].dtype());
  };
  const auto rule = [=](const Arrays& x, const Array&, const Array& g) {
    const Normalised rows(x[0], is_centred, eps);
    Arrays terms{rows.gradient(x.size() > 1 ? g * x[1] : g), g * rows.values(), g};
    while (terms.size() > x.size()) terms.pop_back();
    return terms;
  };
  const std::string label = fmt::format("{}_norm eps={}", is_centred ? "layer" : "rms", eps);
  builder.compute(operands, {label, run, expect}, rule);
}

void add_batch_norm(Builder& builder, float eps) {
  Values operands{builder.any_float(2, 4)};
  const Shape shape = operands[0].shape;
  if (operands[0].numel() <= shape[1]) throw Unbounded();
  for (std::int64_t more = builder.below(3); more > 0; --more) {
    operands.push_back(builder.shaped({shape[1]}, builder.float_dtype()));
  }
  // Each channel is a row.
  const auto as_rows = [=](const Array& x) { return x.transpose(0, 1).reshape({shape[1], -1}); };
  const auto as_images = [=](const Array& rows) {
    Shape turned = shape;
    std::swap(turned[0], turned[1]);
    return rows.reshape(turned).transpose(0, 1);
  };
  const auto spread = [](const Array& vector) { return vector.unsqueeze(1); };
  const auto run = [=](const Tensors& x) {
    return batch_norm(x[0], {}, {}, operand(x, 1), operand(x, 2), {.training = true, .eps = eps});
  };
  const auto expect = [=](const Arrays& x) {
    const Normalised rows(as_rows(x[0].to(float32)), true, eps);
    return unrounded(as_images(affine(rows.values(), x, spread)), x[0].dtype());
  };
  const auto rule = [=](const Arrays& x, const Array&, const Array& g) {
    const Normalised rows(as_rows(x[0]), true, eps);
    const Array given = as_rows(g);
    Arrays terms{as_images(rows.gradient(x.size() > 1 ? given * spread(x[1]) : given)),
                 (given * rows.values()).T(), given.T()};
    while (terms.size() > x.size()) terms.pop_back();
    return terms;
  };
  builder.compute(operands, {fmt::format("batch_norm eps={}", eps), run, expect}, rule);
}

void add_group_norm(Builder& builder, float eps) {
  Values operands{builder.any_float(3, 4)};
  const Shape shape = operands[0].shape;
  if (operands[0].numel() <= shape[0] * shape[1]) throw Unbounded();
  std::int64_t groups = builder.between(1, shape[1]);
  while (shape[1] % groups != 0) --groups;
  for (std::int64_t more = builder.below(3); more > 0; --more) {
    operands.push_back(builder.shaped({shape[1]}, builder.float_dtype()));
  }
  const Shape by_group{shape[0], groups, -1};
  const Shape by_channel{shape[0], shape[1], -1};
  const auto spread = [](const Array& vector) { return vector.unsqueeze(1); };
  const auto run = [=](const Tensors& x) {
    return group_norm(x[0], groups, operand(x, 1), operand(x, 2), eps);
  };
  const auto expect = [=](const Arrays& x) {
    const Normalised rows(x[0].to(float32).reshape(by_group), true, eps);
    const Array y = affine(rows.values().reshape(by_channel), x, spread);
    return unrounded(y.reshape(shape), x[0].dtype());
  };
  const auto rule = [=](const Arrays& x, const Array&, const Array& g) {
    const Normalised rows(x[0].reshape(by_group), true, eps);
    const Array given = g.reshape(by_channel);
    const Array weighted = x.size() > 1 ? given * spread(x[1]) : given;
    Arrays terms{rows.gradient(weighted.reshape(by_group)).reshape(shape),
                 (given * rows.values().reshape(by_channel)).transpose(1, 2),
                 given.transpose(1, 2)};
    while (terms.size() > x.size()) terms.pop_back();
    return terms;
  };
  const std::string label = fmt::format("group_norm groups={} eps={}", groups, eps);
  builder.compute(operands, {label, run, expect}, rule);
}

/// With running statistics, as it follows a convolution at inference.
void add_frozen_batch_norm(Builder& builder, float eps) {
  Values operands{builder.any_float(2, 4)};
  const Shape channels{operands[0].size(1)};
  for (int vector = 0; vector < 2; ++vector) {
    operands.push_back(builder.shaped(channels, builder.float_dtype()));
  }
  for (int statistic = 0; statistic < 2; ++statistic) {
    operands.push_back(builder.constant(channels, float32, cases::uniform(0.5, 2)));
  }
  const auto run = [=](const Tensors& x) {
    return batch_norm(x[0], x[3], x[4], x[1], x[2], {.eps = eps});
  };
  const auto inverse = [=](const Arrays& x) { return rsqrt(x[4] + double{eps}); };
  const auto expect = [=](const Arrays& x) {
    const Array scale = inverse(x) * x[1];
    const Array y = x[0].transpose(1, -1) * scale + (x[2] - x[3] * scale);
    return unrounded(y.transpose(1, -1), x[0].dtype());
  };
  const auto rule = [=](const Arrays& x, const Array&, const Array& g) {
    const Array given = g.transpose(1, -1);
    // The two parts of the weight's gradient are summed apart, and may then cancel.
    const Arrays parts{(given * x[0].transpose(1, -1)).unsqueeze(0), (given * -x[3]).unsqueeze(0)};
    return Arrays{(given * (inverse(x) * x[1])).transpose(1, -1), concat(parts) * inverse(x),
                  given};
  };
  builder.compute(operands, {fmt::format("frozen batch_norm eps={}", eps), run, expect}, rule);
}

void add_cross_entropy(Builder& builder) {
  const Value logits = builder.any_float(1, 5);
  if (logits.size(-1) == 0) throw Unbounded();
  constexpr int ignored = CrossEntropyOptions().ignore_index;
  const Value targets =
      builder.indices(logits.shape.slice(0, -1),
                      cases::sprinkled(cases::integers(0, logits.size(-1) - 1), ignored, 0.2));
  const Reduction reduction = builder.one_of({Reduction::none, Reduction::sum, Reduction::mean});
  const auto counts = [](const Arrays& x) { return x[1].to(int32).unsqueeze(-1) != ignored; };
  const auto chosen = [=](const Arrays& x) { return x[1].to(int32).unsqueeze(-1) * counts(x); };
  const auto divisor = [=](const Arrays& x) {
    return reduction == Reduction::mean ? sum(counts(x)) : Array(1);
  };
  const auto run = [=](const Tensors& x) {
    return cross_entropy(x[0], x[1], {.reduction = reduction});
  };
  const auto expect = [=](const Arrays& x) {
    const Array losses = -gather(log_softmax(x[0].to(float32)), -1, chosen(x)) * counts(x);
    return reduction == Reduction::none ? losses.squeeze(-1) : sum(losses) / divisor(x);
  };
  const auto rule = [=](const Arrays& x, const Array&, const Array& g) {
    const Array hits = gather_gradient(x[0].shape(), -1, chosen(x), counts(x).to(float32));
    return Arrays{(exp(log_softmax(x[0])) * counts(x) - hits) * (g.unsqueeze(-1) / divisor(x))};
  };
  const std::string label = fmt::format("cross_entropy reduction={}", static_cast<int>(reduction));
  builder.compute({logits, targets}, {label, run, expect}, rule);
}

}  // namespace

void add_reduction(Builder& builder) {
  Value x = builder.any();
  if (x.rank() == 0) x = split(builder, x);
  Dims list;
  Shape kept = x.shape;
  const auto always = static_cast<int>(builder.below(x.rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != always && !builder.one_in(4)) continue;
    list.push_back(axis);
    kept[axis] = 1;
  }
  const Axes axes(list);
  const bool keeps = builder.one_in(2);
  const auto label = [&](const char* name) {
    return fmt::format("{} axes={} keepdims={}", name, to_string(list), keeps);
  };
  const bool has_terms = std::ranges::all_of(list, [&](auto axis) { return x.size(axis) > 0; });
  switch (has_terms ? builder.below(7) : 0) {
    case 0:
    case 1:
      builder.compute(
          {x}, {label("sum"), [=](auto& in) { return sum(in[0], axes, keeps); }},
          [=](auto&, auto&, auto& g) { return Arrays{g.reshape(kept)}; }, Saves::nothing);
      break;
    case 2:
    case 3:
      builder.compute(
          {x}, {label("mean"), [=](auto& in) { return mean(in[0], axes, keeps); }},
          [=](auto& in, auto&, auto& g) {
            return Arrays{g.reshape(kept) / static_cast<int>(in[0].numel() / g.numel())};
          },
          Saves::nothing);
      break;
    case 4:
      builder.compute(
          {x}, {label("max"), [=](auto& in) { return max(in[0], axes, keeps); }},
          [=](auto& in, auto&, auto& g) { return of_maximum(in[0], axes, g.reshape(kept)); });
      break;
    case 5:
      builder.compute(
          {x}, {label("min"), [=](auto& in) { return min(in[0], axes, keeps); }},
          [=](auto& in, auto&, auto& g) { return of_maximum(-in[0], axes, g.reshape(kept)); });
      break;
    default:
      builder.compute(
          {x}, {label("argmax"), [=](const Tensors& in) { return argmax(in[0], axes, keeps); },
                [=](const Arrays& in) {
                  if (peak_of(contenders(in[0], axes)).error > 0) throw Unbounded();
                  return argmax(in[0], axes, keeps);
                }});
  }
}

void add_statistic(Builder& builder) {
  const Value x = builder.any_float(1, 5);
  const int axis = builder.axis_of(x);
  if (x.numel() == 0) throw Unbounded();
  const auto label = [=](const char* name) { return fmt::format("{} axis={}", name, axis); };
  const auto centred = [=](const Array& in) { return in - mean(in, axis, true); };
  const auto count = static_cast<int>(x.size(axis));
  const std::int64_t kind = builder.below(5);
  if (kind < 2) {
    const auto expect = [=](const Arrays& in) {
      const Array deviations = centred(in[0].to(float32));
      return unrounded(mean(deviations * deviations, axis, true), x.dtype);
    };
    const auto run = [=](const Tensors& in) {
      return var(in[0], axis, {.correction = 0, .keepdims = true});
    };
    builder.compute({x}, {label("var"), run, expect}, [=](auto& in, auto&, auto& g) {
      return Arrays{centred(in[0]) * g * 2 / count};
    });
  } else if (kind < 4) {
    const auto expect = [=](const Arrays& in) {
      const Array exact = in[0].to(float32);
      return unrounded(max(exact, axis, true) - max(log_softmax(exact, axis), axis, true), x.dtype);
    };
    const auto run = [=](const Tensors& in) { return logsumexp(in[0], axis, true); };
    builder.compute({x}, {label("logsumexp"), run, expect},
                    [](auto& in, auto& y, auto& g) { return Arrays{g * exp(in[0] - y)}; });
  } else {
    builder.compute(
        {x}, {label("any above 0.5"), [=](const Tensors& in) { return any(in[0] > 0.5, axis); },
              [=](const Arrays& in) { return max(in[0] > 0.5, axis); }});
  }
}

void add_softmax(Builder& builder) {
  const Value x = builder.any_float(1, 5);
  const int axis = builder.one_in(2) ? -1 : builder.axis_of(x);
  if (builder.one_in(2)) {
    builder.compute(
        {x}, {fmt::format("softmax axis={}", axis), [=](auto& in) { return softmax(in[0], axis); }},
        [=](auto&, auto& y, auto& g) { return Arrays{y * (g - sum(g * y, axis, true))}; });
  } else {
    builder.compute(
        {x},
        {fmt::format("log_softmax axis={}", axis),
         [=](auto& in) { return log_softmax(in[0], axis); }},
        [=](auto&, auto& y, auto& g) { return Arrays{g - exp(y) * sum(g, axis, true)}; });
  }
}

void add_norm(Builder& builder) {
  const float eps = builder.one_of({1e-5F, 0.01F, 0.5F});
  if (builder.one_in(3)) return add_group_norm(builder, eps);
  if (builder.one_in(4)) return add_batch_norm(builder, eps);
  if (builder.one_in(4)) return add_frozen_batch_norm(builder, eps);
  add_row_norm(builder, eps);
}

void add_loss(Builder& builder) {
  if (!builder.one_in(3)) return add_cross_entropy(builder);
  const Value x = builder.any_float();
  const Value target = builder.shaped(x.shape, builder.float_dtype());
  const auto expect = [](const Arrays& in) {
    const Array error = in[0].to(float32) - in[1];
    return error * error;
  };
  const auto run = [](const Tensors& in) { return mse_loss(in[0], in[1], Reduction::none); };
  builder.compute({x, target}, {"mse_loss", run, expect}, [](auto& in, auto&, auto& g) {
    const Array term = (in[0] - in[1]) * 2 * g;
    return Arrays{term, -term};
  });
}

}  // namespace tenslet::programs
