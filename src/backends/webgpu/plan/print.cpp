// Expressions as WGSL.
#include <set>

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

/// `is_real` tells the type of the first argument, or of the result if there is none.
Formula formula_of(Op op, bool is_real) {
  const auto typed = [&](std::string_view real, std::string_view whole) {
    return Formula{is_real ? real : whole};
  };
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
    case Op::convert:    return typed("to_i32({0})", "f32({0})");
    case Op::round_f16:  return {"from_float16(float16_bits({0}))"};
    case Op::round_bf16: return {"from_bfloat16(bfloat16_bits({0}))"};
    case Op::floor:      return {"floor({0})"};
    case Op::ceil:       return {"ceil({0})"};
    case Op::round:      return {"round({0})"};
    case Op::exp:        return {"exponential({0})", "functions.wgsl"};
    case Op::log:        return {"logarithm({0})", "functions.wgsl"};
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
    case Op::divide:     return {"divide({0}, {1})"};
    case Op::power:      return {"power({0}, {1})", "power.wgsl"};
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

void add_expression(Step& step, const ir::Expr& expr, bool is_given) {
  std::set<std::string_view> libraries;
  std::string body;
  if (expr.uses_position()) {
    body += "  let low = load4_position(at.position);\n";
    body += "  let high = load4_position_high(at.position);\n";
  }
  for (std::size_t at = 0; at < expr.code.size(); ++at) {
    const ir::Instruction& instruction = expr.code[at];
    if (instruction.op == Op::input) {
      const ir::Word number = instruction.immediate;
      body += is_given && number == 0
                  ? fmt::format("  let v{} = given;\n", at)
                  : fmt::format("  let v{0} = load4_input{1}(at.input{1});\n", at, number);
      continue;
    }
    const ir::Instruction& typed =
        arity(instruction.op) > 0 ? expr.code[instruction.arguments[0]] : instruction;
    const Formula formula = formula_of(instruction.op, typed.type == Type::f32);
    libraries.insert(formula.library);
    body += fmt::format("  let v{} = vec4({});\n", at, print_packet(instruction, formula.pattern));
  }

  std::string members;
  std::string results;
  for (std::size_t at = 0; at < expr.results.size(); ++at) {
    const ir::Value value = expr.results[at];
    members +=
        fmt::format("  output{}: vec4{},\n", at, expr.code[value].type == Type::f32 ? 'f' : 'i');
    results += fmt::format("v{}, ", value);
  }
  std::string files;
  for (const std::string_view library : libraries) files += fmt::format("{} ", library);

  step.define("libraries", files);
  step.define("outputs", std::ssize(expr.results));
  step.define("expression", fmt::format("struct Results {{\n{}}}\n"
                                        "fn evaluate(at: Offsets, given: vec4f) -> Results {{\n"
                                        "{}  return Results({});\n}}",
                                        members, body, results));
  step.set_instructions(std::ssize(expr.code));
  step.add_scalars(expr.scalar_count());
}

}  // namespace tenslet::webgpu
