// Values near the ends of float32's range, and sums too long for a half, where a careless formula
// overflows or stalls on its way to an ordinary answer.
#include <cmath>

#include <tenslet/convolution.hpp>
#include <tenslet/quantize.hpp>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

using reference::Array;
using Function = std::function<Tensor(const Tensor&)>;

/// `values` row by row, each within `tolerance` of its own size, or of 1 if that is more.
Case known(const char* label, const Function& function, const Input& x, const Shape& shape,
           const std::vector<double>& values, double tolerance = 1e-5) {
  const auto expect = [=](const Arrays& in) {
    Array answer(shape, in[0].dtype());
    for (std::int64_t at = 0; at < answer.numel(); ++at) {
      const double value = values[at % values.size()];
      answer.data()[at] = {value, tolerance * std::max(std::abs(value), 1.0)};
    }
    return answer;
  };
  return {{label, [=](const Tensors& in) { return function(in[0]); }, expect}, {x}};
}

/// Of the sum of the function's result.
Function gradient_of(const Function& function) {
  return [=](const Tensor& x) {
    const Tensor leaf = x.detach().set_requires_grad();
    sum(function(leaf).to(float32)).backward();
    return leaf.grad();
  };
}

Input holding(const std::vector<double>& values, const Shape& shape = {4}) {
  return {shape, float32, dense(), listed(values)};
}

void add_slopes(Table& table) {
  const Input ends = holding({-3e38, -1e20, 1e20, 3e38});
  const auto slope = [&](const char* label, const Function& function, double left, double right) {
    return known(label, gradient_of(function), ends, {4}, {left, left, right, right});
  };
  table.add(
      "extremes.slopes",
      {slope(
           "gelu", [](auto& x) { return gelu(x); }, 0, 1),
       slope(
           "tanh gelu", [](auto& x) { return gelu(x, Approximate::tanh); }, 0, 1),
       slope(
           "silu", [](auto& x) { return silu(x); }, 0, 1),
       slope(
           "sigmoid, tanh and erf", [](auto& x) { return sigmoid(x) + tanh(x) + erf(x); }, 0, 0),
       slope(
           "1 / x", [](auto& x) { return 1 / x; }, 0, 0)});
}

void add_rows(Table& table) {
  const Input ends = holding({-3e38, 0, 3e38, 3e38});
  const auto third_class = [](const Tensor& x) {
    return cross_entropy(x, full({}, 2, int32), {.reduction = Reduction::none});
  };
  table.add("extremes.softmax",
            {known("softmax", [](auto& x) { return softmax(x); }, ends, {4}, {0, 0, 0.5, 0.5}),
             known("cross_entropy", third_class, ends, {}, {0.6931472}),
             known("its gradient", gradient_of(third_class), ends, {4}, {0, 0, -0.5, 0.5})});

  // These are [0, 2, 4, 6] times a factor whose square overflows.
  const std::vector<double> vast{0, 2e30, 4e30, 6e30};
  const std::vector<double> standard{-1.3416408, -0.4472136, 0.4472136, 1.3416408};
  const std::vector<double> of_first{0.1341641, -0.1788854, -0.0447214, 0.0894427};
  const Function layer = [](auto& x) { return layer_norm(x); };
  const Function first_slope = [](auto& x) {
    return gradient_of([](auto& in) { return layer_norm(in).select(0, 0); })(x) * 1e30;
  };
  table.add("extremes.norms", {known("layer_norm", layer, holding(vast), {4}, standard),
                               known("its gradient", first_slope, holding(vast), {4}, of_first),
                               known("rms_norm", [](auto& x) { return rms_norm(x); },
                                     holding({-1e30, 1e30}), {4}, {-1, 1})});
}

void add_batch_norms(Table& table) {
  const Function norm = [](auto& x) { return batch_norm(x, {}, {}, {}, {}, {.training = true}); };
  const std::vector<double> standard{-1.3416408, -0.4472136, 0.4472136, 1.3416408};
  const Input vast = holding({0, 2e30, 4e30, 6e30}, {4, 1});
  const Function first_slope = [=](auto& x) {
    return gradient_of([=](auto& in) { return 1e9 * norm(in).select(0, 0); })(x) * 1e21;
  };
  const Function running_variance = [](auto& x) {
    Tensor variance = zeros({1});
    batch_norm(x, zeros({1}), variance, {}, {}, {.training = true, .momentum = 0.001F});
    return variance;
  };
  table.add(
      "extremes.batch_norms",
      {known("vast", norm, vast, {4, 1}, standard),
       known("its gradient", first_slope, vast, {4, 1},
             {0.1341641, -0.1788854, -0.0447214, 0.0894427}),
       known("beside a small channel", norm, holding({-1e30, -1, 1e30, 1}, {2, 2}), {2, 2},
             {-1, -1, 1, 1}),
       known("too far apart to subtract", norm,
             holding({-3e38, 1e38, 1e38, 1e38, 1e38, 1e38, 1e38, 1e38, 1e38, 1e38}, {10, 1}),
             {10, 1}, {-3, 1. / 3, 1. / 3, 1. / 3, 1. / 3, 1. / 3, 1. / 3, 1. / 3, 1. / 3, 1. / 3}),
       known("the widest", norm, holding({-3e38, 3e38}, {2, 1}), {2, 1}, {-1, 1}),
       known("summed in parts", norm, holding({0, 2e37, 4e37, 6e37}, {2, 1, 40'000}),
             {2, 1, 40'000}, standard, 1e-4),
       known("the running variance", running_variance, holding({-5e20, 5e20}, {1000, 1}), {1},
             {2.5e41 / 999})});
}

void add_means(Table& table) {
  const Input large = holding({1e38, 3e38, 2e38, 2e38}, {1, 1, 2, 2});
  // Long enough to be summed in parts.
  const Input many = holding({1e38, 3e38}, {300'000});
  table.add("extremes.means", {known("mean", [](auto& x) { return mean(x); }, large, {}, {2e38}),
                               known("mean", [](auto& x) { return mean(x); }, many, {}, {2e38}),
                               known("avg_pool2d", [](auto& x) { return avg_pool2d(x, 2); }, large,
                                     {1, 1, 1, 1}, {2e38})});
}

/// Rows that span more than float32 can say, and gradients whose sum does.
void add_widest_norms(Table& table) {
  const Input widest = holding({-3e38, 3e38, 3e38, 3e38});
  const std::vector<double> standard{-1.7320508, 0.5773503, 0.5773503, 0.5773503};
  const Function layer = [](auto& x) { return layer_norm(x); };
  const Function of_weight = [](const Tensor& x) {
    return gradient_of([&](auto& weight) { return layer_norm(x, weight); })(ones({4}));
  };
  const Function vast_slope =
      gradient_of([](auto& x) { return layer_norm(x).select(0, 1) * 1e38; });
  table.add("extremes.widest_rows",
            {known("layer_norm", layer, widest, {4}, standard),
             known("its gradient", vast_slope, widest, {4}, {0, 0.2566001, -0.1283001, -0.1283001}),
             known("its weight's gradient", of_weight, widest, {4}, standard),
             known("rms_norm", [](auto& x) { return rms_norm(x); }, widest, {4}, {-1, 1, 1, 1})});

  // The input is the result's gradient.
  const Function given = [](const Tensor& gradient) {
    const auto weighed = [&](auto& x) { return layer_norm(x) * gradient; };
    return gradient_of(weighed)(arange(4).to(float32) * 2000) * 1e-35;
  };
  table.add("extremes.vast_gradients",
            {known("layer_norm", given, holding({3e38, 3e38, -3e38, 3e38}), {4},
                   {0.2683282, 0.5366563, -1.8782971, 1.0733126})});
}

void add_losses(Table& table) {
  const Input logits = holding({0, -3e38}, {3, 2});
  const Function entropy = [](const Tensor& x) {
    return cross_entropy(x, where(arange(3) < 2, arange(3) * 0 + 1, -100));
  };
  const Input errors = holding({2e19, -2e19, 0, 1});
  const Function squared = [](const Tensor& x) { return mse_loss(x, zeros({4})); };
  table.add(
      "extremes.losses",
      {known("cross_entropy", entropy, logits, {}, {3e38}),
       known("its gradient", gradient_of(entropy), logits, {3, 2}, {0.5, -0.5, 0.5, -0.5, 0, 0}),
       known("mse_loss", squared, errors, {}, {2e38}),
       known("its gradient", gradient_of(squared), errors, {4}, {1e19, -1e19, 0, 0.5})});
}

void add_ranges(Table& table) {
  const auto range = [](double start, double stop, double step, const std::vector<double>& values) {
    const Shape shape{std::ssize(values)};
    const Function added = [=](auto& x) { return x + arange(start, stop, step); };
    return known("arange", added, holding({0}, shape), shape, values);
  };
  table.add("extremes.ranges",
            {range(-3e38, 3.1e38, 2e38, {-3e38, -1e38, 1e38, 3e38}),
             range(3e38, -3.1e38, -6e38, {3e38, -3e38}), range(5, 6, 1e300, {5})});
}

void add_scales(Table& table) {
  const auto product = [](double a, double b, double answer) {
    const Function multiply = [](const Tensor& x) {
      return scaled_matmul(quantize(x.slice(0, 0, 1)), quantize(x.slice(0, 1, 2)), float32);
    };
    return known("scaled_matmul", multiply, holding({a, b}, {2, 1}), {1, 1}, {answer});
  };
  // The product of the scales would overflow, and zero times that is NaN.
  const Function crosswise = [](const Tensor& x) {
    return scaled_linear(quantize(x.slice(0, 0, 1)), quantize(x.slice(0, 1, 2)), {}, float32);
  };
  table.add("extremes.scales",
            {product(1e36, 1e-30, 1e6), product(1e-30, 1e36, 1e6), product(-3e38, 1, -3e38),
             known("scaled_linear", crosswise, holding({1e36, 0, 0, 1e36}, {2, 2}), {1, 1}, {0})});
}

/// A row that attends to nothing gives zeros, whatever the values hold.
void add_hidden_values(Table& table) {
  const auto hidden_by = [](DType dtype, double hiding) {
    const Function attend = [=](const Tensor& x) {
      const Tensor v = x + full({}, not_a_number);
      return attention(x, x, v, {.mask = full({2, 2}, hiding, dtype)});
    };
    const Input x = holding({1, -2, 3}, {1, 1, 2, 8});
    return Cases{known("attention", attend, x, x.shape, {0}, 0),
                 known("its gradients", gradient_of(attend), x, x.shape, {0}, 0)};
  };
  table.add("attention_hidden_nan.bool_mask", hidden_by(bool_, 0));
  table.add("attention_hidden_nan.additive_mask", hidden_by(float32, -infinity));

  // Of four queries, the first two come before either key.
  const Function early_rows = [](const Tensor& q) {
    const Tensor k = q.detach().slice(2, 2, 4);
    return attention(q, k, k + not_a_number, {.causal = Causal::bottom_right}).slice(2, 0, 2);
  };
  const Function their_gradients = [=](const Tensor& q) {
    return gradient_of(early_rows)(q).slice(2, 0, 2);
  };
  Cases causal;
  for (const DType dtype : {float32, bfloat16}) {
    const auto in_dtype = [=](const Function& function) -> Function {
      return [=](const Tensor& q) { return function(q.to(dtype)).to(float32); };
    };
    const Input q = holding({1, -2, 3}, {1, 1, 4, 8});
    causal.push_back(known("attention", in_dtype(early_rows), q, {1, 1, 2, 8}, {0}, 0));
    causal.push_back(known("its gradients", in_dtype(their_gradients), q, {1, 1, 2, 8}, {0}, 0));
  }
  table.add("attention_hidden_nan.causal_mask", causal);
}

/// Each gradient is the sum of 6,000 ones, at which float16 would have stopped at 2,048.
void add_long_sums(Table& table) {
  static constexpr std::int64_t count = 6000;
  const Input one{{1, 1}, float16, dense(), constant(1)};
  const auto counted = [&](const char* label, const Function& function) {
    return known(label, gradient_of(function), one, {1, 1}, {count}, 0);
  };
  const auto many = [](const Shape& shape) { return ones(shape, float16); };
  table.add("extremes.long_sums",
            {counted("expand",
                     [](auto& x) {
                       return x.expand({count, 1});
                     }),
             counted("broadcast",
                     [=](auto& x) {
                       return x * many({count, 1});
                     }),
             counted("embedding", [](auto& x) { return embedding(zeros({count}, int32), x); }),
             counted("batched matmul",
                     [=](auto& x) {
                       return matmul(x.unsqueeze(0), many({count, 1, 1}));
                     }),
             counted("a norm's weight",
                     [=](auto& x) {
                       return rms_norm(many({count, 1}), x.squeeze(0), 0);
                     }),
             counted("a filter", [=](auto& x) {
               return conv2d(many({60, 1, 10, 10}), x.reshape({1, 1, 1, 1}));
             })});
}

}  // namespace

void add_extremes(Table& table) {
  add_slopes(table);
  add_rows(table);
  add_batch_norms(table);
  add_means(table);
  add_widest_norms(table);
  add_losses(table);
  add_ranges(table);
  add_scales(table);
  add_hidden_values(table);
  add_long_sums(table);
}

}  // namespace tenslet::cases
