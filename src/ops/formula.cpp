#include "ops/formula.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "autograd/record.hpp"
#include "ops/statistics.hpp"

namespace tenslet::ops {
namespace {

struct Operand {
  Formula formula;
  std::optional<Number> number;
  Shape shape;
};

bool needs_gradient(const TensorOrNumber* operand) {
  return operand->tensor() != nullptr && autograd::needs(*operand->tensor());
}

/// Whether a division toward zero that leaves `rest` has rounded up.
Term rounds_up(Term rest, Term divisor) {
  return both(not_equal(rest, 0), not_equal(less(rest, 0), less(divisor, 0)));
}

void apply_formulas(std::string_view operation, const std::vector<Operand>& operands,
                    autograd::Backward& backward) {
  std::vector<TensorOrNumber> values;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    const std::optional<Number>& number = operands[at].number;
    values.push_back(number ? TensorOrNumber(*number) : backward.saved(at));
  }
  const Tensor& gradient = backward.gradient();
  values.emplace_back(backward.saved(operands.size()));
  values.emplace_back(gradient);

  const std::string name = std::string(operation) + " gradient";
  for (std::size_t at = 0; at < operands.size(); ++at) {
    if (!backward.needs(at) || operands[at].formula == nullptr) continue;
    MapBuilder map(name);
    Point point(map, values);
    const Term term = operands[at].formula(point);
    const Shape& shape = operands[at].shape;
    if (map.body().code[term.value].op == ir::Op::input) {
      backward.add(at, gradient);
    } else if (gradient.dtype() != float32 && shape != gradient.shape() &&
               point.has_read(values.size() - 1)) {
      // The terms of a broadcast operand are summed before they are rounded to a half.
      add_term(backward, at, shape, gradient.shape(), term);
    } else {
      backward.add(at, map.evaluate(term.value, gradient.dtype()));
    }
  }
}

Tensor record_formulas(std::string_view operation, Tensor result,
                       std::span<const TensorOrNumber* const> operands,
                       std::span<const Formula> formulas) {
  if (std::ranges::none_of(operands, needs_gradient) || !is_float(result.dtype())) return result;

  std::vector<TensorOrNumber> values;
  std::vector<Tensor> inputs;
  std::vector<Operand> described;
  for (const TensorOrNumber* operand : operands) {
    const Number* number = operand->number();
    described.push_back({values.size() < formulas.size() ? formulas[values.size()] : nullptr,
                         number != nullptr ? std::optional(*number) : std::nullopt,
                         number != nullptr ? Shape() : operand->tensor()->shape()});
    inputs.push_back(number != nullptr ? Tensor() : *operand->tensor());
    values.push_back(*operand);
  }
  values.insert(values.end(), 2, result);

  // A dry run shows what the formulas read.
  MapBuilder unused(operation);
  Point point(unused, values);
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (described[at].formula != nullptr && autograd::needs(inputs[at]))
      described[at].formula(point);
  }
  std::vector<Tensor> saved = inputs;
  saved.push_back(result);
  for (std::size_t at = 0; at < saved.size(); ++at) {
    if (!point.has_read(at)) saved[at] = {};
  }

  autograd::record(operation, result, inputs, saved,
                   [operation, described = std::move(described)](autograd::Backward& backward) {
                     apply_formulas(operation, described, backward);
                   });
  return result;
}

}  // namespace

Term Term::constant(const Number& number) const {
  ir::Expr& body = map->body();
  if (type() == ir::Type::f32) return {map, body.constant(number.as<float>())};
  if (type() == ir::Type::i32) return {map, body.constant(number.as<std::int32_t>())};
  return {map, body.constant(number.as<std::int64_t>())};
}

Term floor_quotient(Term a, Term b) {
  const Term rest = a % b;
  const Term excess = rounds_up(rest, b).to(a.type());
  if (a.type() != ir::Type::f32) return a / b - excess;
  // The rounded a / b may be a whole number that the true quotient falls short of. This one is
  // within a rounding of the right one.
  const Term whole = ((a - rest) / b - excess)(ir::Op::round);
  const Term quotient = a / b;
  return select(equal(b, 0), quotient, select(equal(whole, 0), 0 * quotient, whole));
}

Term floor_remainder(Term a, Term b) {
  const Term rest = a % b;
  return select(rounds_up(rest, b), rest + b, rest);
}

Term Point::operand(std::size_t number) {
  if (!is_read_[number]) loaded_.at(number) = map_.load(values_[number], ir::Type::f32);
  is_read_.set(number);
  return {&map_, loaded_.at(number)};
}

Tensor with_gradient(std::string_view operation, Tensor result,
                     std::initializer_list<const TensorOrNumber*> operands,
                     std::initializer_list<Formula> formulas) {
  return record_formulas(operation, std::move(result), operands, formulas);
}

Tensor with_gradient(std::string_view operation, Tensor result, const Tensor& x, Formula formula) {
  if (!autograd::needs(x)) return result;
  const TensorOrNumber operand = x;
  return with_gradient(operation, std::move(result), {&operand}, {formula});
}

Tensor pointwise(std::string_view operation, DType dtype,
                 std::initializer_list<TensorOrNumber> operands, Formula forward,
                 std::initializer_list<Formula> gradients) {
  MapBuilder map(operation);
  Point point(map, operands);
  // They are loaded in order, since the first has most say in the result's layout.
  std::array<const TensorOrNumber*, Point::max_operands> addresses{};
  for (std::size_t at = 0; at < operands.size(); ++at) {
    addresses.at(at) = std::data(operands) + at;
    point.operand(at);
  }
  return record_formulas(operation, map.evaluate(forward(point).value, dtype),
                         std::span(addresses).first(operands.size()), gradients);
}

}  // namespace tenslet::ops
