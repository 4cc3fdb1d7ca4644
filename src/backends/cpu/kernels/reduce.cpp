// Reductions. One side of a tile runs over outputs and the other over reduced elements, whichever
// way round suits the memory: either each row is folded into one output, or the rows are folded
// into one another. Sums of floats are kept in doubles, so they neither stall nor overflow.
//
// When the outputs are too few to occupy the threads, the reduced elements are cut into parts,
// whose results are then combined in order. The cut depends on the shape alone.
#include <bit>
#include <cmath>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/tiling.hpp"
#include "base/shape.hpp"

namespace tenslet::cpu {
namespace {

using Kind = ir::Reduce::Kind;

/// Enough to balance the threads of a large machine.
constexpr std::int64_t wanted_tasks = 256;
/// The fewest tiles in a part, so that combining the parts costs little.
constexpr std::int64_t min_part_tiles = 64;

/// The running results of a tile's outputs, each array with an element for each.
struct Partials {
  /// For sums of floats.
  double* sums;
  /// For everything else.
  Word* values;
  /// For argmax.
  Word* positions;
};

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const Machine& machine, const ir::Reduce& reduce, const ir::Problem& problem)
      : Kernel(machine, "reduce_rows"),
        program_(reduce.prologue, simd_),
        kind_(reduce.kind),
        type_(reduce.prologue.code[reduce.prologue.results[0]].type),
        sums_floats_(type_ == ir::Type::f32 && (kind_ == Kind::sum || kind_ == Kind::mean)),
        op_(kind_ == Kind::sum   ? ir::Op::add
            : kind_ == Kind::min ? ir::Op::minimum
                                 : ir::Op::maximum),
        operands_(operands_of(problem)),
        output_(static_cast<int>(problem.inputs.size())) {
    arrange(reduce);
    const std::int64_t most_parts = std::max<std::int64_t>(1, steps_.count() / min_part_tiles);
    parts_ = std::min(most_parts, ceil_div(wanted_tasks, outputs_.count()));
    if (parts_ > 1) {
      const std::int64_t count = outputs_.count() * parts_ * outputs_.tile_size();
      sums_ = reserve<double>(count);
      values_ = reserve<Word>(count);
      positions_ = reserve<Word>(count);
    }
  }

  void run(const Call& call) const override {
    const Bindings bindings{operands_, call.operands, 0, output_, &operands_.back()};
    const std::int64_t grain = grain_for(outputs_.tile_size() * reduced_ / parts_);
    pool_.split(outputs_.count() * parts_, grain, [&](std::int64_t begin, std::int64_t end, int) {
      Interpreter interpreter(program_, bindings, call.scalars);
      alignas(line_bytes) std::array<double, Program::max_capacity> sums;
      alignas(line_bytes) std::array<Word, Program::max_capacity> values;
      alignas(line_bytes) std::array<Word, Program::max_capacity> positions;
      const Partials partials{sums.data(), values.data(), positions.data()};
      for (std::int64_t task = begin; task < end; ++task) {
        const Tile tile = outputs_[task / parts_];
        reduce_part(interpreter, tile, task % parts_, partials);
        if (parts_ == 1) {
          finish(call, tile, partials);
        } else {
          copy(partials, saved(call, task), tile.size());
        }
      }
    });
    if (parts_ == 1) return;
    pool_.split(outputs_.count(), grain_for(outputs_.tile_size() * parts_),
                [&](std::int64_t begin, std::int64_t end, int) {
                  for (std::int64_t number = begin; number < end; ++number) combine(call, number);
                });
  }

 private:
  /// Orders and merges the axes, and chooses the tiles.
  void arrange(const ir::Reduce& reduce) {
    const Shape shape = operands_[0].shape;
    int kept = shape.size() - reduce.axes;
    reduced_ = element_count(shape.slice(kept, shape.size()));
    // The output is broadcast along the reduced axes. The last operand gives positions.
    ir::Operand& output = operands_[output_];
    output.shape = shape;
    while (output.strides.size() < shape.size()) output.strides.push_back(0);
    if (kind_ == Kind::argmax || reduce.prologue.uses_position()) {
      operands_.push_back(positions_of(shape));
    }

    // The input with the most elements of its own decides what is worth reading in order.
    const ir::Operand& leader =
        *std::ranges::max_element(std::span(operands_).first(output_), {},
                                  [](const auto& input) { return input.extent_bytes(); });
    // Argmax wants the first of equals, so it must meet the elements in order.
    const int axes = kind_ == Kind::argmax ? ir::merge_axes(operands_, kept, shape.size())
                                           : simplify_axes(operands_, kept, shape.size(), leader);
    kept = simplify_axes(operands_, 0, kept, leader);
    const int rank = kept + axes;
    if (kind_ != Kind::argmax && axes > 1 && leader.shape[-1] < max_lanes) {
      const std::int64_t* longest =
          std::max_element(leader.shape.begin() + kept, leader.shape.end());
      move_axis(operands_, static_cast<int>(longest - leader.shape.begin()), rank - 1);
    }

    Side across{kept > 0 ? kept - 1 : Side::no_axis, kept > 0 ? leader.shape[kept - 1] : 1};
    Side along{axes > 0 ? rank - 1 : Side::no_axis, axes > 0 ? leader.shape[-1] : 1};
    const bool outputs_are_closer = across.stride(leader) < along.stride(leader);
    by_columns_ = along.length < max_lanes ? across.length > along.length
                                           : outputs_are_closer && across.length >= max_lanes / 2;
    Side& columns = by_columns_ ? across : along;
    Side& rows = by_columns_ ? along : across;
    columns.length = std::clamp<std::int64_t>(columns.length, 1, program_.capacity());
    rows.length = program_.capacity() / columns.length;
    if (by_columns_) name = "reduce_columns";
    outputs_ = by_columns_ ? Grid(leader.shape, 0, kept, {}, across)
                           : Grid(leader.shape, 0, kept, across, {});
    steps_ = by_columns_ ? Grid(leader.shape, kept, rank, along, {})
                         : Grid(leader.shape, kept, rank, {}, along);
  }

  /// What the fold starts from.
  Word identity() const {
    if (op_ == ir::Op::add) return 0;
    if (type_ == ir::Type::f32) return ir::word(op_ == ir::Op::maximum ? -INFINITY : INFINITY);
    return ir::word(op_ == ir::Op::maximum ? INT32_MIN : INT32_MAX);
  }

  void reduce_part(Interpreter& interpreter, Tile tile, std::int64_t part,
                   const Partials& partials) const {
    const std::int64_t outputs = round_up(tile.size(), max_lanes);
    if (sums_floats_) {
      std::fill_n(partials.sums, outputs, 0.0);
    } else {
      std::fill_n(partials.values, outputs, identity());
      std::fill_n(partials.positions, outputs, 0);
    }
    const std::int64_t end = steps_.count() * (part + 1) / parts_;
    for (std::int64_t step = steps_.count() * part / parts_; step < end; ++step) {
      steps_.place(step, tile);
      const Word* values = interpreter.evaluate(tile);
      const std::int64_t first =
          kind_ == Kind::argmax ? tile.offset(operands_.back()) % reduced_ : 0;
      const std::int64_t columns = tile.columns.length;
      for (std::int64_t row = 0; row < tile.rows.length; ++row, values += columns) {
        if (by_columns_) {
          fold_into_each(values, columns, first + row, partials);
        } else {
          fold_into_one(values, columns, first, partials, row);
        }
      }
    }
  }

  void fold_into_each(const Word* values, std::int64_t count, std::int64_t position,
                      const Partials& partials) const {
    if (sums_floats_) return simd_.add_to(values, count, partials.sums);
    if (kind_ != Kind::argmax) return simd_.fold_into(op_, type_, values, count, partials.values);
    simd_.keep_best(type_, values, count, static_cast<Word>(position), partials.values,
                    partials.positions);
  }

  void fold_into_one(const Word* values, std::int64_t count, std::int64_t first,
                     const Partials& partials, std::int64_t output) const {
    if (sums_floats_) {
      partials.sums[output] += simd_.sum(values, count);
      return;
    }
    const Word folded = simd_.fold(op_, type_, values, count);
    if (kind_ == Kind::argmax) {
      if (!beats(folded, partials.values[output])) return;
      const std::int64_t position = first + simd_.find_maximum(type_, values, count, folded);
      partials.positions[output] = static_cast<Word>(position);
    }
    partials.values[output] = fold_pair(partials.values[output], folded);
  }

  /// Whether `challenger` replaces `holder`, as the extreme that is sought. NaN beats any number.
  bool beats(Word challenger, Word holder) const {
    const auto is_beyond = [&](auto a, auto b) { return op_ == ir::Op::maximum ? a > b : a < b; };
    if (type_ == ir::Type::i32) {
      return is_beyond(static_cast<std::int32_t>(challenger), static_cast<std::int32_t>(holder));
    }
    const auto a = std::bit_cast<float>(challenger);
    const auto b = std::bit_cast<float>(holder);
    return is_beyond(a, b) || (std::isnan(a) && !std::isnan(b));
  }

  Word fold_pair(Word earlier, Word later) const {
    if (op_ == ir::Op::add) return earlier + later;
    return beats(later, earlier) ? later : earlier;
  }

  Partials saved(const Call& call, std::int64_t task) const {
    const std::int64_t at = task * outputs_.tile_size();
    return {sums_.of(call) + at, values_.of(call) + at, positions_.of(call) + at};
  }

  void copy(const Partials& from, const Partials& to, std::int64_t count) const {
    if (sums_floats_) {
      std::copy_n(from.sums, count, to.sums);
    } else {
      std::copy_n(from.values, count, to.values);
      std::copy_n(from.positions, count, to.positions);
    }
  }

  /// Folds the parts of one tile of outputs into the first, and stores that.
  void combine(const Call& call, std::int64_t number) const {
    const Tile tile = outputs_[number];
    const Partials all = saved(call, number * parts_);
    for (std::int64_t part = 1; part < parts_; ++part) {
      const Partials next = saved(call, number * parts_ + part);
      for (std::int64_t at = 0; at < tile.size(); ++at) {
        if (sums_floats_) {
          all.sums[at] += next.sums[at];
          continue;
        }
        if (beats(next.values[at], all.values[at])) all.positions[at] = next.positions[at];
        all.values[at] = fold_pair(all.values[at], next.values[at]);
      }
    }
    finish(call, tile, all);
  }

  void finish(const Call& call, const Tile& tile, const Partials& partials) const {
    if (sums_floats_) {
      const double divisor = kind_ == Kind::mean ? static_cast<double>(reduced_) : 1;
      for (std::int64_t at = 0; at < tile.size(); ++at) {
        partials.values[at] = ir::word(static_cast<float>(partials.sums[at] / divisor));
      }
    }
    simd_.store(kind_ == Kind::argmax ? partials.positions : partials.values, tile.columns.length,
                tile.of(operands_[output_], call.operands[output_]));
  }

  Program program_;
  Kind kind_;
  ir::Type type_;
  bool sums_floats_;
  /// How values fold, unless floats are summed.
  ir::Op op_;
  std::vector<ir::Operand> operands_;
  int output_;
  /// The number of elements behind each output.
  std::int64_t reduced_ = 0;
  /// Whether a tile's columns, rather than its rows, are the outputs.
  bool by_columns_ = false;
  Grid outputs_;
  Grid steps_;
  std::int64_t parts_ = 1;
  Buffer<double> sums_;
  Buffer<Word> values_;
  Buffer<Word> positions_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Reduce& reduce,
                                    const ir::Problem& problem) {
  return std::make_unique<ReduceKernel>(machine, reduce, problem);
}

}  // namespace tenslet::cpu
