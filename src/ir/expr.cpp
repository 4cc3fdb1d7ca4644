#include "ir/expr.hpp"

#include <algorithm>

namespace tenslet::ir {

Value Expr::emit(const Instruction& instruction) {
  const auto value = static_cast<Value>(std::ranges::find(code, instruction) - code.begin());
  if (value == code.size()) code.push_back(instruction);
  return value;
}

Value Expr::input(int number, Type type) {
  return emit({.op = Op::input, .type = type, .immediate = static_cast<Word>(number)});
}

Value Expr::scalar(int number, Type type) {
  return emit({.op = Op::scalar, .type = type, .immediate = static_cast<Word>(number)});
}

Value Expr::constant(float value) {
  return emit({.op = Op::constant, .type = Type::f32, .immediate = word(value)});
}

Value Expr::constant(std::int32_t value) {
  return emit({.op = Op::constant, .type = Type::i32, .immediate = word(value)});
}

Value Expr::constant(std::int64_t value) {
  const Value low = constant(static_cast<std::int32_t>(value));
  return apply(Op::join, low, constant(static_cast<std::int32_t>(value >> 32)));
}

Value Expr::zero(Type type) {
  return type == Type::i64 ? constant(std::int64_t{0}) : emit({.op = Op::constant, .type = type});
}

Value Expr::apply(Op op, Value a, Value b, Value c) {
  Type type = code[op == Op::select ? b : a].type;
  if (op >= Op::equal && op <= Op::less_equal) type = Type::i32;
  if (op == Op::convert || op == Op::bitcast) type = type == Type::f32 ? Type::i32 : Type::f32;
  if (op == Op::join) type = Type::i64;
  return emit({.op = op, .type = type, .arguments = {a, b, c}});
}

Value Expr::convert(Value value, Type type) {
  if (code[value].type == type) return value;
  return emit({.op = Op::convert, .type = type, .arguments = {value}});
}

Value Expr::cast(Value value, DType dtype) {
  if (dtype == bool_) return apply(Op::not_equal, value, zero(code[value].type));
  const Value converted = convert(value, type_of(dtype));
  if (dtype != float16 && dtype != bfloat16) return converted;
  return apply(dtype == float16 ? Op::round_f16 : Op::round_bf16, converted);
}

Type Expr::operand_type(const Instruction& instruction) const {
  const int arguments = arity(instruction.op);
  return arguments == 1 || arguments == 2 ? code[instruction.arguments[0]].type : instruction.type;
}

int Expr::scalar_count() const {
  int count = 0;
  for (const Instruction& instruction : code) {
    if (instruction.op == Op::scalar) {
      count = std::max(count, static_cast<int>(instruction.immediate) + 1);
    }
  }
  return count;
}

bool Expr::uses_position() const {
  return std::ranges::any_of(code, [](const Instruction& instruction) {
    return instruction.op == Op::index || instruction.op == Op::random;
  });
}

bool Expr::uses_i64() const {
  return std::ranges::find(code, Type::i64, &Instruction::type) != code.end();
}

Expr Expr::identity(Type type) {
  Expr expr;
  expr.results = {expr.input(0, type)};
  return expr;
}

}  // namespace tenslet::ir
