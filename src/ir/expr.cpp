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

Value Expr::apply(Op op, Value a, Value b, Value c) {
  Type type = code[op == Op::select ? b : a].type;
  if (op >= Op::equal && op <= Op::less_equal) type = Type::i32;
  if (op == Op::convert) type = type == Type::f32 ? Type::i32 : Type::f32;
  return emit({.op = op, .type = type, .arguments = {a, b, c}});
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

Expr Expr::identity(Type type) {
  Expr expr;
  expr.results = {expr.input(0, type)};
  return expr;
}

}  // namespace tenslet::ir
