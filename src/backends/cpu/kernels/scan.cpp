// One thread scans a band of rows from end to end, a tile at a time. Floats run on in doubles,
// since a serial f32 sum would stall, and integers in 64 bits.
#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

using Kind = ir::Scan::Kind;

/// The elements in a tile.
constexpr std::int64_t capacity = 2048;
/// Where rows are neighbours in memory, so many use whole cache lines.
constexpr std::int64_t max_band = 64;

template <Kind kind>
double combine(double a, double b) {
  if constexpr (kind == Kind::sum) return a + b;
  if constexpr (kind == Kind::prod) return a * b;
  const double extreme = std::isnan(a) || (kind == Kind::min ? a < b : a > b) ? a : b;
  if constexpr (kind != Kind::logsumexp) return extreme;
  // The difference of two equal infinities would be NaN.
  return extreme + std::log1p(a == b ? 1 : std::exp(-std::abs(a - b)));
}

template <Kind kind>
std::int64_t combine(std::int64_t a, std::int64_t b) {
  const auto bits = static_cast<std::uint64_t>(a);
  if constexpr (kind == Kind::sum) return static_cast<std::int64_t>(bits + b);
  if constexpr (kind == Kind::prod) return static_cast<std::int64_t>(bits * b);
  return kind == Kind::max ? std::max(a, b) : std::min(a, b);
}

/// Calls `visit(element, at)` on each of a matrix's integers, where `at` counts in row-major order.
template <class Visit>
void for_each_integer(const MatrixView& matrix, const Visit& visit) {
  const auto walk = [&]<class T>(T* first) {
    for (std::int64_t row = 0; row < matrix.rows; ++row) {
      for (std::int64_t column = 0; column < matrix.columns; ++column) {
        visit(first[row * matrix.row_stride + column * matrix.column_stride],
              row * matrix.columns + column);
      }
    }
  };
  if (matrix.dtype == int64) return walk(reinterpret_cast<std::int64_t*>(matrix.data));
  if (matrix.dtype == int32) return walk(reinterpret_cast<std::int32_t*>(matrix.data));
  walk(reinterpret_cast<std::uint8_t*>(matrix.data));
}

/// `Value` is float or int64.
template <class Value, Kind kind>
class ScanKernel final : public Kernel {
 public:
  ScanKernel(const Machine& machine, const ir::Scan& scan, const ir::Problem& problem)
      : Kernel(machine, "scan"), operands_(operands_of(problem)), reverse_(scan.reverse) {
    const ir::Operand& input = operands_[0];
    const int axis = simplify_axes(operands_, 0, input.rank() - 1, input);
    const std::int64_t length = input.shape[axis];
    Side band;
    if (axis > 0) {
      const bool are_adjacent = input.strides[axis - 1] < input.strides[axis];
      const std::int64_t wanted = are_adjacent ? max_band : capacity / length;
      band = {axis - 1,
              std::clamp<std::int64_t>(wanted, 1, std::min(max_band, input.shape[axis - 1]))};
    }
    bands_ = Grid(input.shape, 0, axis, band);
    tiles_ =
        Grid(input.shape, axis, axis + 1, {}, {axis, std::min(length, capacity / band.length)});
  }

  void run(const Call& call) const override {
    const std::int64_t grain = grain_for(bands_.tile_size() * operands_[0].shape[-1]);
    pool_.split(bands_.count(), grain, [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t band = begin; band < end; ++band) scan_band(call, bands_[band]);
    });
  }

 private:
  static constexpr bool is_real = std::is_same_v<Value, float>;
  using Total = std::conditional_t<is_real, double, std::int64_t>;

  void load(const MatrixView& from, Value* to) const {
    if constexpr (is_real) {
      simd_.load(from, to, from.columns);
    } else {
      for_each_integer(from, [&](auto element, std::int64_t at) {
        to[at] = sizeof(element) == 1 ? element != 0 : element;
      });
    }
  }

  void store(const Value* from, const MatrixView& to) const {
    if constexpr (is_real) {
      simd_.store(from, to.columns, to);
    } else {
      for_each_integer(
          to, [&]<class T>(T& element, std::int64_t at) { element = static_cast<T>(from[at]); });
    }
  }

  void scan_band(const Call& call, Tile tile) const {
    std::array<Total, max_band> totals{};
    Value held[capacity];
    for (std::int64_t turn = 0; turn < tiles_.count(); ++turn) {
      tiles_.place(reverse_ ? tiles_.count() - 1 - turn : turn, tile);
      load(tile.of(operands_[0], call.operands[0]), held);
      const std::int64_t columns = tile.columns.length;
      for (std::int64_t row = 0; row < tile.rows.length; ++row) {
        Value* first = held + row * columns + (reverse_ ? columns - 1 : 0);
        Total total = turn == 0 ? *first : totals[row];
        for (std::int64_t done = turn == 0 ? 1 : 0; done < columns; ++done) {
          Value& value = first[reverse_ ? -done : done];
          total = combine<kind>(total, Total{value});
          value = static_cast<Value>(total);
        }
        totals[row] = total;
      }
      store(held, tile.of(operands_[1], call.operands[1]));
    }
  }

  std::vector<ir::Operand> operands_;
  bool reverse_;
  Grid bands_;
  /// Along a band.
  Grid tiles_;
};

template <Kind kind>
std::unique_ptr<Kernel> make_scan(const Machine& machine, const ir::Scan& scan,
                                  const ir::Problem& problem) {
  if (is_float(problem.outputs[0].dtype)) {
    return std::make_unique<ScanKernel<float, kind>>(machine, scan, problem);
  }
  return std::make_unique<ScanKernel<std::int64_t, kind>>(machine, scan, problem);
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Scan& scan,
                                    const ir::Problem& problem) {
  switch (scan.kind) {
    case Kind::sum:
      return make_scan<Kind::sum>(machine, scan, problem);
    case Kind::prod:
      return make_scan<Kind::prod>(machine, scan, problem);
    case Kind::max:
      return make_scan<Kind::max>(machine, scan, problem);
    case Kind::min:
      return make_scan<Kind::min>(machine, scan, problem);
    default:
      return std::make_unique<ScanKernel<float, Kind::logsumexp>>(machine, scan, problem);
  }
}

}  // namespace tenslet::cpu
