// Interprets an expression over tiles. Each instruction is one call that covers up to a thousand
// elements, and its result stays in the L1 cache, so interpreting costs little.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/simd/routines.hpp"
#include "backends/cpu/tiling.hpp"
#include "ir/expr.hpp"

namespace tenslet::cpu {

/// An expression whose values have been given registers, and whose ops have been looked up.
class Program {
 public:
  static constexpr std::int64_t max_capacity = 1024;

  /// Whether the expression has few enough values alive at once.
  static bool fits(const ir::Expr& expr);

  /// Throws UnsupportedError unless the expression fits.
  Program(const ir::Expr& expr, const Routines& simd);

  /// The most elements that a tile may have: a multiple of `max_lanes`.
  std::int64_t capacity() const { return capacity_; }
  /// About how many times longer it takes for an element than a copy does.
  std::int64_t cost() const;

 private:
  friend class Interpreter;

  /// All the registers together fill a L1 cache, and live on the stack.
  static constexpr std::int64_t storage_words = 8192;
  static constexpr int max_registers = storage_words / max_lanes;

  struct Step {
    ir::Instruction instruction;
    /// In `instruction`, the arguments too are registers.
    ir::Value target;
    BlockOperation operation;
  };

  /// An expression that is input 0 plus some others, perhaps through a GELU.
  struct LinearForm {
    bool has_gelu = false;
    /// The numbers of those others, in the order in which they are added.
    std::vector<int> addends{};
  };

  static std::optional<LinearForm> linear_form(const ir::Expr& expr);

  const Routines& simd_;
  std::optional<LinearForm> linear_;
  /// Constants and scalars, which are the same in every tile.
  std::vector<Step> setup_;
  std::vector<Step> steps_;
  /// Takes the place of the last step's operation, if that makes the only result and it is stored
  /// as bfloat16. It may be null.
  BlockOperation fast_last_ = nullptr;
  std::vector<ir::Value> results_;
  std::vector<ir::Type> result_types_;
  std::int64_t capacity_;
  /// Twice the capacity if any value is an i64.
  std::int64_t register_words_;
};

/// The operands of an expression, all of one shape.
struct Bindings {
  std::span<const ir::Operand> operands;
  /// The first element of each.
  std::span<std::byte* const> bases;
  /// The expression's input i is operand `first_input + i`, and likewise for outputs.
  int first_input = 0;
  int first_output = 0;
  /// From `positions_of`, if the expression uses them.
  const ir::Operand* positions = nullptr;
};

/// One thread's registers for a program.
class Interpreter {
 public:
  Interpreter(const Program& program, const Bindings& bindings, std::span<const Word> scalars);

  /// Computes a tile and stores its results. If `first` is given, it stands for input 0.
  void run(const Tile& tile, const MatrixView* first = nullptr);

  /// As `run`, with the same results, for a tile of any size whose input 0 is rows of floats. It
  /// is faster, but takes only what `LinearEpilogue` describes. For all else it returns false.
  bool try_linear(const Tile& tile, const float* sums, std::int64_t pitch) const;

  /// Computes a tile's first result, as dense rows that last until the next call.
  const Word* evaluate(const Tile& tile);
  /// Any result of that call, given the tile's size.
  const Word* result(std::size_t number, std::int64_t count);

 private:
  Word* storage(ir::Value target) { return &storage_[target * program_.register_words_]; }
  MatrixView matrix(const Tile& tile, int operand) const;
  Positions positions(const Tile& tile) const;
  void read_input(const MatrixView& input, ir::Value target, bool may_borrow);
  /// The last step writes to `destination`, and runs `last` as its operation. Either may be null.
  void execute(const Tile& tile, const MatrixView* first, Word* destination, BlockOperation last);

  const Program& program_;
  Bindings bindings_;
  std::array<Argument, Program::max_registers> registers_;
  alignas(line_bytes) std::array<Word, Program::storage_words> storage_;
};

}  // namespace tenslet::cpu
