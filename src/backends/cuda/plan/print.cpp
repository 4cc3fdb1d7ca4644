#include "backends/cuda/plan/print.hpp"

#include <algorithm>
#include <vector>

#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

using ir::Op;
using ir::Type;

/// Whether a small relative error in an argument is no larger in the result.
bool keeps_relative_error(Op op) {
  return op == Op::negate || op == Op::abs || op == Op::multiply || op == Op::divide ||
         op == Op::select || op == Op::maximum || op == Op::minimum;
}

/// How well a value must be known. Later ones ask for more. FP8 is content with a half's functions,
/// but wants exact quotients: scaled halves often lie on its ties, which every device rounds alike.
enum class Need : std::uint8_t { unused, half, fp8, exact };

Need need_of(DType output) {
  if (output == float16 || output == bfloat16) return Need::half;
  return is_fp8(output) ? Need::fp8 : Need::exact;
}

std::vector<Need> needs_of(const ir::Expr& expr, std::span<const View> outputs) {
  std::vector<Need> needs(expr.code.size(), Need::unused);
  const auto demand = [&](ir::Value value, Need need) {
    needs[value] = std::max(needs[value], need);
  };
  for (std::size_t at = 0; at < expr.results.size(); ++at) {
    demand(expr.results[at], at < outputs.size() ? need_of(outputs[at].dtype) : Need::exact);
  }
  for (std::size_t at = expr.code.size(); at-- > 0;) {
    if (needs[at] == Need::unused) continue;
    const ir::Instruction& instruction = expr.code[at];
    Need need = keeps_relative_error(instruction.op) ? needs[at] : Need::exact;
    if (instruction.op == Op::round_f16 || instruction.op == Op::round_bf16) need = Need::half;
    for (int argument = 0; argument < arity(instruction.op); ++argument) {
      demand(instruction.arguments[argument], need);
    }
  }
  return needs;
}

std::string_view conversion_of(Type from, Type to) {
  if (to == Type::f32) return from == Type::i32 ? "__int2float_rn(v{0})" : "__ll2float_rn(v{0})";
  if (from != Type::f32) return "v{0}";
  return to == Type::i32 ? "__float2int_rz(v{0})" : "math::to_i64(v{0})";
}

/// The C++ for an instruction, in which {0} to {2} stand for its arguments and {3} for its
/// immediate.
std::string_view pattern_of(const ir::Instruction& instruction, Type operand, Need need) {
  const bool fast = need != Need::exact;
  const bool real = instruction.type == Type::f32;
  // clang-format off
  switch (instruction.op) {
    case Op::input:      return real ? "__uint_as_float(inputs[{3}])" : "inputs[{3}]";
    case Op::scalar:     return real ? "__uint_as_float(scalars[{3}])" : "scalars[{3}]";
    case Op::constant:   return real ? "__uint_as_float({3:#x}U)" : "{3:#x}U";
    case Op::index:      return "position";
    case Op::negate:     return "math::negate(v{0})";
    case Op::abs:        return "math::abs(v{0})";
    case Op::convert:    return conversion_of(operand, instruction.type);
    case Op::bitcast:    return real ? "__int_as_float(v{0})" : "__float_as_int(v{0})";
    case Op::round_f16:  return "math::round_to<f16>(v{0})";
    case Op::round_bf16: return "math::round_to<bf16>(v{0})";
    case Op::floor:      return "floorf(v{0})";
    case Op::ceil:       return "ceilf(v{0})";
    case Op::trunc:      return "truncf(v{0})";
    case Op::round:      return "rintf(v{0})";
    case Op::exp:        return fast ? "math::fast_exp(v{0})" : "expf(v{0})";
    case Op::expm1:      return "expm1f(v{0})";
    case Op::log:        return "logf(v{0})";
    case Op::log1p:      return "log1pf(v{0})";
    case Op::sqrt:       return "sqrtf(v{0})";
    case Op::rsqrt:      return "rsqrtf(v{0})";
    case Op::sin:        return "sinf(v{0})";
    case Op::cos:        return "cosf(v{0})";
    case Op::tanh:       return "tanhf(v{0})";
    case Op::erf:        return "erff(v{0})";
    case Op::sigmoid:    return fast ? "math::fast_sigmoid(v{0})" : "math::sigmoid(v{0})";
    case Op::gelu_erf:   return fast ? "math::fast_gelu_erf(v{0})" : "math::gelu_erf(v{0})";
    case Op::gelu_tanh:  return fast ? "math::fast_gelu_tanh(v{0})" : "math::gelu_tanh(v{0})";
    case Op::gelu_erf_slope:
      return fast ? "math::fast_gelu_erf_slope(v{0})" : "math::gelu_erf_slope(v{0})";
    case Op::gelu_tanh_slope:
      return fast ? "math::fast_gelu_tanh_slope(v{0})" : "math::gelu_tanh_slope(v{0})";
    case Op::add:        return "math::add(v{0}, v{1})";
    case Op::subtract:   return "math::subtract(v{0}, v{1})";
    case Op::multiply:   return "math::multiply(v{0}, v{1})";
    case Op::divide:
      if (!real) return "math::divide(v{0}, v{1})";
      return need == Need::half ? "math::fast_divide(v{0}, v{1})" : "v{0} / v{1}";
    case Op::fmod:       return real ? "fmodf(v{0}, v{1})" : "math::fmod(v{0}, v{1})";
    case Op::power:      return real ? "powf(v{0}, v{1})" : "math::power(v{0}, v{1})";
    case Op::atan2:      return "atan2f(v{0}, v{1})";
    case Op::bit_and:    return "v{0} & v{1}";
    case Op::bit_or:     return "v{0} | v{1}";
    case Op::bit_xor:    return "v{0} ^ v{1}";
    case Op::shift_left: return "math::shift_left(v{0}, v{1})";
    case Op::shift_right: return "math::shift_right(v{0}, v{1})";
    case Op::join:       return "math::join(v{0}, v{1})";
    case Op::maximum:    return "math::maximum(v{0}, v{1})";
    case Op::minimum:    return "math::minimum(v{0}, v{1})";
    case Op::equal:      return "v{0} == v{1}";
    case Op::not_equal:  return "v{0} != v{1}";
    case Op::less:       return "v{0} < v{1}";
    case Op::less_equal: return "v{0} <= v{1}";
    case Op::select:     return "v{0} != 0 ? v{1} : v{2}";
    case Op::random:     return "math::random<{3}>(v{0}, v{1}, v{2}, position)";
  }
  // clang-format on
  fail<UnsupportedError>("cuda: no code for opcode {}", static_cast<int>(instruction.op));
}

}  // namespace

std::string_view type_name(DType dtype) {
  // clang-format off
  switch (dtype) {
    case float32:  return "float";
    case float16:  return "f16";
    case bfloat16: return "bf16";
    case int32:    return "i32";
    case bool_:    return "bool";
    case float64:  return "double";
    case int64:    return "i64";
    case int16:    return "i16";
    case int8:     return "i8";
    case uint64:   return "u64";
    case uint32:   return "u32";
    case uint16:   return "u16";
    case float8_e4m3: return "e4m3";
    case float8_e5m2: return "e5m2";
    default:       return "u8";
  }
  // clang-format on
}

std::string print_expr(std::string_view name, const ir::Expr& expr, std::span<const View> outputs) {
  const std::vector<Need> needs = needs_of(expr, outputs);
  std::string_view input = "Word";
  std::string_view output = "Word";
  std::string body;
  for (std::size_t at = 0; at < expr.code.size(); ++at) {
    if (needs[at] == Need::unused) continue;
    const ir::Instruction& instruction = expr.code[at];
    const auto& [a, b, c] = instruction.arguments;
    const std::string_view pattern =
        pattern_of(instruction, expr.operand_type(instruction), needs[at]);
    if (instruction.op == Op::input && instruction.type == Type::i64) input = "WideWord";
    body += fmt::format("    const {} v{} = {};\n", type_name(ir::dtype_of(instruction.type)), at,
                        fmt::format(fmt::runtime(pattern), a, b, c, instruction.immediate));
  }
  for (std::size_t at = 0; at < expr.results.size(); ++at) {
    const ir::Value value = expr.results[at];
    if (expr.code[value].type == Type::i64) output = "WideWord";
    body += expr.code[value].type == Type::f32
                ? fmt::format("    outputs[{}] = __float_as_uint(v{});\n", at, value)
                : fmt::format("    outputs[{}] = v{};\n", at, value);
  }
  return fmt::format(R"(struct {} {{
  using Input = {};
  using Output = {};
  static constexpr int scalar_count = {};
  TS_DEVICE static void apply(const Input* inputs, const Word* scalars, i64 position,
                              Output* outputs) {{
{}  }}
}};
)",
                     name, input, output, expr.scalar_count(), body);
}

}  // namespace tenslet::cuda
