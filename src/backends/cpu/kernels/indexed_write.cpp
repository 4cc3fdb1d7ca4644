// IndexedWrite, as ir/indexed_write.hpp describes it. The first pass meets any index that is out of
// range, so then nothing is written.
#include "ir/indexed_write.hpp"

#include <array>
#include <cstring>

#include "backends/cpu/indices.hpp"
#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

/// The elements in a tile.
constexpr std::int64_t capacity = 4096;

enum Role : std::uint8_t { source, indices, rows, writers, output };

/// Where a tile lies in one operand, in elements.
struct Offsets {
  Offsets(const Tile& tile, const ir::Operand& operand)
      : first(tile.offset(operand)),
        row_stride(tile.rows.stride(operand)),
        column_stride(tile.columns.stride(operand)) {}

  std::int64_t at(std::int64_t row, std::int64_t column) const {
    return first + row * row_stride + column * column_stride;
  }

  std::int64_t first;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

class IndexedWriteKernel final : public Kernel {
 public:
  IndexedWriteKernel(const Machine& machine, const ir::IndexedWriteOperands<ir::Operand>& write)
      : Kernel(machine, "indexed write"),
        size_(write.size),
        row_stride_(write.row_stride),
        chosen_(write.first_pass(write.indices)),
        notes_(write.writers),
        operands_{write.source, write.indices, write.rows, write.writers, write.output},
        grid_(elementwise_grid(operands_, operands_[source], capacity)),
        writers_(reserve<std::int32_t>(write.writer_count)) {}

  void run(const Call& call) const override {
    note_writers(call);
    switch (size_of(operands_[source].dtype)) {
      case 1:
        return copy<std::uint8_t>(call);
      case 2:
        return copy<std::uint16_t>(call);
      case 4:
        return copy<std::uint32_t>(call);
      default:
        return copy<std::uint64_t>(call);
    }
  }

 private:
  std::int64_t index(const Call& call, std::int64_t offset) const {
    return index_at({.data = call.operands[indices], .dtype = chosen_.dtype, .row_stride = 1},
                    offset);
  }

  void note_writers(const Call& call) const {
    const Grid batches(chosen_.shape, 0, chosen_.rank() - 2);
    for (std::int64_t batch = 0; batch < batches.count(); ++batch) {
      const std::int64_t first = batches[batch].offset(chosen_);
      std::int32_t* noted = writers_.of(call) + batches[batch].offset(notes_);
      for (std::int32_t row = 0; row < chosen_.shape[-2]; ++row) {
        const std::int64_t named = index(call, first + row * chosen_.strides[-2]);
        if (named < 0 || named >= size_) {
          ir::refuse_index(static_cast<ir::Indexer>(call.scalars[0]), named, size_);
        }
        noted[named] = row;
      }
    }
  }

  template <class Bits>
  void copy(const Call& call) const {
    const std::int64_t grain = grain_for(grid_.tile_size());
    pool_.split(grid_.count(), grain, [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t number = begin; number < end; ++number)
        copy_tile<Bits>(call, grid_[number]);
    });
  }

  template <class Bits>
  void copy_tile(const Call& call, const Tile& tile) const {
    const Offsets from(tile, operands_[source]);
    const Offsets chosen(tile, operands_[indices]);
    const Offsets numbers(tile, operands_[rows]);
    const Offsets notes(tile, operands_[writers]);
    const Offsets to(tile, operands_[output]);
    const bool whole_rows =
        chosen.column_stride == 0 && from.column_stride == 1 && to.column_stride == 1;
    const std::int64_t run = whole_rows ? tile.columns.length : 1;
    const auto* elements = reinterpret_cast<const Bits*>(call.operands[source]);
    auto* written = reinterpret_cast<Bits*>(call.operands.back());
    for (std::int64_t row = 0; row < tile.rows.length; ++row) {
      for (std::int64_t column = 0; column < tile.columns.length; column += run) {
        const std::int64_t named = index(call, chosen.at(row, column));
        if (writers_.of(call)[notes.at(row, column) + named] != numbers.at(row, column)) continue;
        Bits* target = written + to.at(row, column) + named * row_stride_;
        if (whole_rows) {
          std::memcpy(target, elements + from.at(row, column), run * sizeof(Bits));
        } else {
          *target = elements[from.at(row, column)];
        }
      }
    }
  }

  std::int64_t size_;
  std::int64_t row_stride_;
  /// The indices and the notes, for the first pass.
  ir::Operand chosen_;
  ir::Operand notes_;
  std::array<ir::Operand, 5> operands_;
  Grid grid_;
  Buffer<std::int32_t> writers_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::IndexedWrite&,
                                    const ir::Problem& problem) {
  return std::make_unique<IndexedWriteKernel>(
      machine, ir::IndexedWriteOperands(problem.inputs[0], problem.inputs[1], problem.outputs[0]));
}

}  // namespace tenslet::cpu
