// Arithmetic, with its gradients. Where an operation has no derivative, its gradient is PyTorch's.
#include <limits>
#include <optional>

#include <tenslet/ops.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/map_builder.hpp"
#include "ops/promotion.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using ops::Formula;
using ops::MapBuilder;
using ops::Point;
using ops::Term;
using ops::with_gradient;

template <Op op>
Term applying(Term a, Term b) {
  return a(op, b);
}

Term truncated_quotient(Term a, Term b) {
  const Term quotient = a / b;
  if (a.type() != Type::f32) return quotient;
  // A GPU's quotient may fall just short of a whole number that it should equal.
  return select(equal(a % b, 0), quotient(Op::round), quotient(Op::trunc));
}

Term as_it_is(Point& at) { return at.gradient(); }

Term negated(Point& at) { return -at.gradient(); }

template <std::size_t factor>
Term times_operand(Point& at) {
  return at.gradient() * at.operand(factor);
}

Term of_dividend(Point& at) { return at.gradient() / at.operand(1); }

Term of_divisor(Point& at) { return -of_dividend(at) * (at.operand(0) / at.operand(1)); }

template <Term (*quotient)(Term, Term)>
Term of_modulus(Point& at) {
  const Term whole = quotient(at.operand(0), at.operand(1));
  // Where the quotient overflows, its product with a small gradient need not.
  const Term is_finite = less(whole(Op::abs), std::numeric_limits<float>::infinity());
  return -select(is_finite, at.gradient() * whole, at.gradient() * at.operand(0) / at.operand(1));
}

Term of_base(Point& at) {
  const Term exponent = at.operand(1);
  const Term slope = exponent * at.operand(0)(Op::power, -1 + exponent);
  return except_where(equal(exponent, exponent.constant(0)), at.gradient() * slope);
}

Term of_exponent(Point& at) {
  const Term base = at.operand(0);
  const Term zero = base.constant(0);
  const Term is_flat = both(equal(base, zero), at_most(zero, at.operand(1)));
  return except_where(is_flat, at.gradient() * base(Op::power, at.operand(1)) * base(Op::log));
}

/// Nothing if operand `low` is the smaller, and half if they tie.
template <std::size_t low>
Term unless_smaller(Point& at) {
  const Term a = at.operand(low);
  const Term b = at.operand(1 - low);
  return except_where(less(a, b), select(equal(a, b), 0.5F * at.gradient(), at.gradient()));
}

/// What an operation computes in: its operands' dtype, a float, or their dtype if that is no float.
enum class Domain : std::uint8_t { any, floats, integers };

struct Binary {
  Term (*formula)(Term, Term);
  /// The gradients. A null one is zero.
  Formula of_a = nullptr;
  Formula of_b = nullptr;
  Domain domain = Domain::any;
  /// What takes the formula's place for two bools. Without it, they are refused.
  std::optional<Op> of_bools{};
};

constexpr Binary addition{applying<Op::add>, as_it_is, as_it_is, Domain::any, Op::maximum};
constexpr Binary subtraction{applying<Op::subtract>, as_it_is, negated};
constexpr Binary multiplication{applying<Op::multiply>, times_operand<1>, times_operand<0>,
                                Domain::any, Op::multiply};
constexpr Binary division{applying<Op::divide>, of_dividend, of_divisor, Domain::floats};
constexpr Binary floored_division{ops::floor_quotient};
constexpr Binary truncated_division{truncated_quotient};
constexpr Binary floored_remainder{ops::floor_remainder, as_it_is, of_modulus<ops::floor_quotient>};
constexpr Binary truncated_remainder{applying<Op::fmod>, as_it_is, of_modulus<truncated_quotient>};
constexpr Binary exponentiation{applying<Op::power>, of_base, of_exponent};
constexpr Binary larger{applying<Op::maximum>, unless_smaller<0>, unless_smaller<1>, Domain::any,
                        Op::maximum};
constexpr Binary smaller{applying<Op::minimum>, unless_smaller<1>, unless_smaller<0>, Domain::any,
                         Op::minimum};
template <Op op>
constexpr Binary bitwise{.formula = applying<op>, .domain = Domain::integers, .of_bools = op};
template <Op op>
constexpr Binary shift{.formula = applying<op>, .domain = Domain::integers};

DType result_dtype(std::string_view name, const Binary& operation, const TensorOrNumber& a,
                   const TensorOrNumber& b) {
  const DType dtype = ops::common_dtype(name, {&a, &b});
  if (operation.domain == Domain::floats) return ops::as_float(dtype);
  if (is_float(dtype)) {
    require(operation.domain != Domain::integers, "{}: expected integers, but got {}", name, dtype);
    return dtype;
  }
  require(dtype != bool_ || operation.of_bools, "{}: both operands are bool; {}cast them", name,
          &operation == &subtraction ? "use != for their difference, or " : "");
  if (&operation == &exponentiation && b.number() != nullptr) {
    const auto exponent = b.number()->as<std::int64_t>();
    require(exponent >= 0, "{}: {} to the power of {} is no integer; cast it to a float first",
            name, dtype, exponent);
  }
  return dtype;
}

Term combine(MapBuilder& map, const Binary& operation, const TensorOrNumber& a,
             const TensorOrNumber& b, DType dtype) {
  const Term left = load(map, a, ir::type_of(dtype));
  const Term right = load(map, b, ir::type_of(dtype));
  if (dtype == bool_ && operation.of_bools) return left(*operation.of_bools, right);
  return operation.formula(left, right);
}

Tensor binary(std::string_view name, const Binary& operation, const TensorOrNumber& a,
              const TensorOrNumber& b) {
  const DType dtype = result_dtype(name, operation, a, b);
  MapBuilder map(name);
  return with_gradient(name, map.evaluate(combine(map, operation, a, b, dtype).value, dtype),
                       {&a, &b}, {operation.of_a, operation.of_b});
}

/// Computes aside and copies, since the gradient may need the values that are overwritten.
void update_with_history(std::string_view name, const Binary& operation, const Tensor& destination,
                         const TensorOrNumber& b) {
  const Tensor* other = b.tensor();
  require(
      !other || ops::broadcast_shape(destination.shape(), other->shape()) == destination.shape(),
      "{}: shape {} does not broadcast to the destination's {}", name,
      other ? other->shape() : Shape(), destination.shape());
  const bool saves = other != nullptr && &operation != &addition && &operation != &subtraction;
  const bool is_shared = saves && view_of(*other).storage == view_of(destination).storage;
  const bool saves_destination =
      &operation == &exponentiation || (saves && autograd::needs(*other));
  const Tensor before = saves_destination ? destination.clone() : destination;
  destination.copy_(binary(name, operation, before, is_shared ? other->clone() : b));
}

void update(std::string_view name, const Binary& operation, const Tensor& destination,
            const TensorOrNumber& b) {
  const TensorOrNumber a = destination;
  const DType dtype = result_dtype(name, operation, a, b);
  require(ops::category_of(dtype) <= ops::category_of(destination.dtype()),
          "{}: the result is {}, which a destination of {} cannot hold", name, dtype,
          destination.dtype());
  if (autograd::tracks_writes(name, destination) || (b.tensor() && autograd::needs(*b.tensor()))) {
    return update_with_history(name, operation, destination, b);
  }
  MapBuilder map(name);
  const Term result = combine(map, operation, a, b, dtype);
  // A wider result is cast, and whatever is fused with a cast sees it rounded.
  map.store((dtype == destination.dtype() ? result : result.to(destination.dtype())).value,
            destination);
}

/// x, limited on one side. Unlike `maximum` and `minimum`, x gets the whole gradient of a tie.
template <Op op>
Tensor limited(std::string_view name, const TensorOrNumber& x, const TensorOrNumber& bound) {
  const DType dtype = ops::common_dtype(name, {&x, &bound});
  MapBuilder map(name);
  const Term result = combine(map, op == Op::maximum ? larger : smaller, x, bound, dtype);
  // The operand that is the lesser where the bound applies.
  constexpr std::size_t low = op == Op::maximum ? 0 : 1;
  const Formula of_x = [](Point& at) {
    return only_where(at_most(at.operand(1 - low), at.operand(low)), at.gradient());
  };
  const Formula of_bound = [](Point& at) {
    return only_where(less(at.operand(low), at.operand(1 - low)), at.gradient());
  };
  return with_gradient(name, map.evaluate(result.value, dtype), {&x, &bound}, {of_x, of_bound});
}

Tensor limited(const TensorOrNumber& x, const TensorOrNumber& low, const TensorOrNumber& high) {
  const DType dtype = ops::common_dtype("clamp", {&x, &low, &high});
  MapBuilder map("clamp");
  const Term raised = combine(map, larger, x, low, dtype);
  const Term clamped = raised(Op::minimum, load(map, high, raised.type()));
  const Formula of_x = [](Point& at) {
    const Term value = at.operand(0);
    const Term is_within = both(at_most(at.operand(1), value), at_most(value, at.operand(2)));
    return only_where(is_within, at.gradient());
  };
  const Formula of_low = [](Point& at) {
    const Term bound = at.operand(1);
    return only_where(both(less(at.operand(0), bound), less(bound, at.operand(2))), at.gradient());
  };
  const Formula of_high = [](Point& at) {
    const Term bound = at.operand(2);
    return only_where(either(less(bound, at.operand(0)), less(bound, at.operand(1))),
                      at.gradient());
  };
  return with_gradient("clamp", map.evaluate(clamped.value, dtype), {&x, &low, &high},
                       {of_x, of_low, of_high});
}

}  // namespace

Tensor operator+(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("add", addition, a, b);
}

Tensor operator-(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("subtract", subtraction, a, b);
}

Tensor operator*(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("multiply", multiplication, a, b);
}

Tensor operator/(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("divide", division, a, b);
}

Tensor div(const TensorOrNumber& a, const TensorOrNumber& b, RoundingMode rounding_mode) {
  if (rounding_mode == RoundingMode::none) return binary("div", division, a, b);
  return binary("div", rounding_mode == RoundingMode::floor ? floored_division : truncated_division,
                a, b);
}

Tensor floor_divide(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("floor_divide", floored_division, a, b);
}

Tensor remainder(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("remainder", floored_remainder, a, b);
}

Tensor fmod(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("fmod", truncated_remainder, a, b);
}

Tensor pow(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("pow", exponentiation, a, b);
}

Tensor maximum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("maximum", larger, a, b);
}

Tensor minimum(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("minimum", smaller, a, b);
}

Tensor clamp(const Tensor& x, const std::optional<TensorOrNumber>& low,
             const std::optional<TensorOrNumber>& high) {
  if (low && high) return limited(x, *low, *high);
  if (low) return limited<Op::maximum>("clamp", x, *low);
  if (high) return limited<Op::minimum>("clamp", x, *high);
  fail("clamp: expected a lower or an upper bound, but got neither");
}

Tensor clamp_min(const Tensor& x, const TensorOrNumber& low) {
  return limited<Op::maximum>("clamp_min", x, low);
}

Tensor clamp_max(const Tensor& x, const TensorOrNumber& high) {
  return limited<Op::minimum>("clamp_max", x, high);
}

Tensor bitwise_and(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("bitwise_and", bitwise<Op::bit_and>, a, b);
}

Tensor bitwise_or(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("bitwise_or", bitwise<Op::bit_or>, a, b);
}

Tensor bitwise_xor(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("bitwise_xor", bitwise<Op::bit_xor>, a, b);
}

Tensor bitwise_left_shift(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("bitwise_left_shift", shift<Op::shift_left>, a, b);
}

Tensor bitwise_right_shift(const TensorOrNumber& a, const TensorOrNumber& b) {
  return binary("bitwise_right_shift", shift<Op::shift_right>, a, b);
}

Tensor bitwise_not(const Tensor& x) {
  return binary("bitwise_not", bitwise<Op::bit_xor>, x, x.dtype() == bool_ ? Number(true) : -1);
}

Tensor operator%(const TensorOrNumber& a, const TensorOrNumber& b) { return remainder(a, b); }
Tensor operator&(const TensorOrNumber& a, const TensorOrNumber& b) { return bitwise_and(a, b); }
Tensor operator|(const TensorOrNumber& a, const TensorOrNumber& b) { return bitwise_or(a, b); }
Tensor operator^(const TensorOrNumber& a, const TensorOrNumber& b) { return bitwise_xor(a, b); }
Tensor operator<<(const TensorOrNumber& a, const TensorOrNumber& b) {
  return bitwise_left_shift(a, b);
}
Tensor operator>>(const TensorOrNumber& a, const TensorOrNumber& b) {
  return bitwise_right_shift(a, b);
}
Tensor operator~(const Tensor& x) { return bitwise_not(x); }

const Tensor& operator+=(const Tensor& a, const TensorOrNumber& b) {
  update("add in place", addition, a, b);
  return a;
}

const Tensor& operator-=(const Tensor& a, const TensorOrNumber& b) {
  update("subtract in place", subtraction, a, b);
  return a;
}

const Tensor& operator*=(const Tensor& a, const TensorOrNumber& b) {
  update("multiply in place", multiplication, a, b);
  return a;
}

const Tensor& operator/=(const Tensor& a, const TensorOrNumber& b) {
  update("divide in place", division, a, b);
  return a;
}

const Tensor& operator%=(const Tensor& a, const TensorOrNumber& b) {
  update("remainder in place", floored_remainder, a, b);
  return a;
}

const Tensor& operator&=(const Tensor& a, const TensorOrNumber& b) {
  update("bitwise_and in place", bitwise<Op::bit_and>, a, b);
  return a;
}

const Tensor& operator|=(const Tensor& a, const TensorOrNumber& b) {
  update("bitwise_or in place", bitwise<Op::bit_or>, a, b);
  return a;
}

const Tensor& operator^=(const Tensor& a, const TensorOrNumber& b) {
  update("bitwise_xor in place", bitwise<Op::bit_xor>, a, b);
  return a;
}

const Tensor& operator<<=(const Tensor& a, const TensorOrNumber& b) {
  update("bitwise_left_shift in place", shift<Op::shift_left>, a, b);
  return a;
}

const Tensor& operator>>=(const Tensor& a, const TensorOrNumber& b) {
  update("bitwise_right_shift in place", shift<Op::shift_right>, a, b);
  return a;
}

const Tensor& floor_divide_(const Tensor& a, const TensorOrNumber& b) {
  update("floor_divide in place", floored_division, a, b);
  return a;
}

const Tensor& pow_(const Tensor& a, const TensorOrNumber& b) {
  update("pow in place", exponentiation, a, b);
  return a;
}

}  // namespace tenslet
