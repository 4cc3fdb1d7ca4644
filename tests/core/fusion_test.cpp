#include <functional>
#include <sstream>
#include <string>

#include <tenslet/nn.hpp>

#include "core/lazy_backend.hpp"
#include "core/support.hpp"

namespace tenslet::testing {
namespace {

using Function = std::function<Tensors(const Tensor&)>;

/// Checks the results, and what becomes of the argument, against eager. Returns the launches.
std::int64_t fused_launches(const Function& function, const Tensor& x = wave({2, 3, 8})) {
  const Tensor eager_x = x.clone();
  const Tensors expected = function(eager_x);
  const auto compiled = compile(function);
  Tensors actual;
  const std::int64_t launches = launches_of([&] { actual = compiled(x); }, x.device());
  SCOPED_TRACE(compiled.dump(x));
  expect_near(x, eager_x);
  for (std::size_t at = 0; at < expected.size(); ++at) expect_near(actual.at(at), expected[at]);
  return launches;
}

/// The body is a function of `x`.
#define EXPECT_LAUNCHES(count, ...) \
  EXPECT_EQ(fused_launches([&](const Tensor& x) -> Tensors { __VA_ARGS__; }), count)

class Fusion : public ::testing::Test {
 protected:
  Tensor weight = wave({8, 8}, 1);
  Tensor bias = wave({8}, 2);
};

TEST_F(Fusion, DropsDeadNodesButNotWrites) {
  EXPECT_LAUNCHES(0, softmax(linear(x, weight)); return {x.T()});
  EXPECT_LAUNCHES(1, softmax(x += 1); return {});
}

TEST_F(Fusion, JoinsMaps) {
  EXPECT_LAUNCHES(1, return {where(x > 0, exp(x * 2), x * bias) + 1});
  EXPECT_LAUNCHES(1, return {(x * bias).reshape({6, 8}).T().contiguous() + 1});
  EXPECT_LAUNCHES(1, return {exp((x * bias).reshape({48}))});
  EXPECT_LAUNCHES(1, return {x + ones({2, 3, 8}, float32, cpu)});
}

TEST_F(Fusion, JoinsTheHalvesOfARotation) {
  EXPECT_LAUNCHES(1, return {rope(x, bias.slice(0, 0, 4), bias.slice(0, 4))});
}

TEST_F(Fusion, JoinsThePartsOfATensor) {
  EXPECT_LAUNCHES(1, return {stack({x.select(0, 1), x.select(0, 0), x.select(0, 1)})});
  EXPECT_LAUNCHES(2, return {stack(unbind(x, -1))});
  // The middle, and then both borders of each axis. The second axis reads those of the first.
  EXPECT_LAUNCHES(3, return {pad(x, {1, 1, 1, 1}, {.mode = PadMode::reflect})});
}

TEST_F(Fusion, SplitsAGatedProductSoThatAnEpilogueCombinesItsHalves) {
  weight = wave({256, 8}, 1);
  bias = wave({256}, 2);
  const Function gated = [&](const Tensor& x) -> Tensors {
    const Tensor both = linear(x, weight, bias);
    return {silu(both.slice(-1, 0, 128)) * both.slice(-1, 128)};
  };
  const Tensor x = wave({2, 600, 8});
  EXPECT_EQ(fused_launches(gated, x), 2);
  EXPECT_NE(compile(gated).dump(x).find("linear, silu, multiply"), std::string::npos);
}

/// The kernels' names and their operations, in their order.
std::string first_lines(const std::string& plan) {
  std::string lines;
  std::istringstream text(plan);
  for (std::string line; std::getline(text, line);) {
    if (line.ends_with(')')) lines += line.substr(line.find('('));
  }
  return lines;
}

TEST_F(Fusion, DelaysNoLargeWorkForAScalar) {
  const auto function = compile([&](const Tensor& x, const Tensor& count) {
    const Tensor factor = 1 / count;
    const Tensor scaled = softmax(x * factor);
    return Tensors{scaled, sum(softmax(x)) * factor};
  });
  const std::string order = first_lines(function.dump(wave({128, 128}), ones({}, float32, cpu)));
  EXPECT_LT(order.find("(multiply)"), order.find("(softmax)")) << order;
}

TEST_F(Fusion, AddsEachTermOfAHalfGradientAsItArrives) {
  const Tensor large = wave({128, 128}).to(bfloat16).set_requires_grad();
  const auto function = compile([&](const Tensor& x) {
    for (int row = 0; row < 4; ++row) sum(linear(x.select(0, row), large)).backward();
  });
  const std::string order = first_lines(function.dump(wave({4, 2, 128}).to(bfloat16)));
  EXPECT_EQ(order.find("add gradients, add gradients"), std::string::npos) << order;
}

TEST_F(Fusion, KeepsAnIntermediateThatOthersRead) {
  EXPECT_LAUNCHES(1, const Tensor y = x + 1; return {y, y * y});
  EXPECT_LAUNCHES(2, const Tensor y = x + 1; const Tensor z = softmax(y); return {z, y * 2});
  EXPECT_LAUNCHES(1, const Tensor y = linear(x, weight); return {y, gelu(y)});
}

TEST_F(Fusion, NeverRecomputes) {
  EXPECT_LAUNCHES(2, return {x * exp(bias)});
  EXPECT_LAUNCHES(2, const Tensor y = exp(x); return {y, sum(y)});
}

TEST_F(Fusion, StopsWhereAnElementDependsOnOthers) {
  EXPECT_LAUNCHES(2, const Tensor y = exp(x.slice(2, 0, 3)); return {y + y.transpose(1, 2)});
  EXPECT_LAUNCHES(3, const Tensor y = x + 1; return {y * softmax(y)});
  EXPECT_LAUNCHES(2, const Tensor y = x + 1; return {y.slice(2, 1) * 2});
}

TEST_F(Fusion, RespectsWritesInPlace) {
  EXPECT_LAUNCHES(1, x += 1; x *= x; return {x - 1});
  EXPECT_LAUNCHES(2, const Tensor y = x * 2; x.slice(2, 4) += 1; return {y + 1});
  EXPECT_LAUNCHES(3, const Tensor y = x * 2; y.slice(2, 4) += 1; return {y + 1});
  EXPECT_LAUNCHES(2, x.slice(2, 1) += x.slice(2, 0, 7); return {});
  EXPECT_LAUNCHES(2, x += linear(x, weight); return {});
  EXPECT_LAUNCHES(2, x += linear(softmax(x), weight); return {});
  EXPECT_LAUNCHES(2, x.select(2, 0).copy_(sum(x * 2, 2)); return {});
}

TEST_F(Fusion, JoinsAMapToAReduce) {
  EXPECT_LAUNCHES(1, return {sum(x * bias, 1)});
  EXPECT_LAUNCHES(1, return {argmax(abs(x).reshape({6, 8}), 0)});
  EXPECT_LAUNCHES(1, return {mean(x > 0)});
  EXPECT_LAUNCHES(2, return {sum(arange(9, int32, cpu)), x});
}

TEST_F(Fusion, JoinsAnEpilogueThroughAReshape) {
  EXPECT_LAUNCHES(1, return {x + gelu(linear(x, weight, bias)) * 0.5});
  EXPECT_LAUNCHES(1, return {matmul(x, x.transpose(1, 2)) * x.slice(2, 0, 1)});
  EXPECT_LAUNCHES(2, return {silu(linear(x, weight)) * matmul(x, weight)});
  // A row that repeats with each batch has no strides once the batch is folded.
  EXPECT_LAUNCHES(2, return {linear(x, weight) + x.select(0, 0)});
}

TEST_F(Fusion, JoinsAResidualToANormUnlessAnEpilogueTakesIt) {
  EXPECT_LAUNCHES(1, return {layer_norm(x + bias, bias, bias)});
  EXPECT_LAUNCHES(2, const Tensor y = x + softmax(x); return {y, rms_norm(y.reshape({6, 8}))});
  EXPECT_LAUNCHES(2, return {layer_norm(x += bias)});

  const auto run = compile([&](const Tensor& x) { return layer_norm(x + linear(x, weight)); });
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "(layer_norm)", run.dump(wave({2, 3, 8})));
}

TEST_F(Fusion, KeepsPositions) {
  const auto positions = [] { return arange(48, float32, cpu); };
  EXPECT_LAUNCHES(1, return {x + positions().reshape({2, 3, 8})});
  EXPECT_LAUNCHES(1, return {sum(x * positions().reshape({2, 3, 8}), 2)});
  EXPECT_LAUNCHES(2, return {sum(x * positions().reshape({2, 3, 8}), 0)});
  EXPECT_LAUNCHES(2, return {x + positions().reshape({8, 3, 2}).T()});
  EXPECT_LAUNCHES(2, return {linear(x, weight) + positions().reshape({2, 3, 8})});
}

TEST_F(Fusion, StaysInFloat32ExceptThroughACast) {
  const Tensor x = floats({256}).to(bfloat16);
  EXPECT_EQ(compile([](const Tensor& y) { return (y + 1) - y; })(x).item(), 1);
  const auto cast = compile([](const Tensor& y) { return (y + 1).to(bfloat16) - y; });
  EXPECT_EQ(launches_of([&] { EXPECT_EQ(cast(floats({256})).item(), 0); }), 1);
}

TEST_F(Fusion, RoundsWhatTheCallerCanSee) {
  const auto square = compile([](const Tensor& x) {
    const Tensor y = x * x;
    return std::pair(y, isfinite(y));
  });
  EXPECT_FALSE(square(floats({300}).to(float16)).second.item<bool>());

  const Tensor total = floats({256}).to(bfloat16);
  EXPECT_EQ(launches_of(compile([&] { (total += 1) += 1; })), 1);
  EXPECT_EQ(total.item(), 256);
}

TEST_F(Fusion, ObeysTheBackEndsVeto) {
  LazyDevice& lazy = LazyDevice::make();
  lazy.supports = [](const ir::Problem& problem) {
    return !std::holds_alternative<ir::Matmul>(problem.primitive);
  };
  const auto function = [](const Tensor& x) -> Tensors { return {relu(matmul(x, x)) + 1}; };
  EXPECT_EQ(fused_launches(function, wave({4, 4}, 0, lazy.device)), 2);
}

TEST_F(Fusion, CutsAVeryLongChain) {
  const auto function = [](const Tensor& x) -> Tensors {
    Tensor y = x;
    for (int step = 0; step < 1000; ++step) y = y + 0.25;
    return {y};
  };
  EXPECT_LT(fused_launches(function), 100);
}

TEST_F(Fusion, SmallMapsWithOneBodyShareALaunchWhereOrderAllows) {
  const auto rounds = [](bool writes_between, double second_factor) {
    return [=](const Tensor& x) {
      Tensors results;
      for (int round = 0; round < 6; ++round) {
        results.push_back(x * (round % 2 == 0 ? 2 : second_factor));
        const Tensor weights = softmax(x);
        if (writes_between) x.copy_(softmax(weights));
        results.push_back(weights);
      }
      return results;
    };
  };
  EXPECT_EQ(fused_launches(rounds(false, 2)), 6 + 1);
  // Other scalars, or a write in between, keep them apart.
  EXPECT_EQ(fused_launches(rounds(false, 3)), 6 + 6);
  EXPECT_GE(fused_launches(rounds(true, 2)), 12 + 6);
}

TEST_F(Fusion, AnEncoderBlockTakesSevenLaunches) {
  for (const bool norm_first : {true, false}) {
    const nn::EncoderBlock block({.width = 8, .heads = 2, .hidden = 32, .norm_first = norm_first},
                                 {.device = cpu});
    const Tensor keep = wave({2, 1, 1, 3}) > -0.5;
    EXPECT_LAUNCHES(7, return {block(x)});
    EXPECT_LAUNCHES(21, return {block(block(block(x, {.mask = keep})))});
    EXPECT_LAUNCHES(7, return {block(x.slice(0, 1))});
  }
}

}  // namespace
}  // namespace tenslet::testing
