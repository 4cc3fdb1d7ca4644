// The inner loops, as a table for each instruction set. Nothing outside simd/ sees a vector.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ir/primitive.hpp"

namespace tenslet::cpu {

using ir::Word;

/// The most 32-bit lanes in a vector. Every instruction set's count divides it.
inline constexpr std::int64_t max_lanes = 16;
inline constexpr std::int64_t line_bytes = 64;

/// A strided matrix in memory. Strides count elements.
struct MatrixView {
  std::byte* data = nullptr;
  DType dtype = float32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  std::byte* at(std::int64_t row, std::int64_t column) const {
    const std::int64_t offset = row * row_stride + column * column_stride;
    return data + offset * static_cast<std::int64_t>(size_of(dtype));
  }

  MatrixView part(std::int64_t row, std::int64_t column, std::int64_t row_count,
                  std::int64_t column_count) const {
    return {at(row, column), dtype, row_count, column_count, row_stride, column_stride};
  }

  MatrixView transposed() const { return {data, dtype, columns, rows, column_stride, row_stride}; }

  /// Whether the elements follow one another in row-major order.
  bool is_dense() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
  }
};

/// How many words a value takes in a block.
constexpr std::int64_t words_in(ir::Type type) { return type == ir::Type::i64 ? 2 : 1; }

/// A block of values that an operation reads. Element i is the value numbered `i & mask`.
struct Argument {
  static constexpr std::int64_t varying = -1;
  /// For `max_lanes` copies of one value.
  static constexpr std::int64_t uniform = 0;

  const Word* data;
  std::int64_t mask;
};

/// Computes `count` results, rounded up to `max_lanes`. They may overwrite a varying argument.
using BlockOperation = void (*)(Argument a, Argument b, Argument c, std::int64_t count, Word* to);

/// The positions of a tile's elements, as `index` and `random` see them.
struct Positions {
  std::int64_t first = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

/// Memory that will be wanted soon: `runs` runs of `bytes` each, `pitch` bytes apart.
struct Region {
  const std::byte* start = nullptr;
  std::int64_t runs = 0;
  std::int64_t bytes = 0;
  std::int64_t pitch = 0;
  bool is_output = false;
};

/// c [rows, columns] = a [rows, depth] times b [depth, columns], or c plus that.
struct Product {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  const float* a;
  std::int64_t a_row_stride;
  std::int64_t a_depth_stride;
  /// Dense [depth, tile_columns] panels, one after another.
  const float* b;
  /// In b and c, columns are padded to whole vectors.
  float* c;
  std::int64_t c_pitch;
  bool accumulate = false;
  /// Fetched into the L2 cache meanwhile, as far as time allows. None is empty.
  std::span<const Region> ahead{};
  /// The depth is cut into equal segments, which start at these offsets from a.
  std::span<const std::int64_t> a_segments{&no_offset, 1};

  static constexpr std::int64_t no_offset = 0;
};

/// c = a times b, for an a of few rows, and a float b that has a stride of one.
struct SkinnyProduct {
  std::int64_t rows;
  const float* a;
  std::int64_t a_pitch;
  MatrixView b;
  /// Its columns are padded to whole vectors.
  float* c;
  std::int64_t c_pitch;
  /// Whether it is added to c.
  bool accumulate = false;
  /// The start of a matrix that lies as b does, and is fetched meanwhile. By default the product
  /// fetches a little ahead in b.
  const std::byte* next = nullptr;
};

/// The output is the sums, plus each addend in turn, perhaps through `fast_operation`'s GELU. The
/// matrices are bfloat16, and have contiguous rows.
struct LinearEpilogue {
  static constexpr std::size_t max_addends = 2;

  const float* sums;
  std::int64_t pitch;
  MatrixView output;
  bool has_gelu;
  std::size_t addend_count;
  std::array<MatrixView, max_addends> addends{};
};

struct RowNorm {
  std::int64_t count;
  bool centred;
  float epsilon;
  /// Either may be null.
  const float* weight;
  const float* bias;
  /// Whether the row came from halves and goes back to them, so that f32 is exact enough.
  bool is_half = false;
};

/// One row of a norm's gradient.
struct RowNormGradient {
  /// It has no bias.
  RowNorm norm;
  const float* x;
  const float* gradient;
  /// Any of these three may be null. The row's terms are added to the totals.
  const float* addend;
  double* weight_totals;
  double* bias_totals;
};

/// A row's softmax is exp((x - largest) - log_total).
struct Normalizer {
  float largest;
  float log_total;
};

/// The running softmax of one panel of queries. Each array has rows of `tile_columns` values, a
/// column for each query, padded to whole vectors.
struct OnlineSoftmax {
  std::int64_t queries;
  std::int64_t value_dim;
  /// One row each: the largest score so far, and the sum of exp(score - largest).
  float* largest;
  float* total;
  /// [value_dim] rows: the values so far, weighted by those exponentials.
  float* output;
};

/// The products of a block of keys with a panel of queries, a row for each key.
struct Scores {
  enum class Mask : std::uint8_t { none, boolean, additive };

  float* data;
  std::int64_t keys;
  float scale;
  Mask mask_kind;
  /// Laid out as `data` is.
  const Word* mask;
  /// The panel's query j sees the block's key i only if i <= j + diagonal.
  std::int64_t diagonal;
};

/// Attention's dropout on a block of scores.
struct Dropout {
  /// One for each query, padded to whole vectors. Null if there is no dropout.
  const Word* seeds = nullptr;
  Word first_key = 0;
  Word threshold = 0;
  float factor = 1;
};

/// What attention's gradient knows of a panel of queries: rows as `OnlineSoftmax` has them.
struct SoftmaxGradient {
  std::int64_t queries;
  const float* largest;
  const float* log_total;
  /// The dot product of the result with its gradient.
  const float* delta;
};

struct QuantizedRoutines;
struct RowScores;
struct RowSoftmax;
struct Int8Routines;
struct Bf16Routines;

struct Routines {
  /// The instruction set, by Highway's name where it has one.
  const char* name;
  /// The block of a product that is kept in registers.
  std::int64_t tile_rows;
  std::int64_t tile_columns;

  /// Widens elements of a loadable dtype to `ir::type_of` it, into rows `pitch` values apart.
  void (*load)(const MatrixView& from, void* to, std::int64_t pitch);
  /// The reverse.
  void (*store)(const void* from, std::int64_t pitch, const MatrixView& to);

  /// For any op with arguments but `convert` and `random`. `type` is `Expr::operand_type`.
  BlockOperation (*operation)(ir::Op op, ir::Type type);
  /// A cheaper form of an f32 op, for a result that is rounded to bfloat16. Most ops have none.
  BlockOperation (*fast_operation)(ir::Op op);
  BlockOperation (*conversion)(ir::Type from, ir::Type to);
  /// `ir::Op::random`, taking Philox's word number `word`. It pads as an operation does.
  void (*random)(const Argument* arguments, const Positions& positions, Word word, Word* to);
  /// All the bits of word 0 at consecutive positions, for three arguments. It pads likewise.
  void (*random_bits)(const Word* arguments, std::int64_t first, std::int64_t count, Word* to);

  double (*sum)(const Word* values, std::int64_t count);
  /// Adds each f32 value to its own total.
  void (*add_to)(const Word* values, std::int64_t count, double* totals);
  /// Folds one or more values with `maximum`, `minimum` or, for i32, `add`. Like the next three,
  /// it takes no i64.
  Word (*fold)(ir::Op op, ir::Type type, const Word* values, std::int64_t count);
  /// Folds each value into its own result.
  void (*fold_into)(ir::Op op, ir::Type type, const Word* values, std::int64_t count,
                    Word* results);
  /// The first position of a maximum that `fold` found.
  std::int64_t (*find_maximum)(ir::Type type, const Word* values, std::int64_t count, Word maximum);
  /// Where a value beats its best so far, as argmax sees it, keeps the value and `position`.
  void (*keep_best)(ir::Type type, const Word* values, std::int64_t count, Word position,
                    Word* best, Word* positions);

  /// These work on one row, and may do so in place.
  void (*add)(const float* a, const float* b, std::int64_t count, float* to);
  void (*softmax)(const float* row, std::int64_t count, bool log, float* to);
  void (*normalize)(const float* row, const RowNorm& norm, float* to);
  void (*norm_gradient)(const RowNormGradient& row, float* to);
  Normalizer (*normalizer)(const float* row, std::int64_t count);
  /// Scales the row to a largest magnitude of `limit`, as ir/fp8.hpp does, and returns the scale.
  float (*scale_to_limit)(const float* row, std::int64_t count, float limit, float* to);

  void (*multiply)(const Product& product);
  void (*multiply_skinny)(const SkinnyProduct& product);
  void (*finish_linear)(const LinearEpilogue& epilogue);
  const QuantizedRoutines& (*quantized)(WeightFormat format);

  /// Turns the scores into weights, and rescales the state to match. The caller then adds the
  /// weighted values to its output.
  void (*softmax_update)(const Scores& scores, const OnlineSoftmax& state);
  /// Divides the output by the total, or zeroes it for a query that saw no key.
  void (*softmax_finalize)(const OnlineSoftmax& state);
  /// As those two, for a row of scores to each query. Each row's weights overwrite its start, as
  /// bfloat16, with zeros for its padding.
  void (*row_softmax_update)(const RowScores& scores, const RowSoftmax& state);
  void (*row_softmax_finalize)(const RowSoftmax& state, std::int64_t rows);
  /// Zeroes the weights that are dropped, and multiplies the others.
  void (*drop)(const Scores& weights, std::int64_t queries, const Dropout& dropout);
  /// The dot product of each column of one panel with the same column of another.
  void (*column_dots)(const float* a, const float* b, std::int64_t rows, float* to);
  /// Turns the scores into weights after dropout, and those weights' gradients, which are laid out
  /// as they are, into the gradients of the unscaled scores.
  void (*weigh_gradients)(const Scores& scores, const SoftmaxGradient& panel,
                          const Dropout& dropout, float* gradients);

  /// Each is null without the instructions. See dot_routines.hpp.
  const Int8Routines* int8_dots = nullptr;
  const Bf16Routines* bf16_dots = nullptr;

  Routines with_dots(const char* set, const Int8Routines* bytes, const Bf16Routines* pairs) const {
    Routines table = *this;
    table.name = set;
    table.int8_dots = bytes;
    table.bf16_dots = pairs;
    return table;
  }
};

/// The tables that were compiled and that this processor can run, best first.
std::vector<const Routines*> usable_routines();

}  // namespace tenslet::cpu
