// nonzero and unique, whose results have sizes that depend on the data. Each reads one count.
#include <string_view>

#include <tenslet/indexing.hpp>
#include <tenslet/settings.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "base/shape.hpp"
#include "ops/along_axis.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/gather_scatter.hpp"

namespace tenslet {
namespace {

/// The positions at which a bool vector holds. Sorting bools takes a single pass, and its kernels
/// do not depend on the count.
Tensor true_positions(std::string_view operation, const Tensor& flags) {
  ops::checked_length(operation, flags, 0);
  const Tensor order = ops::sort_along(operation, flags, 0, flags.numel(), true).indices;
  return order.slice(0, 0, sum(flags, {}, false, int32).item<std::int32_t>());
}

/// The order of rows [count, width]. Each sort is stable, so the first column counts most.
Tensor lexicographic_order(std::string_view operation, const Tensor& rows) {
  const std::int64_t count = rows.size(0);
  if (rows.size(1) == 0) return arange(count, int32, rows.device());
  Tensor order = ops::sort_along(operation, rows.select(1, -1), 0, count).indices;
  for (std::int64_t column = rows.size(1) - 2; column >= 0; --column) {
    const Tensor keys = gather(rows.select(1, column), 0, order);
    order = gather(order, 0, ops::sort_along(operation, keys, 0, count).indices);
  }
  return order;
}

/// Whether each of rows [count, width] differs from the one before. The first does.
Tensor run_starts(const Tensor& rows) {
  Tensor starts = ones({rows.size(0)}, bool_, rows.device());
  starts.slice(0, 1).copy_(any(rows.slice(0, 1) != rows.slice(0, 0, -1), 1));
  return starts;
}

Unique distinct(std::string_view operation, const Tensor& x, const UniqueOptions& options,
                bool sorts) {
  ops::require_eager(operation, "sort, which keeps every element");
  const NoGradScope no_grad;
  const Tensor source = options.axis ? ops::at_least_1d(x) : x.reshape({x.numel()});
  const int axis = ops::checked_length(operation, source, options.axis.value_or(0));
  const Tensor slices = movedim(source, axis, 0);
  const std::int64_t count = slices.size(0);
  const Tensor rows =
      slices.reshape({count, element_count(slices.shape().slice(1, slices.rank()))});

  const Tensor order = sorts ? lexicographic_order(operation, rows) : Tensor();
  const Tensor starts = run_starts(sorts ? index_select(rows, 0, order) : rows);
  const Tensor firsts = true_positions(operation, starts);
  Unique result{index_select(source, axis, sorts ? gather(order, 0, firsts) : firsts)};
  if (options.return_inverse) {
    Tensor inverse = ops::scan_along(operation, {}, starts, 0, int32) - 1;
    if (sorts) inverse = index_copy_(empty({count}, int32, x.device()), 0, order, inverse);
    result.inverse = options.axis ? inverse : inverse.reshape(x.shape());
  }
  if (options.return_counts) {
    const Tensor ends = concat({firsts, full({1}, count, int32, x.device())}).slice(0, 1);
    result.counts = ends - firsts;
  }
  return result;
}

}  // namespace

Tensor nonzero(const Tensor& x) {
  ops::require_arithmetic("nonzero", x.dtype());
  ops::require_eager("nonzero", "where, or topk of a fixed size");
  const Tensor positions = true_positions("nonzero", x.detach().to(bool_).reshape({x.numel()}));
  Tensor result = empty({positions.size(0), x.rank()}, int32, x.device());
  if (result.numel() == 0) return result;
  const Strides strides = contiguous_strides(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    ops::MapBuilder map("nonzero");
    const ops::Term position = load(map, positions);
    const ops::Term coordinate =
        position / position.scalar(strides[axis]) % position.scalar(x.size(axis));
    map.store(coordinate.value, result.select(1, axis));
  }
  return result;
}

Unique unique(const Tensor& x, const UniqueOptions& options) {
  return distinct("unique", x, options, true);
}

Unique unique_consecutive(const Tensor& x, const UniqueOptions& options) {
  return distinct("unique_consecutive", x, options, false);
}

}  // namespace tenslet
