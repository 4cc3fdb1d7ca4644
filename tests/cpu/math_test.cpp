// The vector math against the C library's doubles, in units of a float's last place.
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/arithmetic.hpp"
#include "cpu/rig.hpp"

namespace tenslet::cpu {
namespace {

using ir::Op;
using Limits = std::numeric_limits<float>;

/// Floats of every exponent, many more where functions bend, and the edges of each method.
const std::vector<float>& samples() {
  static const std::vector<float> all = [] {
    std::vector<float> values;
    for (Word bits = 0; bits < 0x80000000; bits += 100003) {
      values.push_back(std::bit_cast<float>(bits));
    }
    for (int step = 0; step < 20000; ++step) values.push_back(static_cast<float>(step) * 0.00081F);
    for (int step = 0; step < 3000; ++step) {
      values.push_back(80 + static_cast<float>(step) * 0.01F);
      values.push_back(static_cast<float>(step * 211 * std::numbers::pi / 2));
    }
    for (const float edge : {0.0F, Limits::min(), 0.5F, 0.625F, 1.0F, 1.5F, 2.5F, 88.722839F, 1e6F,
                             0x1p23F, 0x1p31F, Limits::max()}) {
      values.insert(values.end(),
                    {std::nextafter(edge, 0.0F), edge, std::nextafter(edge, INFINITY)});
    }
    for (std::size_t at = values.size(); at-- > 0;) values.push_back(-values[at]);
    values.resize(round_up(std::ssize(values), max_lanes), NAN);
    return values;
  }();
  return all;
}

double ulps_between(float got, double want) {
  const auto nearest = static_cast<float>(want);
  if (std::isnan(got) || std::isnan(want))
    return std::isnan(got) == std::isnan(want) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(want)) return INFINITY;
  if (std::isinf(nearest)) return got == nearest ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(nearest), Limits::min_exponent - 1);
  return std::ldexp(std::abs(got - want), Limits::digits - 1 - exponent);
}

class Math : public EachTarget {
 protected:
  static Memory apply(Op op, float second = 0) {
    const auto* x = reinterpret_cast<const Word*>(samples().data());
    const Memory y(max_lanes, ir::word(second));
    Memory results(samples().size());
    const BlockOperation operation = op == Op::convert
                                         ? simd().conversion(ir::Type::f32, ir::Type::i32)
                                         : simd().operation(op, ir::Type::f32);
    operation({x, Argument::varying}, {y.data(), Argument::uniform}, {}, std::ssize(results),
              results.data());
    return results;
  }

  static void expect_within(double limit, Op op, double (*exact)(double)) {
    const Memory results = apply(op);
    double worst = 0;
    std::size_t worst_at = 0;
    for (std::size_t at = 0; at < results.size(); ++at) {
      const double error = ulps_between(std::bit_cast<float>(results[at]), exact(samples()[at]));
      if (error <= worst) continue;
      worst = error;
      worst_at = at;
    }
    const float x = samples()[worst_at];
    EXPECT_LE(worst, limit) << "op " << static_cast<int>(op) << " of " << x << " gave "
                            << std::bit_cast<float>(results[worst_at]) << ", not " << exact(x);
  }
};

TEST_P(Math, RoundingIsExact) {
  expect_within(0, Op::floor, std::floor);
  expect_within(0, Op::ceil, std::ceil);
  expect_within(0, Op::round, std::nearbyint);
  expect_within(0, Op::abs, std::fabs);
  expect_within(0, Op::negate, [](double x) { return -x; });
}

TEST_P(Math, Roots) {
  expect_within(0.5, Op::sqrt, std::sqrt);
  expect_within(1.5, Op::rsqrt, [](double x) { return 1 / std::sqrt(x); });
}

TEST_P(Math, ExpAndLog) {
  expect_within(1.5, Op::exp, std::exp);
  expect_within(1.5, Op::log, std::log);
}

TEST_P(Math, SineAndCosine) {
  expect_within(1, Op::sin, std::sin);
  expect_within(1, Op::cos, std::cos);
}

TEST_P(Math, Sigmoids) {
  expect_within(2, Op::tanh, std::tanh);
  expect_within(2, Op::erf, std::erf);
  expect_within(3, Op::sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
}

TEST_P(Math, GelusKeepTheirTails) {
  expect_within(6, Op::gelu_erf, [](double x) {
    return std::isinf(x) && x < 0 ? -0.0 : x / 2 * std::erfc(-x / std::numbers::sqrt2);
  });
  expect_within(6, Op::gelu_tanh, [](double x) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    return std::isinf(x) && x < 0 ? -0.0 : x / (1 + std::exp(-2 * inner));
  });
}

TEST_P(Math, TheFastGeluIsFinerThanBfloat16) {
  const Memory exact = apply(Op::gelu_erf);
  Memory fast(samples().size());
  simd().fast_operation(Op::gelu_erf)(
      {reinterpret_cast<const Word*>(samples().data()), Argument::varying}, {}, {},
      std::ssize(fast), fast.data());
  for (std::size_t at = 0; at < fast.size(); ++at) {
    const auto got = std::bit_cast<float>(fast[at]);
    const auto want = std::bit_cast<float>(exact[at]);
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    ASSERT_LE(std::abs(got - want),
              want < 0 && samples()[at] < -4 ? 1e-8 : 1e-4 * std::abs(want) + 1e-44)
        << samples()[at];
  }
}

TEST_P(Math, ConversionToIntegerSaturates) {
  const Memory results = apply(Op::convert);
  for (std::size_t at = 0; at < results.size(); ++at) {
    const double x = samples()[at];
    const double want = std::isnan(x) ? 0 : std::clamp(std::trunc(x), -0x1p31, 0x1p31 - 1);
    ASSERT_EQ(static_cast<std::int32_t>(results[at]), want) << x;
  }
}

TEST_P(Math, NanWinsAndEqualsNothing) {
  for (const float y : {1.0F, NAN}) {
    const Memory largest = apply(Op::maximum, y);
    const Memory smallest = apply(Op::minimum, y);
    const Memory unequal = apply(Op::not_equal, y);
    const Memory at_most = apply(Op::less_equal, y);
    for (std::size_t at = 0; at < largest.size(); ++at) {
      const float x = samples()[at];
      ASSERT_EQ(std::isnan(std::bit_cast<float>(largest[at])), std::isunordered(x, y)) << x;
      ASSERT_EQ(std::isnan(std::bit_cast<float>(smallest[at])), std::isunordered(x, y)) << x;
      ASSERT_EQ(unequal[at], x != y) << x;
      ASSERT_EQ(at_most[at], x <= y) << x;
    }
  }
}

TEST_P(Math, PhiloxGivesItsPublishedAnswer) {
  // From Random123's known-answer tests: a key and a counter of zeros.
  const Memory want{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
  const Memory zeros(max_lanes);
  const Argument zero{zeros.data(), Argument::uniform};
  const Argument arguments[] = {zero, zero, zero};
  for (Word word = 0; word < 4; ++word) {
    Memory got(max_lanes);
    simd().random(arguments, {.rows = 1, .columns = max_lanes}, word, got.data());
    EXPECT_EQ(got, Memory(max_lanes, ir::word(static_cast<float>(want[word] >> 8) * 0x1p-24F)));
  }
}

TENSLET_ON_EACH_TARGET(Math);

}  // namespace
}  // namespace tenslet::cpu
