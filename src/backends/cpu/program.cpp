#include "backends/cpu/program.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cpu {
namespace {

using ir::Op;

bool is_uniform(const ir::Instruction& instruction) {
  return instruction.op == Op::constant || instruction.op == Op::scalar;
}

struct Allocation {
  static constexpr int unused = -1;

  /// For each value.
  std::vector<int> registers;
  int count = 0;
};

/// Reuses a register after the last instruction that reads it. Uniform values keep theirs.
Allocation allocate_registers(const ir::Expr& expr) {
  const auto size = static_cast<int>(expr.code.size());
  std::vector<int> last_use(size, Allocation::unused);
  for (const ir::Value result : expr.results) last_use[result] = size;
  for (int at = size - 1; at >= 0; --at) {
    if (last_use[at] == Allocation::unused) continue;
    for (int number = 0; number < ir::arity(expr.code[at].op); ++number) {
      int& use = last_use[expr.code[at].arguments[number]];
      use = std::max(use, at);
    }
  }

  Allocation allocation{std::vector<int>(size, Allocation::unused)};
  std::vector<int> spare;
  for (int at = 0; at < size; ++at) {
    if (last_use[at] == Allocation::unused) continue;
    const ir::Instruction& instruction = expr.code[at];
    // The target is chosen before any argument is freed: an input may turn out to be uniform, and
    // then every vector of the result reads the start of its register.
    if (spare.empty() || is_uniform(instruction)) spare.push_back(allocation.count++);
    allocation.registers[at] = spare.back();
    spare.pop_back();
    for (int number = 0; number < ir::arity(instruction.op); ++number) {
      const ir::Value argument = instruction.arguments[number];
      if (last_use[argument] != at || is_uniform(expr.code[argument])) continue;
      spare.push_back(allocation.registers[argument]);
      last_use[argument] = size;
    }
  }
  return allocation;
}

/// Whether the routines, which work in whole vectors of words, can use a matrix where it lies.
bool is_block(const MatrixView& matrix) {
  return size_of(matrix.dtype) >= sizeof(Word) && matrix.is_dense() &&
         matrix.rows * matrix.columns % max_lanes == 0;
}

void write_positions(const Positions& positions, ir::Type type, Word* to) {
  for (std::int64_t row = 0; row < positions.rows; ++row) {
    for (std::int64_t column = 0; column < positions.columns; ++column) {
      const std::int64_t position =
          positions.first + row * positions.row_stride + column * positions.column_stride;
      if (type == ir::Type::i64) {
        std::memcpy(to, &position, sizeof(position));
      } else {
        *to = type == ir::Type::f32 ? ir::word(static_cast<float>(position))
                                    : static_cast<Word>(position);
      }
      to += words_in(type);
    }
  }
}

/// Every register has room for the widest value.
std::int64_t words_per_value(const ir::Expr& expr) {
  return words_in(expr.uses_i64() ? ir::Type::i64 : ir::Type::i32);
}

}  // namespace

bool Program::fits(const ir::Expr& expr) {
  const std::int64_t most = max_registers / words_per_value(expr);
  return std::ssize(expr.code) <= most || allocate_registers(expr).count <= most;
}

std::optional<Program::LinearForm> Program::linear_form(const ir::Expr& expr) {
  if (expr.results.size() != 1) return std::nullopt;
  const auto is_addend = [](const ir::Instruction& value) {
    return value.op == Op::input && value.immediate != 0;
  };
  ir::Instruction value = expr.code[expr.results[0]];
  LinearForm form{.has_gelu = value.op == Op::gelu_erf};
  if (form.has_gelu) value = expr.code[value.arguments[0]];
  while (value.op == Op::add && form.addends.size() < LinearEpilogue::max_addends) {
    ir::Instruction addend = expr.code[value.arguments[1]];
    value = expr.code[value.arguments[0]];
    if (!is_addend(addend)) std::swap(value, addend);
    if (!is_addend(addend)) return std::nullopt;
    form.addends.insert(form.addends.begin(), static_cast<int>(addend.immediate));
  }
  if (value.op != Op::input || value.immediate != 0) return std::nullopt;
  return form;
}

Program::Program(const ir::Expr& expr, const Routines& simd)
    : simd_(simd), linear_(linear_form(expr)) {
  const Allocation allocation = allocate_registers(expr);
  const std::int64_t words = words_per_value(expr);
  require<UnsupportedError>(allocation.count <= max_registers / words,
                            "cpu: an expression may keep {} values at once, but this one keeps {}",
                            max_registers / words, allocation.count);
  capacity_ =
      std::min(max_capacity, storage_words / words / allocation.count / max_lanes * max_lanes);
  register_words_ = capacity_ * words;

  const auto register_of = [&](std::size_t value) {
    return static_cast<ir::Value>(allocation.registers[value]);
  };
  for (std::size_t at = 0; at < expr.code.size(); ++at) {
    if (allocation.registers[at] == Allocation::unused) continue;
    ir::Instruction instruction = expr.code[at];
    const ir::Type type = expr.operand_type(instruction);
    const BlockOperation operation = instruction.op == Op::convert
                                         ? simd.conversion(type, instruction.type)
                                         : simd.operation(instruction.op, type);
    for (int number = 0; number < ir::arity(instruction.op); ++number) {
      instruction.arguments[number] = register_of(instruction.arguments[number]);
    }
    (is_uniform(instruction) ? setup_ : steps_)
        .push_back({instruction, register_of(at), operation});
  }
  for (const ir::Value result : expr.results) {
    results_.push_back(register_of(result));
    result_types_.push_back(expr.code[result].type);
  }
  if (results_.size() == 1) fast_last_ = simd.fast_operation(expr.code[expr.results[0]].op);
}

std::int64_t Program::cost() const {
  const auto is_transcendental = [](const Step& step) {
    return step.instruction.op >= Op::exp && step.instruction.op <= Op::gelu_tanh_slope;
  };
  return 1 + 2 * std::ranges::count_if(steps_, is_transcendental);
}

Interpreter::Interpreter(const Program& program, const Bindings& bindings,
                         std::span<const Word> scalars)
    : program_(program), bindings_(bindings) {
  // An op is passed register 0 for the arguments that it lacks.
  registers_[0] = {};
  for (const auto& [instruction, target, operation] : program.setup_) {
    const Word bits = instruction.immediate;
    std::fill_n(storage(target), max_lanes, instruction.op == Op::scalar ? scalars[bits] : bits);
    registers_[target] = {storage(target), Argument::uniform};
  }
}

MatrixView Interpreter::matrix(const Tile& tile, int operand) const {
  return tile.of(bindings_.operands[operand], bindings_.bases[operand]);
}

Positions Interpreter::positions(const Tile& tile) const {
  const ir::Operand& all = *bindings_.positions;
  return {tile.offset(all), tile.rows.length, tile.columns.length, tile.rows.stride(all),
          tile.columns.stride(all)};
}

void Interpreter::read_input(const MatrixView& input, ir::Value target, bool may_borrow) {
  if (may_borrow && is_block(input)) {
    registers_[target] = {reinterpret_cast<const Word*>(input.data), Argument::varying};
  } else if (input.column_stride == 0 && (input.rows == 1 || input.row_stride == 0)) {
    program_.simd_.load(input.part(0, 0, 1, max_lanes), storage(target), max_lanes);
    registers_[target] = {storage(target), Argument::uniform};
  } else {
    // Stale words in the last vector could be subnormal or huge, which some ops are slow on.
    const std::int64_t count = input.rows * input.columns;
    const std::int64_t words = words_in(ir::type_of(input.dtype));
    std::fill_n(storage(target) + count * words, (round_up(count, max_lanes) - count) * words, 0);
    program_.simd_.load(input, storage(target), input.columns);
    registers_[target] = {storage(target), Argument::varying};
  }
}

void Interpreter::execute(const Tile& tile, const MatrixView* first, Word* destination,
                          BlockOperation last) {
  const std::vector<ir::Value>& results = program_.results_;
  for (const Program::Step& step : program_.steps_) {
    const auto& [instruction, target, operation] = step;
    if (instruction.op == Op::input) {
      const auto number = static_cast<int>(instruction.immediate);
      // Storing one result may overwrite an input that is another result.
      const bool may_borrow = results.size() == 1 || std::ranges::count(results, target) == 0;
      if (number == 0 && first != nullptr) {
        read_input(*first, target, may_borrow);
      } else {
        read_input(matrix(tile, bindings_.first_input + number), target, may_borrow);
      }
      continue;
    }
    const bool is_last = &step == &program_.steps_.back();
    Word* to = is_last && destination != nullptr ? destination : storage(target);
    const std::array arguments{registers_[instruction.arguments[0]],
                               registers_[instruction.arguments[1]],
                               registers_[instruction.arguments[2]]};
    if (instruction.op == Op::index) {
      write_positions(positions(tile), instruction.type, to);
    } else if (instruction.op == Op::random) {
      program_.simd_.random(arguments.data(), positions(tile), instruction.immediate, to);
    } else {
      (is_last && last != nullptr ? last : operation)(arguments[0], arguments[1], arguments[2],
                                                      tile.size(), to);
    }
    registers_[target] = {to, Argument::varying};
  }
}

const Word* Interpreter::result(std::size_t number, std::int64_t count) {
  const ir::Value source = program_.results_[number];
  if (registers_[source].mask == Argument::uniform) {
    // It holds a vector of copies already.
    Word* const copies = storage(source);
    const std::int64_t words = count * words_in(program_.result_types_[number]);
    for (std::int64_t at = max_lanes; at < words; at += max_lanes) {
      std::memcpy(copies + at, copies, max_lanes * sizeof(Word));
    }
  }
  return registers_[source].data;
}

const Word* Interpreter::evaluate(const Tile& tile) {
  execute(tile, nullptr, nullptr, nullptr);
  return result(0, tile.size());
}

bool Interpreter::try_linear(const Tile& tile, const float* sums, std::int64_t pitch) const {
  const std::optional<Program::LinearForm>& form = program_.linear_;
  if (!form) return false;
  const auto suits = [](const MatrixView& matrix) {
    return matrix.dtype == bfloat16 && matrix.column_stride == 1;
  };
  LinearEpilogue epilogue{sums, pitch, matrix(tile, bindings_.first_output), form->has_gelu,
                          form->addends.size()};
  if (!suits(epilogue.output)) return false;
  for (std::size_t at = 0; at < epilogue.addend_count; ++at) {
    epilogue.addends[at] = matrix(tile, bindings_.first_input + form->addends[at]);
    if (!suits(epilogue.addends[at])) return false;
  }
  program_.simd_.finish_linear(epilogue);
  return true;
}

void Interpreter::run(const Tile& tile, const MatrixView* first) {
  const std::size_t outputs = program_.results_.size();
  // A single result is made by the last step, since dead code is gone.
  const MatrixView only = matrix(tile, bindings_.first_output);
  Word* destination = outputs == 1 && is_block(only) ? reinterpret_cast<Word*>(only.data) : nullptr;
  execute(tile, first, destination, only.dtype == bfloat16 ? program_.fast_last_ : nullptr);
  for (std::size_t number = 0; number < outputs; ++number) {
    const Word* values = result(number, tile.size());
    if (values == destination) return;
    const int operand = bindings_.first_output + static_cast<int>(number);
    program_.simd_.store(values, tile.columns.length, number == 0 ? only : matrix(tile, operand));
  }
}

}  // namespace tenslet::cpu
