// Gradients of operations that work element by element, written as formulas. Each is one Map.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string_view>

#include <tenslet/ops.hpp>

#include "ops/map_builder.hpp"

namespace tenslet::ops {

/// A value in the body of a Map. Arithmetic on it adds to that body.
struct Term {
  MapBuilder* map;
  ir::Value value;

  Term operator()(ir::Op op) const { return {map, map->apply(op, value)}; }
  Term operator()(ir::Op op, Term other) const { return {map, map->apply(op, value, other.value)}; }
  Term constant(float number) const { return {map, map->constant(number)}; }
};

inline Term load(MapBuilder& map, const Tensor& tensor) {
  return {&map, map.load(tensor, ir::type_of(tensor.dtype()))};
}

inline Term operator-(Term a) { return a(ir::Op::negate); }
inline Term operator+(Term a, Term b) { return a(ir::Op::add, b); }
inline Term operator-(Term a, Term b) { return a(ir::Op::subtract, b); }
inline Term operator*(Term a, Term b) { return a(ir::Op::multiply, b); }
inline Term operator/(Term a, Term b) { return a(ir::Op::divide, b); }
inline Term operator+(float a, Term b) { return b.constant(a) + b; }
inline Term operator-(float a, Term b) { return b.constant(a) - b; }
inline Term operator*(float a, Term b) { return b.constant(a) * b; }

// Conditions, which are 0 or 1.
inline Term equal(Term a, Term b) { return a(ir::Op::equal, b); }
inline Term less(Term a, Term b) { return a(ir::Op::less, b); }
inline Term at_most(Term a, Term b) { return a(ir::Op::less_equal, b); }
inline Term both(Term a, Term b) { return a(ir::Op::minimum, b); }
inline Term either(Term a, Term b) { return a(ir::Op::maximum, b); }

inline Term select(Term condition, Term a, Term b) {
  return {a.map, a.map->apply(ir::Op::select, condition.value, a.value, b.value)};
}

/// Zero elsewhere, even where `a` is not finite.
inline Term only_where(Term condition, Term a) { return select(condition, a, a.constant(0)); }
inline Term except_where(Term condition, Term a) { return select(condition, a.constant(0), a); }

/// What a formula may read, all as f32. Only what it does read is saved for it.
class Point {
 public:
  static constexpr std::size_t max_operands = 3;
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

}  // namespace tenslet::ops
