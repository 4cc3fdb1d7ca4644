// Gradients of operations that work element by element, written as formulas. Each is one Map.
#pragma once

#include <array>
#include <bitset>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string_view>

#include <tenslet/ops.hpp>

#include "ops/map_builder.hpp"

namespace tenslet::ops {

/// A value in the body of a Map. Arithmetic on it adds to that body. Two terms that meet have one
/// type, and a number that meets a term is a constant of that term's type.
struct Term {
  MapBuilder* map;
  ir::Value value;

  ir::Type type() const { return map->body().code[value].type; }

  Term operator()(ir::Op op) const { return {map, map->apply(op, value)}; }
  Term operator()(ir::Op op, Term other) const { return {map, map->apply(op, value, other.value)}; }
  Term operator()(ir::Op op, const Number& other) const { return (*this)(op, constant(other)); }
  Term to(ir::Type other) const { return {map, map->body().convert(value, other)}; }
  /// As an element of `dtype` would hold it.
  Term to(DType dtype) const { return {map, map->cast(value, dtype)}; }

  /// These have this term's type. A constant is a part of the kernel, and a scalar an argument.
  Term constant(const Number& number) const;
  Term scalar(const Number& number) const { return {map, map->load(number, type())}; }
};

inline Term load(MapBuilder& map, const Tensor& tensor) {
  return {&map, map.load(tensor, ir::type_of(tensor.dtype()))};
}

inline Term load(MapBuilder& map, const TensorOrNumber& operand, ir::Type type) {
  return {&map, map.load(operand, type)};
}

/// The element's row-major position in the result.
inline Term position(MapBuilder& map, ir::Type type) { return {&map, map.index(type)}; }

/// Two terms, or a term and a number in either order.
class Terms {
 public:
  Terms(Term a, Term b) : a_(a), b_(b) {}
  Terms(Term a, const Number& b) : a_(a), b_(a.constant(b)) {}
  Terms(const Number& a, Term b) : a_(b.constant(a)), b_(b) {}

  Term apply(ir::Op op) const { return a_(op, b_); }
  Term choose(Term condition) const {
    return {a_.map, a_.map->apply(ir::Op::select, condition.value, a_.value, b_.value)};
  }

 private:
  Term a_;
  Term b_;
};

template <class A, class B>
concept Operable = std::constructible_from<Terms, A, B>;

inline Term operator-(Term a) { return a(ir::Op::negate); }

// clang-format off
template <class A, Operable<A> B> Term operator+(A a, B b) { return Terms(a, b).apply(ir::Op::add); }
template <class A, Operable<A> B> Term operator-(A a, B b) { return Terms(a, b).apply(ir::Op::subtract); }
template <class A, Operable<A> B> Term operator*(A a, B b) { return Terms(a, b).apply(ir::Op::multiply); }
/// These two round integers toward zero, as C++ does.
template <class A, Operable<A> B> Term operator/(A a, B b) { return Terms(a, b).apply(ir::Op::divide); }
template <class A, Operable<A> B> Term operator%(A a, B b) { return Terms(a, b).apply(ir::Op::fmod); }

// Conditions, which are the i32 0 or 1.
template <class A, Operable<A> B> Term equal(A a, B b) { return Terms(a, b).apply(ir::Op::equal); }
template <class A, Operable<A> B> Term not_equal(A a, B b) { return Terms(a, b).apply(ir::Op::not_equal); }
template <class A, Operable<A> B> Term less(A a, B b) { return Terms(a, b).apply(ir::Op::less); }
template <class A, Operable<A> B> Term at_most(A a, B b) { return Terms(a, b).apply(ir::Op::less_equal); }
// clang-format on
inline Term both(Term a, Term b) { return a(ir::Op::minimum, b); }
inline Term either(Term a, Term b) { return a(ir::Op::maximum, b); }

template <class A, Operable<A> B>
Term select(Term condition, A a, B b) {
  return Terms(a, b).choose(condition);
}

/// Zero elsewhere, even where `a` is not finite.
inline Term only_where(Term condition, Term a) { return select(condition, a, 0); }
inline Term except_where(Term condition, Term a) { return select(condition, 0, a); }

/// Python's a // b and a % b, of any type.
Term floor_quotient(Term a, Term b);
Term floor_remainder(Term a, Term b);

/// What a formula may read, all as f32. Only what it does read is saved for it.
class Point {
 public:
  static constexpr std::size_t max_operands = 4;
  /// The operands, the result, and the result's gradient.
  static constexpr std::size_t max_values = max_operands + 2;

  Point(MapBuilder& map, std::span<const TensorOrNumber> values) : map_(map), values_(values) {}

  Term operand(std::size_t number);
  Term result() { return operand(values_.size() - 2); }
  Term gradient() { return operand(values_.size() - 1); }

  bool has_read(std::size_t number) const { return is_read_[number]; }

 private:
  MapBuilder& map_;
  std::span<const TensorOrNumber> values_;
  std::bitset<max_values> is_read_;
  std::array<ir::Value, max_values> loaded_{};
};

/// The gradient of one operand.
using Formula = Term (*)(Point&);

/// Records a formula for each operand, if any needs a gradient. A null one gives zero. Returns
/// `result`.
Tensor with_gradient(std::string_view operation, Tensor result,
                     std::initializer_list<const TensorOrNumber*> operands,
                     std::initializer_list<Formula> formulas);

Tensor with_gradient(std::string_view operation, Tensor result, const Tensor& x, Formula formula);

/// A whole operation: one Map of the formula `forward`, which reads only operands, and a gradient
/// for each of the first operands. Those after them must be numbers.
Tensor pointwise(std::string_view operation, DType dtype,
                 std::initializer_list<TensorOrNumber> operands, Formula forward,
                 std::initializer_list<Formula> gradients);

}  // namespace tenslet::ops
