// Reductions. One side of a tile runs over outputs and the other over reduced elements, whichever
// way round suits the memory: either each row is folded into one output, or the rows are folded
// into one another. Sums of floats are kept in doubles, so they neither stall nor overflow.
//
// When the outputs are too few to occupy the threads, the reduced elements are cut into parts,
// whose results are then combined in order. The cut depends on the shape alone.
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <type_traits>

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

ir::Op folding_op(Kind kind) {
  if (kind == Kind::sum) return ir::Op::add;
  if (kind == Kind::prod) return ir::Op::multiply;
  return kind == Kind::min ? ir::Op::minimum : ir::Op::maximum;
}

/// `Bits` is the unsigned integer that holds a value.
template <class Bits>
class ReduceKernel final : public Kernel {
  using Integer = std::make_signed_t<Bits>;
  /// The routines that fold vectors take words alone.
  static constexpr bool is_word = std::is_same_v<Bits, Word>;

  /// The running results of a tile's outputs, each array with an element for each.
  struct Partials {
    /// For sums of floats.
    double* sums;
    /// For everything else.
    Bits* values;
    /// For argmax.
    Word* positions;
  };

 public:
  ReduceKernel(const Machine& machine, const ir::Reduce& reduce, const ir::Problem& problem)
      : Kernel(machine, "reduce_rows"),
        program_(reduce.prologue, simd_),
        kind_(reduce.kind),
        type_(reduce.prologue.code[reduce.prologue.results[0]].type),
        sums_floats_(type_ == ir::Type::f32 && (kind_ == Kind::sum || kind_ == Kind::mean)),
        op_(folding_op(kind_)),
        operands_(operands_of(problem)),
        output_(static_cast<int>(problem.inputs.size())) {
    arrange(reduce);
    const std::int64_t most_parts = std::max<std::int64_t>(1, steps_.count() / min_part_tiles);
    parts_ = std::min(most_parts, ceil_div(wanted_tasks, outputs_.count()));
    if (parts_ > 1) {
      const std::int64_t count = outputs_.count() * parts_ * outputs_.tile_size();
      sums_ = reserve<double>(count);
      values_ = reserve<Bits>(count);
      positions_ = reserve<Word>(count);
    }
  }

  void run(const Call& call) const override {
    const Bindings bindings{operands_, call.operands, 0, output_, &operands_.back()};
    const std::int64_t grain = grain_for(outputs_.tile_size() * reduced_ / parts_);
    pool_.split(outputs_.count() * parts_, grain, [&](std::int64_t begin, std::int64_t end, int) {
      Interpreter interpreter(program_, bindings, call.scalars);
      alignas(line_bytes) std::array<double, Program::max_capacity> sums;
      alignas(line_bytes) std::array<Bits, Program::max_capacity> values;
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
  Bits identity() const {
    if (op_ == ir::Op::add) return 0;
    if (op_ == ir::Op::multiply) return type_ == ir::Type::f32 ? ir::word(1.0F) : 1;
    if (type_ == ir::Type::f32) return ir::word(op_ == ir::Op::maximum ? -INFINITY : INFINITY);
    using Limits = std::numeric_limits<Integer>;
    return op_ == ir::Op::maximum ? Limits::min() : Limits::max();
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
      const auto* values = reinterpret_cast<const Bits*>(interpreter.evaluate(tile));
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

  void fold_into_each(const Bits* values, std::int64_t count, std::int64_t position,
                      const Partials& partials) const {
    if constexpr (is_word) {
      if (sums_floats_) return simd_.add_to(values, count, partials.sums);
      if (kind_ != Kind::argmax) return simd_.fold_into(op_, type_, values, count, partials.values);
      simd_.keep_best(type_, values, count, static_cast<Word>(position), partials.values,
                      partials.positions);
    } else if (op_ == ir::Op::add) {
      std::transform(values, values + count, partials.values, partials.values, std::plus());
    } else {
      for (std::int64_t at = 0; at < count; ++at) fold_value(values[at], position, partials, at);
    }
  }

  void fold_into_one(const Bits* values, std::int64_t count, std::int64_t first,
                     const Partials& partials, std::int64_t output) const {
    if constexpr (is_word) {
      if (op_ != ir::Op::multiply) return fold_vectors(values, count, first, partials, output);
    }
    if (op_ == ir::Op::add) {
      partials.values[output] += std::accumulate(values, values + count, Bits{0});
      return;
    }
    for (std::int64_t at = 0; at < count; ++at)
      fold_value(values[at], first + at, partials, output);
  }

  void fold_vectors(const Word* values, std::int64_t count, std::int64_t first,
                    const Partials& partials, std::int64_t output) const {
    if (sums_floats_) {
      partials.sums[output] += simd_.sum(values, count);
      return;
    }
    const Word folded = simd_.fold(op_, type_, values, count);
    const bool leads = kind_ == Kind::argmax && beats(folded, partials.values[output]);
    const std::int64_t place = leads ? simd_.find_maximum(type_, values, count, folded) : 0;
    fold_value(folded, first + place, partials, output);
  }

  void fold_value(Bits value, std::int64_t position, const Partials& partials,
                  std::int64_t output) const {
    Bits& total = partials.values[output];
    if (op_ == ir::Op::add) {
      total += value;
    } else if (op_ == ir::Op::multiply) {
      total = type_ == ir::Type::f32 ? ir::word(real(total) * real(value)) : total * value;
    } else if (beats(value, total)) {
      total = value;
      partials.positions[output] = static_cast<Word>(position);
    }
  }

  static float real(Bits bits) { return std::bit_cast<float>(static_cast<Word>(bits)); }

  /// Whether `challenger` replaces `holder`, as the extreme that is sought. NaN beats any number.
  bool beats(Bits challenger, Bits holder) const {
    const auto is_beyond = [&](auto a, auto b) { return op_ == ir::Op::maximum ? a > b : a < b; };
    if (type_ != ir::Type::f32) {
      return is_beyond(static_cast<Integer>(challenger), static_cast<Integer>(holder));
    }
    const float a = real(challenger);
    const float b = real(holder);
    return is_beyond(a, b) || (std::isnan(a) && !std::isnan(b));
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
        } else {
          fold_value(next.values[at], next.positions[at], all, at);
        }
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
    const void* results = partials.values;
    if (kind_ == Kind::argmax) results = partials.positions;
    simd_.store(results, tile.columns.length, tile.of(operands_[output_], call.operands[output_]));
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
  Buffer<Bits> values_;
  Buffer<Word> positions_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Reduce& reduce,
                                    const ir::Problem& problem) {
  if (reduce.prologue.code[reduce.prologue.results[0]].type == ir::Type::i64) {
    return std::make_unique<ReduceKernel<std::uint64_t>>(machine, reduce, problem);
  }
  return std::make_unique<ReduceKernel<Word>>(machine, reduce, problem);
}

}  // namespace tenslet::cpu
