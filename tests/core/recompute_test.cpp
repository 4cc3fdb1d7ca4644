// Recomputing, and the sharing of rows between kernels, against eager.
#include <functional>
#include <random>

#include "core/lazy_backend.hpp"
#include "core/support.hpp"
#include "graph/passes.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::testing {
namespace {

using Function = std::function<Tensors(const Tensor&)>;

constexpr graph::RecomputeLimits anything{.least_bytes = 1, .time_share = 100, .least_return = 0};
constexpr graph::RecomputeLimits nothing{.time_share = 0};

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

std::int64_t arena_of(const std::string& plan) {
  const std::string label = "arena of ";
  return std::stoll(plan.substr(plan.find(label) + label.size()));
}

Tensor leaf(const Tensor& values) {
  Tensor result = values.detach();
  result.set_requires_grad();
  return result;
}

/// Unpatterned values that are made outside any trace, so that no node could compute them again.
Tensor weights(const Shape& shape, std::size_t phase, DType dtype, Device device) {
  const EagerScope outside_the_trace;
  return (wave(shape, static_cast<float>(phase), device) * 0.3).to(dtype);
}

/// The loss, and then the gradient of each leaf that it depends on.
Tensors differentiate(const Tensor& loss, const Tensors& leaves) {
  loss.backward();
  Tensors results{loss.detach()};
  for (const Tensor& tensor : leaves) {
    if (tensor.grad().defined()) results.push_back(tensor.grad());
  }
  return results;
}

/// Takes more memory than all else, for a while. `x` must be there first, and the result waits.
Tensor after_a_peak(const Tensor& x) { return sum(softmax(sum(x).expand({64, 512}) * 0) * 0); }

class Recompute : public ::testing::Test {
 protected:
  Recompute() { graph::recompute_limits() = anything; }
  ~Recompute() override { graph::recompute_limits() = {}; }

  /// Checks two replays, and what becomes of the argument, against eager. Returns the plan.
  static std::string checked_plan(const Function& function, const Tensor& x = wave({16, 8}),
                                  float tolerance = 1e-4F) {
    const auto compiled = compile(function);
    const Tensor eager_x = x.clone();
    for (int call = 0; call < 2; ++call) {
      manual_seed(call);
      const Tensors expected = function(eager_x);
      manual_seed(call);
      const Tensors actual = compiled(x);
      EXPECT_EQ(actual.size(), expected.size());
      for (std::size_t at = 0; at < expected.size(); ++at) {
        expect_near(actual.at(at), expected[at], tolerance);
      }
      expect_near(x, eager_x, tolerance);
    }
    const std::string plan = compiled.dump(x);
    EXPECT_FALSE(HasFailure()) << plan;
    return plan;
  }

  /// Norm-first networks on a residual stream, under a head that is wider than they are.
  static Tensors train(const Tensor& input) {
    Tensors leaves;
    const auto parameter = [&](const Shape& shape) {
      const Tensor values = weights(shape, leaves.size(), input.dtype(), input.device());
      return leaves.emplace_back(leaf(values));
    };
    const auto dense = [&](const Tensor& x, std::int64_t width) {
      const Tensor weight = parameter({width, x.size(-1)});
      return linear(x, weight, parameter({width}));
    };
    const auto norm = [&](const Tensor& x) {
      const Tensor weight = parameter({8});
      return layer_norm(x, weight, parameter({8}));
    };
    Tensor x = dense(input, 8);
    for (int layer = 0; layer < layers; ++layer) x = x + dense(gelu(dense(norm(x), 32)), 8);
    const Tensor targets = arange(32, int32, input.device()).reshape({2, 16});
    const Tensor loss = cross_entropy(dense(norm(x), 256), targets, {.ignore_index = 5});
    return differentiate(loss, leaves);
  }

  static constexpr int layers = 3;
};

TEST_F(Recompute, ActivationsComeBackFromKernelsThatReadTheirInputs) {
  const Tensor x = wave({2, 16, 8});
  const std::string plan = checked_plan(train, x);
  EXPECT_EQ(occurrences(plan, "gelu gradient, recomputed linear, gelu)"), layers) << plan;
  EXPECT_EQ(occurrences(plan, "sum gradient, recomputed layer_norm)"), layers) << plan;
  EXPECT_EQ(occurrences(plan, "(recomputed"), 0) << plan;

  graph::recompute_limits() = nothing;
  const std::string kept = checked_plan(train, x);
  EXPECT_EQ(occurrences(kept, "recomputed"), 0);
  EXPECT_LT(arena_of(plan), arena_of(kept));
}

TEST_F(Recompute, HalvesStayWithinRoundingAndRepeatTheirBits) {
  const Tensor x = wave({2, 16, 8}).to(bfloat16);
  const std::string plan = checked_plan(train, x, 0x1p-7F);
  EXPECT_EQ(occurrences(plan, "recomputed linear, gelu"), layers) << plan;
  const Tensors first = compile(train)(x);
  const Tensors second = compile(train)(x);
  for (std::size_t at = 0; at < first.size(); ++at) expect_near(first[at], second[at], 0);
}

TEST_F(Recompute, ABackEndMayVetoTheFusion) {
  LazyDevice& lazy = LazyDevice::make();
  lazy.supports = [](const ir::Problem& problem) {
    const auto* norm = std::get_if<ir::NormGradient>(&problem.primitive);
    return norm != nullptr ? !norm->wants_sums && !norm->wants_result : problem.outputs.size() < 4;
  };
  const std::string plan = checked_plan(train, wave({2, 16, 8}, 0, lazy.device));
  EXPECT_EQ(occurrences(plan, "(recomputed layer_norm)"), layers) << plan;
  EXPECT_EQ(occurrences(plan, "norm gradient, sum gradient"), 0);
  EXPECT_EQ(occurrences(plan, "cross_entropy, cross_entropy gradient"), 0);
}

TEST_F(Recompute, StaysWithinItsLimits) {
  const auto count_under = [](const graph::RecomputeLimits& limits) {
    graph::recompute_limits() = limits;
    return occurrences(compile(train).dump(wave({2, 16, 8})), "recomputed");
  };
  EXPECT_EQ(count_under({}), 0);
  EXPECT_EQ(count_under({.least_bytes = 2048}), layers);
  EXPECT_EQ(count_under({.least_bytes = 1, .least_return = 1e9}), 0);
}

/// A value that is used on both sides of a peak, with `meanwhile` in between.
Function across_a_peak(const std::function<Tensor(const Tensor&)>& make,
                       const std::function<void(const Tensor&, const Tensor&)>& meanwhile = {}) {
  return [=](const Tensor& x) -> Tensors {
    const Tensor value = make(x);
    const Tensor pause = after_a_peak(softmax(value));
    if (meanwhile) meanwhile(x, value);
    return {pause, softmax(value, 0)};
  };
}

TEST_F(Recompute, OnlyWhatLowersThePeak) {
  const auto count = [](const Function& function) {
    return occurrences(checked_plan(function), "recomputed");
  };
  EXPECT_EQ(count(across_a_peak([](const Tensor& x) { return exp(x); })), 1);
  // Its input would have to be kept in its place.
  EXPECT_EQ(count(across_a_peak([](const Tensor& x) { return exp(softmax(x)); })), 0);
  EXPECT_EQ(count(across_a_peak([](const Tensor& x) { return exp(matmul(x, x.T())); })), 0);
  // There is a second peak, as high, at which it is in use.
  EXPECT_EQ(count([](const Tensor& x) -> Tensors {
              const Tensor value = exp(x);
              const Tensor pause = after_a_peak(softmax(value));
              const Tensor wide = value.reshape({-1}).expand({512, 128});
              return {pause, sum(softmax(wide))};
            }),
            0);
}

TEST_F(Recompute, NotAcrossAChangeInPlace) {
  const auto make = [](const Tensor& x) { return exp(x); };
  const auto change_input = [](const Tensor& x, const Tensor&) { x.slice(0, 3, 4) *= 0.5; };
  const auto change_value = [](const Tensor&, const Tensor& y) { y.slice(0, 3, 4) *= 0.5; };
  EXPECT_EQ(occurrences(checked_plan(across_a_peak(make, change_input)), "recomputed"), 0);
  EXPECT_EQ(occurrences(checked_plan(across_a_peak(make, change_value)), "recomputed"), 0);
  checked_plan(across_a_peak([](const Tensor& x) { return exp(x *= 0.5); }));
}

TEST_F(Recompute, NotFromAHalfThatTheValueNeverPassedThrough) {
  const Tensor identity = ones({1, 1}, float16, cpu);
  const std::vector<std::function<Tensor(const Tensor&, const Tensor&)>> endings{
      [](const Tensor& wide, const Tensor&) { return wide; },
      [](const Tensor& wide, const Tensor&) { return wide.to(float16); },
      [](const Tensor& wide, const Tensor& half) { return (half > 0).to(float16) *= wide; }};
  for (const auto& ending : endings) {
    checked_plan(
        [&](const Tensor& x) -> Tensors {
          // The two squares are one instruction once they are fused, but only the half overflows.
          const Tensor product = matmul(x, identity);
          const Tensor half = product * product;
          const Tensor wide = product.to(float32);
          const Tensor value = ending(wide * wide * 1e-5, half);
          const Tensor pause = after_a_peak(softmax(value, 0).to(float32));
          return {pause, max(half > 0), argmax(half, 0), softmax(value, 0)};
        },
        (wave({256, 1}) * 20 + 300).to(float16), 1e-3F);
  }
}

TEST_F(Recompute, ADrawIsRepeatedExactly) {
  const auto draw = [](const Tensor& x) { return dropout(x, 0.5); };
  checked_plan(across_a_peak(draw));
  checked_plan(across_a_peak(draw, [](const Tensor& x, const Tensor&) { dropout(x, 0.5); }));
}

TEST_F(Recompute, ALossAndItsGradientShareOnePass) {
  const Tensor targets = tensor(std::vector{1, 7, -100, 0}, {}, cpu);
  const auto plan_of = [&](const std::function<Tensor(const Tensor&)>& finish) {
    return checked_plan(
        [&](const Tensor& x) {
          const Tensor logits = leaf(x);
          const Tensor losses = cross_entropy(logits, targets, {.reduction = Reduction::none});
          return differentiate(finish(losses), {logits});
        },
        wave({4, 8}));
  };
  const std::string joined = "(cross_entropy, cross_entropy gradient)";
  EXPECT_EQ(occurrences(plan_of([](const Tensor& losses) { return mean(losses) * 3; }), joined), 1);
  // These gradients need the losses first.
  EXPECT_EQ(occurrences(plan_of([](const Tensor& losses) { return sum(exp(losses)); }), joined), 0);
  EXPECT_EQ(occurrences(plan_of([](const Tensor& losses) { return log(sum(losses)); }), joined), 0);
}

/// A seeded network with branches, views, draws and writes in place, and its gradients.
class Network {
 public:
  Network(unsigned seed, const Tensor& input) : random_(seed), input_(input) {}

  Tensors run() {
    pool_ = {dense(input_.clone())};
    for (int steps = 4 + below(12); steps > 0; --steps) pool_.push_back(step(pick()));
    const Tensor last = pool_.back() + pick();
    const Tensor logits = linear(last, parameter({below(2) == 0 ? 96 : 16, width}));
    const Tensor targets = arange(rows, int32, input_.device());
    Tensors results = differentiate(cross_entropy(logits.reshape({rows, -1}), targets), leaves_);
    if (below(4) == 0) results.push_back(pick().detach());
    return results;
  }

  static constexpr std::int64_t rows = 12;
  static constexpr std::int64_t width = 6;

 private:
  int below(std::int64_t limit) {
    return static_cast<int>(random_() % static_cast<unsigned>(limit));
  }

  Tensor pick() { return below(3) > 0 ? pool_.back() : pool_.begin()[below(std::ssize(pool_))]; }

  Tensor parameter(const Shape& shape) {
    Tensor values = weights(shape, leaves_.size(), float32, input_.device());
    return below(6) == 0 ? values : leaves_.emplace_back(leaf(values));
  }

  std::optional<Tensor> maybe_vector() {
    return below(4) == 0 ? std::nullopt : std::optional(parameter({width}));
  }

  Tensor dense(const Tensor& x) {
    const Tensor weight = parameter({width, width});
    return linear(x, weight, maybe_vector());
  }

  Tensor step(const Tensor& x) {
    const Tensor y = pick();
    switch (below(12)) {
      case 0:
      case 1:
        return dense(gelu(dense(x)));
      case 2:
      case 3: {
        const std::optional<Tensor> weight = maybe_vector();
        return y + dense(layer_norm(x, weight, maybe_vector(), 0.5F));
      }
      case 4:
        return dense(rms_norm(x + y, maybe_vector(), 0.5F));
      case 5:
        return dense(sin(x) * sigmoid(y));
      case 6:
        return dense(dropout(tanh(x), 0.25));
      case 7:
        return dense(sin(x.reshape({width, rows}).T()).reshape(x.shape()));
      case 8:
        return softmax(dense(x), below(x.rank()));
      case 9: {
        Tensor changed = dense(x);
        changed.slice(-1, 1, 3) += 0.5;
        return dense(sin(changed));
      }
      case 10: {
        // What was computed from the argument must not be computed again from its new values.
        Tensor mixed = x * cos(input_);
        input_.slice(-1, below(width)) *= 0.75;
        return mixed;
      }
      default:
        return x * cos(input_) + y * 0.5;
    }
  }

  std::mt19937 random_;
  Tensor input_;
  Tensors pool_;
  Tensors leaves_;
};

TEST_F(Recompute, RandomNetworksEqualEager) {
  constexpr unsigned count = 200;
  int alone = 0;
  int all = 0;
  for (unsigned seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Tensor x = wave({Network::rows, Network::width});
    const std::string plan =
        checked_plan([&](const Tensor& input) { return Network(seed, input).run(); },
                     seed % 2 == 0 ? x : x.reshape({3, -1, Network::width}));
    alone += occurrences(plan, "(recomputed");
    all += occurrences(plan, "recomputed");
  }
  EXPECT_GT(alone, 50);
  EXPECT_GT(all - alone, 50);
}

}  // namespace
}  // namespace tenslet::testing
