// Steps whose reference is a formula of two numbers: mathematical functions, activations, losses
// and integer arithmetic. Slopes are differences of the formula, so at a kink either side passes.
#include <algorithm>
#include <cmath>
#include <span>

#include <tenslet/activations.hpp>
#include <tenslet/losses.hpp>
#include <tenslet/math.hpp>
#include <tenslet/shaping.hpp>

#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

using std::int64_t;
using Operand = const Tensor&;

/// What a formula of a few float32 functions may be off by, of its result and as an amount.
constexpr double accuracy = 0x1p-20;

/// `function` of the elements of the first operand and the last, which may be the same.
Array zipped(const Arrays& in, DType dtype, const std::function<Real(Real, Real)>& function) {
  const Shape shape = reference::broadcast(in.front().shape(), in.back().shape());
  reference::Reader first(in.front().expand(shape));
  reference::Reader last(in.back().expand(shape));
  Array result(shape, dtype);
  for (Real& out : std::span(result.data(), result.numel())) {
    out = function(first.next(), last.next());
  }
  return result;
}

/// The value of `function`, and how far it strays at the corners of its arguments' ranges.
template <class Function>
Real bounded(Function function, Real a, Real b, double relative) {
  const double value = function(a.value, b.value);
  double error = 0;
  for (const double x : {a.value - a.error, a.value + a.error}) {
    for (const double y : {b.value - b.error, b.value + b.error}) {
      const double deviation = std::abs(function(x, y) - value);
      if (std::isnan(deviation)) throw Unbounded();
      error = std::max(error, deviation);
    }
  }
  return {value, error + relative * (std::abs(value) + error) + accuracy};
}

enum class Domain : std::uint8_t { any, positive, within_one };

struct Formula {
  const char* name;
  /// A function of one operand is given it twice.
  Tensor (*run)(Operand, Operand);
  double (*exact)(double, double);
  /// Of the first operand.
  Domain domain = Domain::any;
};

/// Of each element with respect to one operand, times the result's gradient.
Array term_of(const Formula& formula, const Arrays& in, bool is_second, const Array& g) {
  constexpr double step = 0x1p-22;
  const double da = is_second ? 0 : step;
  const double db = step - da;
  const auto slope = [&](double a, double b) {
    return (formula.exact(a + da, b + db) - formula.exact(a - da, b - db)) / (2 * step);
  };
  return g * zipped(in, float32, [&](Real a, Real b) {
           return bounded(slope, {a.value, a.error + da}, {b.value, b.error + db}, accuracy);
         });
}

Array values_of(const Formula& formula, const Arrays& in, DType dtype) {
  // A cheaper form may serve a half.
  const double relative = accuracy + (reference::is_half(dtype) ? 0x1p-13 : 0);
  return zipped(in, dtype, [&](Real a, Real b) { return bounded(formula.exact, a, b, relative); });
}

Value operand_in(Builder& builder, Domain domain) {
  const Value x = builder.any_float();
  if (domain == Domain::any) return x;
  return domain == Domain::positive ? positive(builder, x) : scaled(builder, x, 0.109375);
}

double soft_plus(double x) { return std::log1p(std::exp(x)); }

constexpr Formula of_one[] = {
    {"expm1", [](Operand x, Operand) { return expm1(x); },
     [](double x, double) { return std::expm1(x); }},
    {"log1p", [](Operand x, Operand) { return log1p(x); },
     [](double x, double) { return std::log1p(x); }, Domain::within_one},
    {"log2", [](Operand x, Operand) { return log2(x); },
     [](double x, double) { return std::log2(x); }, Domain::positive},
    {"tan", [](Operand x, Operand) { return tan(x); }, [](double x, double) { return std::tan(x); },
     Domain::within_one},
    {"acos", [](Operand x, Operand) { return acos(x); },
     [](double x, double) { return std::acos(x); }, Domain::within_one},
    {"atan", [](Operand x, Operand) { return atan(x); },
     [](double x, double) { return std::atan(x); }},
    {"sinh", [](Operand x, Operand) { return sinh(x); },
     [](double x, double) { return std::sinh(x); }},
    {"asinh", [](Operand x, Operand) { return asinh(x); },
     [](double x, double) { return std::asinh(x); }},
    {"square", [](Operand x, Operand) { return square(x); },
     [](double x, double) { return x * x; }},
    {"clamp_min", [](Operand x, Operand) { return clamp_min(x, -0.5); },
     [](double x, double) { return std::max(x, -0.5); }},
    {"softplus", [](Operand x, Operand) { return softplus(x, 2); },
     [](double x, double) { return soft_plus(2 * x) / 2; }},
    {"logsigmoid", [](Operand x, Operand) { return logsigmoid(x); },
     [](double x, double) { return -soft_plus(-x); }},
    {"mish", [](Operand x, Operand) { return mish(x); },
     [](double x, double) { return x * std::tanh(soft_plus(x)); }},
    {"elu", [](Operand x, Operand) { return elu(x, 0.5); },
     [](double x, double) { return x > 0 ? x : std::expm1(x) / 2; }},
    {"leaky_relu", [](Operand x, Operand) { return leaky_relu(x, 0.2); },
     [](double x, double) { return x > 0 ? x : 0.2 * x; }},
    {"hardswish", [](Operand x, Operand) { return hardswish(x); },
     [](double x, double) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }}};

constexpr Formula of_two[] = {
    {"atan2", [](Operand y, Operand x) { return atan2(y, x); },
     [](double y, double x) { return std::atan2(y, x); }, Domain::positive},
    {"logaddexp", [](Operand a, Operand b) { return logaddexp(a, b); },
     [](double a, double b) { return a + soft_plus(b - a); }},
    {"glu",
     [](Operand a, Operand b) {
       return glu(stack({a, b}, -1)).squeeze(-1);
     },
     [](double a, double b) { return a / (1 + std::exp(-b)); }}};

constexpr Formula mean_losses[] = {
    {"l1_loss", [](Operand x, Operand y) { return l1_loss(x, y); },
     [](double x, double y) { return std::abs(x - y); }},
    {"smooth_l1_loss", [](Operand x, Operand y) { return smooth_l1_loss(x, y); },
     [](double x, double y) {
       return std::abs(x - y) < 1 ? (x - y) * (x - y) / 2 : std::abs(x - y) - 0.5;
     }},
    {"binary_cross_entropy_with_logits",
     [](Operand y, Operand x) { return binary_cross_entropy_with_logits(x, y); },
     [](double y, double x) { return soft_plus(x) - x * y; }, Domain::within_one},
    {"kl_div", [](Operand y, Operand x) { return kl_div(x, y); },
     [](double y, double x) { return y * (std::log(y) - x); }, Domain::positive}};

int64_t floor_quotient(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_remainder(int64_t a, int64_t b) { return b == 0 ? 0 : a - b * floor_quotient(a, b); }

struct IntegerFormula {
  const char* name;
  Tensor (*run)(Operand, Operand);
  int64_t (*exact)(int64_t, int64_t);
  bool is_wide = false;
};

/// The last two pass through values that need all 64 bits.
constexpr IntegerFormula of_integers[] = {
    {"floor_divide", [](Operand a, Operand b) { return floor_divide(a, b); }, floor_quotient},
    {"remainder", [](Operand a, Operand b) { return a % b; }, floor_remainder},
    {"a & ~b", [](Operand a, Operand b) { return a & ~b; },
     [](int64_t a, int64_t b) { return a & ~b; }},
    {"a << (b & 3) | b >> 1", [](Operand a, Operand b) { return a << (b & 3) | b >> 1; },
     [](int64_t a, int64_t b) { return a << (b & 3) | b >> 1; }},
    {"((a << 40) - b) % 1009",
     [](Operand a, Operand b) { return ((a.to(int64) << 40) - b) % 1009; },
     [](int64_t a, int64_t b) { return floor_remainder((a << 40) - b, 1009); }, true},
    {"(a * 0x9E3779B97F4A7 ^ b) >> 50",
     [](Operand a, Operand b) { return (a.to(int64) * 0x9E3779B97F4A7 ^ b) >> 50; },
     [](int64_t a, int64_t b) { return (a * 0x9E3779B97F4A7 ^ b) >> 50; }, true}};

template <class T, std::size_t count>
const T& any_of(Builder& builder, const T (&table)[count]) {
  return table[builder.below(count)];
}

}  // namespace

void add_formula(Builder& builder) {
  const bool has_two = builder.one_in(4);
  const Formula formula = has_two ? any_of(builder, of_two) : any_of(builder, of_one);
  Values operands{operand_in(builder, formula.domain)};
  if (has_two) operands.push_back(builder.shaped(operands[0].shape, operands[0].dtype));
  builder.compute(
      operands,
      {formula.name, [=](const Tensors& in) { return formula.run(in.front(), in.back()); },
       [=](const Arrays& in) { return values_of(formula, in, in[0].dtype()); }},
      [=](auto& in, auto&, auto& g) {
        Arrays terms{term_of(formula, in, false, g)};
        if (has_two) terms.push_back(term_of(formula, in, true, g));
        return terms;
      });
}

void add_mean_loss(Builder& builder) {
  const Formula formula = any_of(builder, mean_losses);
  const Value x = operand_in(builder, formula.domain);
  if (x.numel() == 0) throw Unbounded();
  builder.compute(
      {x, builder.shaped(x.shape, builder.float_dtype())},
      {formula.name, [=](const Tensors& in) { return formula.run(in[0], in[1]); },
       [=](const Arrays& in) { return mean(values_of(formula, in, float32)); }},
      [=](auto& in, auto&, auto& g) {
        const Array share = g / static_cast<int>(x.numel());
        return Arrays{term_of(formula, in, false, share), term_of(formula, in, true, share)};
      });
}

void add_integer_formula(Builder& builder) {
  const IntegerFormula formula = any_of(builder, of_integers);
  const Value x = builder.any();
  const Value a = is_integer(x.dtype) ? x : cast(builder, x, builder.one_of({int32, int64}));
  const Value b = builder.indices(builder.partner_shape(a.shape, true), cases::integers(-5, 5));
  const DType dtype = formula.is_wide || a.dtype == int64 ? int64 : b.dtype;
  const auto exact = [=](Real first, Real second) {
    const auto whole = [](Real at) { return static_cast<int64_t>(at.value); };
    return Real{static_cast<double>(formula.exact(whole(first), whole(second)))};
  };
  builder.compute({a, b},
                  {formula.name, [=](const Tensors& in) { return formula.run(in[0], in[1]); },
                   [=](const Arrays& in) { return zipped(in, dtype, exact); }});
}

}  // namespace tenslet::programs
