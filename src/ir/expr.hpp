// The expression language: straight-line code over one element of each operand.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include <tenslet/dtype.hpp>

namespace tenslet::ir {

/// A bool is the i32 0 or 1, and a half is the f32 of equal value.
enum class Type : std::uint8_t { f32, i32, i64 };

/// Whether an expression can load and store this dtype.
constexpr bool is_loadable(DType dtype) { return is_arithmetic(dtype) || is_fp8(dtype); }

/// The type that an element of such a dtype is loaded as, and stored from. A store rounds to
/// nearest even, and into FP8 it saturates, infinity too. Only 0 or 1 is ever stored into a bool.
constexpr Type type_of(DType dtype) {
  if (dtype == int64) return Type::i64;
  return is_float(dtype) || is_fp8(dtype) ? Type::f32 : Type::i32;
}

/// The dtype that holds every value of a type.
constexpr DType dtype_of(Type type) {
  if (type == Type::i64) return int64;
  return type == Type::f32 ? float32 : int32;
}

/// The bits of a value, as constants and a launch's scalars carry them. An i64 is joined from two.
using Word = std::uint32_t;
constexpr Word word(float value) { return std::bit_cast<Word>(value); }
constexpr Word word(std::int32_t value) { return std::bit_cast<Word>(value); }

enum class Op : std::uint8_t {
  // No arguments.
  input,     ///< The element of input number `immediate`.
  scalar,    ///< The launch's scalar number `immediate`, an f32 or an i32.
  constant,  ///< The bits `immediate`, of an f32 or an i32.
  index,     ///< The element's row-major position: wrapped as an i32, or rounded as an f32.

  // One argument, of any type.
  negate,
  abs,
  /// To the instruction's type, which is another. An f32 is truncated and saturates, and NaN gives
  /// 0. An integer is rounded to the nearest f32, and an i64 keeps its low half as an i32.
  convert,
  bitcast,  ///< An f32's bits as an i32, or the reverse.

  // One f32 argument.
  round_f16,   ///< The nearest float16.
  round_bf16,  ///< The nearest bfloat16.
  floor,
  ceil,
  trunc,
  round,  ///< To nearest even.
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  rsqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  gelu_erf,
  gelu_tanh,
  /// The derivatives of those two. Spelled out, they would cost an epilogue twice as much.
  gelu_erf_slope,
  gelu_tanh_slope,

  // Two arguments of one type. Integers wrap.
  add,
  subtract,
  multiply,
  divide,  ///< Integers round toward zero, and a divisor of zero gives zero.
  /// Exactly, with the dividend's sign, as C's fmod and %. An integer divisor of zero gives zero.
  fmod,
  /// As C's powf. With a negative exponent, an integer other than 1 or -1 gives zero.
  power,
  atan2,    ///< f32 only, as C's.
  bit_and,  ///< This and the next four are for integers only.
  bit_or,
  bit_xor,
  shift_left,   ///< A count that is negative, or the type's width or more, shifts every bit out.
  shift_right,  ///< Likewise, and it copies the sign bit.
  join,         ///< The i64 whose low and high halves are two i32.
  maximum,      ///< NaN wins.
  minimum,      ///< NaN wins.
  equal,        ///< This and the next three give an i32, 0 or 1.
  not_equal,
  less,
  less_equal,

  // Three arguments.
  select,  ///< The second if the first, an i32, is not zero. Otherwise the third.
  /// An f32 in [0, 1): the top 24 bits of word `immediate` of Philox4x32-10, whose key is the first
  /// two i32 arguments and whose counter is (position's low half, its high half, the third, 0).
  random,
};

constexpr int arity(Op op) {
  if (op <= Op::index) return 0;
  if (op <= Op::gelu_tanh_slope) return 1;
  return op <= Op::less_equal ? 2 : 3;
}

/// A value is named by the position of the instruction that makes it.
using Value = std::uint16_t;

struct Instruction {
  Op op;
  /// Of the result.
  Type type;
  /// Earlier values. Those past the op's arity are zero.
  std::array<Value, 3> arguments{};
  Word immediate = 0;

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

struct Expr {
  std::vector<Instruction> code;
  /// What each output receives. Its type is `type_of` that output's dtype.
  std::vector<Value> results;

  /// Appends an instruction, unless an equal one is there already, and names its value.
  Value emit(const Instruction& instruction);

  Value input(int number, Type type);
  Value scalar(int number, Type type);
  Value constant(float value);
  Value constant(std::int32_t value);
  Value constant(std::int64_t value);
  Value zero(Type type);
  /// Emits `op`, whose type follows from its arguments'. Here `Op::convert` makes an i32 of an f32,
  /// and an f32 of an integer.
  Value apply(Op op, Value a, Value b = 0, Value c = 0);
  /// Emits nothing if the value has that type already.
  Value convert(Value value, Type type);
  /// The value as an element of `dtype` holds it: a half is rounded, and a bool is 0 or 1. A store
  /// would round too, but fusion may remove that.
  Value cast(Value value, DType dtype);

  /// The type that an instruction computes in, which for a comparison or a conversion is not its
  /// result's.
  Type operand_type(const Instruction& instruction) const;

  /// One more than the highest scalar number in use.
  int scalar_count() const;
  /// Whether the results depend on the element's position, through `index` or `random`.
  bool uses_position() const;
  /// Whether any value is an i64. Only Map and Reduce take such an expression.
  bool uses_i64() const;

  /// Passes input 0 to output 0.
  static Expr identity(Type type);

  friend bool operator==(const Expr&, const Expr&) = default;
};

}  // namespace tenslet::ir
