// Expressions as WGSL.
#include <algorithm>
#include <set>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

using ir::Op;
using ir::Type;

struct Formula {
  /// For one element: {0} to {2} stand for the arguments, {3} for the immediate, and {4} for the
  /// element's place in its packet.
  std::string_view pattern;
  /// The file in shaders/ that defines what it calls.
  std::string_view library = "arithmetic.wgsl";
};

Formula conversion_of(Type from, Type to) {
  if (to == Type::i64)
    return {from == Type::f32 ? "i64_of_f32({0})" : "i64_of_i32({0})", "i64.wgsl"};
  if (from != Type::i64) return {from == Type::f32 ? "to_i32({0})" : "f32({0})"};
  return {to == Type::f32 ? "f32_of_i64({0})" : "bitcast<i32>({0}.x)", "i64.wgsl"};
}

std::string_view i64_pattern_of(Op op) {
  // clang-format off
  switch (op) {
    case Op::index:       return "Wide(low[{4}], high[{4}])";
    case Op::negate:      return "negated({0})";
    case Op::abs:         return "abs_i64({0})";
    case Op::add:         return "sum_of({0}, {1})";
    case Op::subtract:    return "subtract_i64({0}, {1})";
    case Op::multiply:    return "multiply_i64({0}, {1})";
    case Op::divide:      return "divide_i64({0}, {1})";
    case Op::fmod:        return "fmod_i64({0}, {1})";
    case Op::power:       return "power_i64({0}, {1})";
    case Op::bit_and:     return "{0} & {1}";
    case Op::bit_or:      return "{0} | {1}";
    case Op::bit_xor:     return "{0} ^ {1}";
    case Op::shift_left:  return "shift_left_i64({0}, {1})";
    case Op::shift_right: return "shift_right_i64({0}, {1})";
    case Op::maximum:     return "maximum_i64({0}, {1})";
    case Op::minimum:     return "minimum_i64({0}, {1})";
    case Op::equal:       return "i32(all({0} == {1}))";
    case Op::not_equal:   return "i32(any({0} != {1}))";
    case Op::less:        return "i32(less_i64({0}, {1}))";
    case Op::less_equal:  return "i32(!less_i64({1}, {0}))";
    case Op::select:      return "select({2}, {1}, {0} != 0)";
    default:              break;
  }
  // clang-format on
  fail<UnsupportedError>("webgpu: no code for opcode {} of i64", static_cast<int>(op));
}

/// `type` is the instruction's `Expr::operand_type`.
Formula formula_of(const ir::Instruction& instruction, Type type) {
  const Op op = instruction.op;
  if (type == Type::i64 && op != Op::convert) return {i64_pattern_of(op), "i64.wgsl"};
  const bool is_real = type == Type::f32;
  const auto typed = [&](std::string_view real, std::string_view whole) {
    return Formula{is_real ? real : whole};
  };
  const auto exact = [](std::string_view pattern) { return Formula{pattern, "exact.wgsl"}; };
  // clang-format off
  switch (op) {
    case Op::input:      break;
    case Op::scalar:     return typed("bitcast<f32>(p.scalar{3})", "bitcast<i32>(p.scalar{3})");
    case Op::constant:   return typed("bitcast<f32>({3:#x}u ^ p.zero)",
                                      "bitcast<i32>({3:#x}u ^ p.zero)");
    case Op::index:      return typed("fma(f32(high[{4}]), 0x1p32f, f32(low[{4}]))",
                                      "bitcast<i32>(low[{4}])");
    case Op::negate:     return typed("negate_f32({0})", "negate_i32({0})");
    case Op::abs:        return typed("abs_f32({0})", "abs_i32({0})");
    case Op::convert:    return conversion_of(type, instruction.type);
    case Op::bitcast:    return typed("bitcast<i32>({0})", "bitcast<f32>({0})");
    case Op::round_f16:  return {"from_float16(float16_bits({0}))"};
    case Op::round_bf16: return {"from_bfloat16(bfloat16_bits({0}))"};
    case Op::floor:      return {"floor({0})"};
    case Op::ceil:       return {"ceil({0})"};
    case Op::trunc:      return {"trunc({0})"};
    case Op::round:      return {"round({0})"};
    case Op::exp:        return {"exponential({0})", "functions.wgsl"};
    case Op::expm1:      return {"exponential_minus_one({0})", "functions.wgsl"};
    case Op::log:        return {"logarithm({0})", "functions.wgsl"};
    case Op::log1p:      return {"logarithm_of_one_plus({0})", "functions.wgsl"};
    case Op::sqrt:       return {"sqrt({0})"};
    case Op::rsqrt:      return {"inverseSqrt({0})"};
    case Op::sin:        return {"sine({0})", "sine.wgsl"};
    case Op::cos:        return {"cosine({0})", "sine.wgsl"};
    case Op::tanh:       return {"hyperbolic_tangent({0})", "functions.wgsl"};
    case Op::erf:        return {"error_function({0})", "functions.wgsl"};
    case Op::sigmoid:    return {"sigmoid({0})", "functions.wgsl"};
    case Op::gelu_erf:   return {"gelu_erf({0})", "functions.wgsl"};
    case Op::gelu_tanh:  return {"gelu_tanh({0})", "functions.wgsl"};
    case Op::gelu_erf_slope:  return {"gelu_erf_slope({0})", "functions.wgsl"};
    case Op::gelu_tanh_slope: return {"gelu_tanh_slope({0})", "functions.wgsl"};
    case Op::add:        return typed("add_f32({0}, {1})", "{0} + {1}");
    case Op::subtract:   return typed("subtract_f32({0}, {1})", "{0} - {1}");
    case Op::multiply:   return {"{0} * {1}"};
    case Op::divide:     return is_real ? Formula{"divide({0}, {1})"} : exact("divide_i32({0}, {1})");
    case Op::fmod:       return exact(is_real ? "fmod_f32({0}, {1})" : "fmod_i32({0}, {1})");
    case Op::power:      return is_real ? Formula{"power({0}, {1})", "power.wgsl"}
                                        : exact("power_i32({0}, {1})");
    case Op::atan2:      return {"arctangent({0}, {1})", "functions.wgsl"};
    case Op::bit_and:    return {"{0} & {1}"};
    case Op::bit_or:     return {"{0} | {1}"};
    case Op::bit_xor:    return {"{0} ^ {1}"};
    case Op::shift_left: return exact("shift_left_i32({0}, {1})");
    case Op::shift_right: return exact("shift_right_i32({0}, {1})");
    case Op::join:       return {"bitcast<Wide>(vec2i({0}, {1}))", "i64.wgsl"};
    case Op::maximum:    return typed("maximum_f32({0}, {1})", "max({0}, {1})");
    case Op::minimum:    return typed("minimum_f32({0}, {1})", "min({0}, {1})");
    case Op::equal:      return typed("i32(equal_f32({0}, {1}))", "i32({0} == {1})");
    case Op::not_equal:  return typed("i32(!equal_f32({0}, {1}))", "i32({0} != {1})");
    case Op::less:       return typed("i32(less_f32({0}, {1}))", "i32({0} < {1})");
    case Op::less_equal: return typed("i32(less_equal_f32({0}, {1}))", "i32({0} <= {1})");
    case Op::select:     return {"select({2}, {1}, {0} != 0)"};
    case Op::random:     return {"uniform_from(philox({0}, {1}, {2}, low[{4}], high[{4}])[{3}])",
                                 "random.wgsl"};
  }
  // clang-format on
  fail<UnsupportedError>("webgpu: no code for opcode {}", static_cast<int>(op));
}

std::string print_packet(const ir::Instruction& instruction, std::string_view pattern) {
  std::string elements;
  for (int element = 0; element < 4; ++element) {
    const auto argument = [&](int number) {
      return fmt::format("v{}[{}]", instruction.arguments[number], element);
    };
    elements += element > 0 ? ", " : "";
    elements += fmt::format(fmt::runtime(pattern), argument(0), argument(1), argument(2),
                            instruction.immediate, element);
  }
  return elements;
}

}  // namespace

std::string numbered(std::string_view stem, std::size_t number) {
  return fmt::format("{}{}", stem, number);
}

void add_values(Space& space, const std::string& name, const View& view, Space::Runs runs,
                bool is_written) {
  if (view.dtype != int64) {
    space.read(name, view, runs).is_written = is_written;
    return;
  }
  const std::vector<View> words = words_of(view);
  space.read(name, words[0], runs).is_written = is_written;
  space.read(name + "_high", words[1], runs).is_written = is_written;
}

std::int64_t loop_rounds(const ir::Expr& expr) {
  const auto loops = [](const ir::Instruction& instruction) {
    return instruction.op == (instruction.type == Type::f32 ? Op::fmod : Op::power);
  };
  // One for each bit of an exponent, in each of four elements.
  return std::ranges::count_if(expr.code, loops) * 64 * 4;
}

void add_expression(Step& step, const ir::Expr& expr, bool is_given, int variables) {
  std::set<std::string_view> libraries;
  std::string body;
  if (expr.uses_position()) {
    body += "  let low = load4_position(at.position);\n";
    body += "  let high = load4_position_high(at.position);\n";
  }
  for (std::size_t at = 0; at < expr.code.size(); ++at) {
    const ir::Instruction& instruction = expr.code[at];
    const bool is_wide = instruction.type == Type::i64;
    std::string value;
    if (instruction.op != Op::input) {
      const Formula formula = formula_of(instruction, expr.operand_type(instruction));
      libraries.insert(formula.library);
      value = fmt::format("{}({})", is_wide ? "WidePacket" : "vec4",
                          print_packet(instruction, formula.pattern));
    } else if (is_wide) {
      libraries.insert("i64.wgsl");
      value = fmt::format("joined(load4_{0}(at.{0}), load4_{0}_high(at.{0}_high))",
                          numbered("input", instruction.immediate));
    } else if (is_given && instruction.immediate == 0) {
      value = "given";
    } else if (std::cmp_less(instruction.immediate, variables)) {
      value = numbered("input", instruction.immediate);
    } else {
      value = fmt::format("load4_input{0}(at.input{0})", instruction.immediate);
    }
    body += fmt::format("  let v{} = {};\n", at, value);
  }

  std::string outputs;
  std::string members;
  std::string results;
  const auto add_result = [&](const std::string& name, char suffix, const std::string& value) {
    outputs += name + " ";
    members += fmt::format("  {}: vec4{},\n", name, suffix);
    results += value + ", ";
  };
  for (std::size_t at = 0; at < expr.results.size(); ++at) {
    const std::string name = numbered("output", at);
    const std::string value = numbered("v", expr.results[at]);
    const Type type = expr.code[expr.results[at]].type;
    if (type == Type::i64) {
      add_result(name, 'u', fmt::format("low_words({})", value));
      add_result(name + "_high", 'u', fmt::format("high_words({})", value));
    } else {
      add_result(name, type == Type::f32 ? 'f' : 'i', value);
    }
  }
  std::string files;
  for (const std::string_view library : libraries) files += fmt::format("{} ", library);

  step.define("libraries", files);
  step.define("outputs", outputs);
  step.define("expression", fmt::format("struct Results {{\n{}}}\n"
                                        "fn evaluate(at: Offsets, given: vec4f) -> Results {{\n"
                                        "{}  return Results({});\n}}",
                                        members, body, results));
  step.set_instructions(std::ssize(expr.code));
  step.add_scalars(expr.scalar_count());
}

}  // namespace tenslet::webgpu
