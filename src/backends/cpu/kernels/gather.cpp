#include <cstring>
#include <optional>

#include "backends/cpu/indices.hpp"
#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t capacity = 4096;

/// The source's last axis, which the indices choose along.
struct Choices {
  std::int64_t count;
  std::int64_t stride;
};

/// Returns an index that was out of range, if any was.
template <class Bits, class Index>
std::optional<std::int64_t> gather_tile(const MatrixView& source, Choices choices,
                                        const MatrixView& indices, const MatrixView& output) {
  std::optional<std::int64_t> fault;
  const bool whole_rows =
      indices.column_stride == 0 && source.column_stride == 1 && output.column_stride == 1;
  const std::int64_t run = whole_rows ? output.columns : 1;
  for (std::int64_t row = 0; row < output.rows; ++row) {
    const auto* from = reinterpret_cast<const Bits*>(source.data) + row * source.row_stride;
    const auto* chosen = reinterpret_cast<const Index*>(indices.data) + row * indices.row_stride;
    auto* to = reinterpret_cast<Bits*>(output.data) + row * output.row_stride;
    for (std::int64_t column = 0; column < output.columns; column += run) {
      const std::int64_t index = chosen[column * indices.column_stride];
      Bits* target = to + column * output.column_stride;
      if (index < 0 || index >= choices.count) {
        fault = index;
        std::fill_n(target, run, 0);
      } else if (whole_rows) {
        std::memcpy(target, from + index * choices.stride, run * sizeof(Bits));
      } else {
        *target = from[column * source.column_stride + index * choices.stride];
      }
    }
  }
  return fault;
}

template <class Index>
auto choose_gather(DType dtype) {
  if (size_of(dtype) == 1) return gather_tile<std::uint8_t, Index>;
  if (size_of(dtype) == 2) return gather_tile<std::uint16_t, Index>;
  if (size_of(dtype) == 4) return gather_tile<std::uint32_t, Index>;
  return gather_tile<std::uint64_t, Index>;
}

class GatherKernel final : public Kernel {
 public:
  GatherKernel(const Machine& machine, const ir::Problem& problem)
      : Kernel(machine, "gather"), operands_(operands_of(problem)) {
    ir::Operand& source = operands_[0];
    choices_ = {source.shape[-1], source.strides[-1]};
    source.shape = source.shape.slice(0, -1);
    source.strides = source.strides.slice(0, -1);
    grid_ = elementwise_grid(operands_, operands_[2], capacity);
  }

  void run(const Call& call) const override {
    const DType dtype = operands_[0].dtype;
    const auto gather = operands_[1].dtype == int64 ? choose_gather<std::int64_t>(dtype)
                                                    : choose_gather<std::int32_t>(dtype);
    IndexCheck check(choices_.count);
    const std::int64_t grain = grain_for(grid_.tile_size());
    pool_.split(grid_.count(), grain, [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t number = begin; number < end; ++number) {
        const Tile tile = grid_[number];
        const auto matrix = [&](int at) { return tile.of(operands_[at], call.operands[at]); };
        if (const auto index = gather(matrix(0), choices_, matrix(1), matrix(2))) check(*index);
      }
    });
    check.report(static_cast<ir::Indexer>(call.scalars[0]));
  }

 private:
  std::vector<ir::Operand> operands_;
  Choices choices_{};
  Grid grid_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Gather&,
                                    const ir::Problem& problem) {
  return std::make_unique<GatherKernel>(machine, problem);
}

}  // namespace tenslet::cpu
