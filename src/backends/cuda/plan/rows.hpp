// What the planners of the kernels that work along the last axis share. A row is held on the chip
// where it fits, and is read once. Rows that are too long for that, or that are column-major, go
// through Reduce and Map.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/space.hpp"

namespace tenslet::cuda {

inline constexpr int warp_size = 32;
/// Short rows share a block of this size.
inline constexpr int min_row_threads = 128;
/// Up to this length, one thread takes a whole row of a column-major operand.
inline constexpr int short_column = 16;

/// How a team holds a row in registers: the arguments of kernels/row.cuh.
struct RowPartition {
  int width;
  int members;
  int iterations;
  /// Zero if it is not fixed in the source.
  std::int64_t length;
};

/// The operands of a kernel that works along the last axis.
struct Rows {
  Space space;
  Axes rows;
  Axes columns;

  Rows(std::span<const View> inputs, std::span<const View> outputs)
      : space(inputs, outputs, {}),
        rows(space.axes(0, space.rank() - 1, 0)),
        columns(space.axes(space.rank() - 1, space.rank(), 0)) {}

  std::int64_t length() const { return columns.size(0); }

  /// Whether the first input's neighbours in memory belong to different rows.
  bool is_column_major() const {
    const std::int64_t pitch = rows.stride(0, -1);
    return rows.packets() > 1 && pitch != 0 && pitch < columns.stride(0, 0);
  }

  /// Nothing if the rows do not fit in registers. Unless the length is `fixed` in the source, the
  /// share depends only on the next power of two.
  std::optional<RowPartition> partition(bool fixed) const;

  /// A step that defines `Partition`, the kernel's `Row`, and has a team for each row.
  Step begin_register_step(const std::string& name, const RowPartition& partition,
                           int threads) const;

  /// Whether a block can take each row of the first input and of operand `output` as a `LongRow`.
  bool suits_long_step(int output, const Target& target) const;
  /// Such a step, whose parameters go up to the shared memory's capacity.
  Step begin_long_step(const std::string& name, DType dtype, const Target& target) const;
};

/// Builds one expression over views of one shape, and runs it in several passes. The results of a
/// reduction along the last axis become another of its inputs.
class MultiPass {
 public:
  explicit MultiPass(const Planning& planning) : planning_(planning) {}

  ir::Value read(const View& view);
  ir::Value constant(float value) { return expr_.constant(value); }
  ir::Value apply(ir::Op op, ir::Value a, ir::Value b = 0) { return expr_.apply(op, a, b); }
  ir::Value reduce(ir::Reduce::Kind kind, ir::Value value);

  struct Standardized {
    ir::Value value;
    /// What the row was multiplied by.
    ir::Value scale;
  };
  /// Layer or RMS norm of the sum of `terms`, with scalar 0 for epsilon.
  Standardized standardize(std::span<const View> terms, bool centred);
  ir::Value read_sum(std::span<const View> terms, bool first_column = false);

  /// Sums over all the axes but the last.
  void sum_rows(ir::Value value, const View& output);
  /// Stores as many of `results` as there are outputs.
  void finish(std::vector<ir::Value> results, std::span<const View> outputs);

 private:
  const Planning& planning_;
  std::vector<View> inputs_;
  ir::Expr expr_;
};

}  // namespace tenslet::cuda
