// The output is cut into tiles, and a stable counting sort lists the source's rows by the band of
// tiles that they go to. Then each tile is summed by one thread, in doubles and in the source's
// order. The work is linear in the sizes of the source and the output.
#include <bit>
#include <numeric>

#include "backends/cpu/indices.hpp"
#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

/// The elements in a tile.
constexpr std::int64_t capacity = 1024;

enum Input : std::uint8_t { source, indices, addend };

/// The same elements in the same order. The routines take a vector at a time only along a row.
MatrixView with_long_rows(const MatrixView& matrix) {
  return matrix.columns == 1 ? matrix.transposed() : matrix;
}

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const Machine& machine, const ir::Problem& problem)
      : Kernel(machine, "scatter"),
        operands_(operands_of(problem)),
        output_(problem.inputs.size()),
        row_axis_(ir::merge_axes(operands_, 0, operands_[indices].rank() - 1)),
        count_(operands_[source].shape[-2]),
        size_(operands_[output_].shape[-2]) {
    const Shape& shape = operands_[output_].shape;
    const std::int64_t columns = even_step(shape[-1], capacity, 1);
    band_shift_ = std::countr_zero(std::bit_floor<std::uint64_t>(capacity / columns));
    const std::int64_t rows = std::int64_t{1} << band_shift_;
    bands_ = ceil_div(size_, rows);
    batches_ = Grid(shape, 0, row_axis_);
    tiles_ = Grid(shape, 0, row_axis_ + 2, {row_axis_, rows}, {row_axis_ + 1, columns});
    order_ = reserve<std::int64_t>(batches_.count() * count_);
    starts_ = reserve<std::int64_t>(batches_.count() * (bands_ + 1));
  }

  void run(const Call& call) const override {
    IndexCheck check(size_);
    const auto sort_batches = [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t batch = begin; batch < end; ++batch) sort(call, batch, check);
    };
    pool_.split(batches_.count(), grain_for(count_ + bands_), sort_batches);
    const auto sum_tiles = [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t number = begin; number < end; ++number) sum(call, number);
    };
    pool_.split(tiles_.count(), grain_for(tiles_.tile_size() * ceil_div(count_, size_)), sum_tiles);
    check.report(static_cast<ir::Indexer>(call.scalars[0]));
  }

 private:
  /// All the rows of the source or the indices, in the batch and the columns of an output's tile.
  MatrixView rows_for(const Call& call, Input input, Tile tile) const {
    tile.origin[row_axis_] = 0;
    tile.rows = {row_axis_, count_};
    if (input == indices) tile.columns = {};
    return tile.of(operands_[input], call.operands[input]);
  }

  /// Leaves band b's rows in `order`, from `starts[b]` up to `starts[b + 1]`.
  void sort(const Call& call, std::int64_t batch, IndexCheck& check) const {
    const MatrixView chosen = rows_for(call, indices, batches_[batch]);
    std::int64_t* order = order_.of(call) + batch * count_;
    std::int64_t* starts = starts_.of(call) + batch * (bands_ + 1);
    std::fill_n(starts, bands_ + 1, 0);
    for (std::int64_t row = 0; row < count_; ++row) {
      const std::int64_t index = index_at(chosen, row);
      if (check(index)) ++starts[index >> band_shift_];
    }
    std::partial_sum(starts, starts + bands_ + 1, starts);
    for (std::int64_t row = count_ - 1; row >= 0; --row) {
      const std::int64_t index = index_at(chosen, row);
      if (check(index)) order[--starts[index >> band_shift_]] = row;
    }
  }

  void sum(const Call& call, std::int64_t number) const {
    const Tile tile = tiles_[number];
    const std::int64_t batch = number / (tiles_.count() / batches_.count());
    const std::int64_t first_row = tile.origin[row_axis_];
    const std::int64_t* start =
        starts_.of(call) + batch * (bands_ + 1) + (first_row >> band_shift_);
    const std::span rows(order_.of(call) + batch * count_ + start[0], start[1] - start[0]);
    const bool adds = output_ > addend;
    if (rows.empty() && adds && call.operands[addend] == call.operands[output_]) return;

    const std::int64_t columns = tile.columns.length;
    float sums[capacity];
    if (adds) {
      const MatrixView before = with_long_rows(tile.of(operands_[addend], call.operands[addend]));
      simd_.load(before, sums, before.columns);
    } else {
      std::fill_n(sums, tile.size(), 0.0F);
    }
    if (!rows.empty()) {
      const MatrixView from = rows_for(call, source, tile);
      const MatrixView chosen = rows_for(call, indices, tile);
      double totals[capacity];
      std::copy_n(sums, tile.size(), totals);
      const auto totals_of = [&](std::int64_t row) {
        return totals + (index_at(chosen, row) - first_row) * columns;
      };
      if (columns > 1) {
        for (const std::int64_t row : rows) add_row(from.part(row, 0, 1, columns), totals_of(row));
      } else if (from.dtype == float32) {
        add_elements<std::uint32_t>(from, rows, totals_of);
      } else {
        add_elements<std::uint16_t>(from, rows, totals_of);
      }
      std::copy_n(totals, tile.size(), sums);
    }
    const MatrixView after = with_long_rows(tile.of(operands_[output_], call.operands[output_]));
    simd_.store(sums, after.columns, after);
  }

  void add_row(const MatrixView& row, double* totals) const {
    Word terms[capacity];
    simd_.load(row, terms, 0);
    simd_.add_to(terms, row.columns, totals);
  }

  /// For rows of one element, calls would cost far more than the sum, so many are widened at once.
  template <class Bits, class TotalsOf>
  void add_elements(const MatrixView& from, std::span<const std::int64_t> rows,
                    const TotalsOf& totals_of) const {
    for (std::int64_t first = 0; first < std::ssize(rows); first += capacity) {
      const std::int64_t count = std::min(capacity, std::ssize(rows) - first);
      Bits elements[capacity];
      for (std::int64_t at = 0; at < count; ++at) {
        elements[at] = reinterpret_cast<const Bits*>(from.data)[rows[first + at] * from.row_stride];
      }
      float terms[capacity];
      simd_.load({reinterpret_cast<std::byte*>(elements), from.dtype, 1, count, count, 1}, terms,
                 0);
      for (std::int64_t at = 0; at < count; ++at) *totals_of(rows[first + at]) += terms[at];
    }
  }

  std::vector<ir::Operand> operands_;
  std::size_t output_;
  int row_axis_;
  std::int64_t count_;
  std::int64_t size_;
  /// A band has two to this power of the output's rows.
  int band_shift_ = 0;
  std::int64_t bands_ = 0;
  Grid batches_;
  Grid tiles_;
  Buffer<std::int64_t> order_;
  Buffer<std::int64_t> starts_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Scatter&,
                                    const ir::Problem& problem) {
  return std::make_unique<ScatterKernel>(machine, problem);
}

}  // namespace tenslet::cpu
