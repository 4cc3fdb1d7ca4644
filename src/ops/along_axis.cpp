#include "ops/along_axis.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <tenslet/creation.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/gather_scatter.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet::ops {

int checked_length(std::string_view operation, const Tensor& x, int axis) {
  require_arithmetic(operation, x.dtype());
  axis = checked_axis(operation, axis, std::max(x.rank(), 1));
  require<UnsupportedError>(x.rank() == 0 || std::in_range<std::int32_t>(x.size(axis)),
                            "{}: int32 cannot count the positions along axis {} of shape {}",
                            operation, axis, x.shape());
  return axis;
}

ValuesAndIndices sort_along(std::string_view operation, const Tensor& x, int axis,
                            std::int64_t kept, bool descending) {
  Shape shape = x.shape();
  shape[axis] = kept;
  const Dims order = memory_order({&x, 1});
  ValuesAndIndices sorted{empty_in_order(shape, order, x.dtype(), x.device()),
                          empty_in_order(shape, order, int32, x.device())};
  dispatch(operation, ir::Sort{descending}, std::array{x.transpose(axis, -1)},
           std::array{sorted.values.transpose(axis, -1), sorted.indices.transpose(axis, -1)});
  return sorted;
}

Tensor scan_along(std::string_view operation, const ir::Scan& scan, const Tensor& x, int axis,
                  DType dtype) {
  Tensor result = empty_in_order(x.shape(), memory_order({&x, 1}), dtype, x.device());
  dispatch(operation, scan, std::array{at_least_1d(x).transpose(axis, -1)},
           std::array{at_least_1d(result).transpose(axis, -1)});
  return result;
}

ValuesAndIndices with_selection_gradient(std::string_view operation, const Tensor& x, int axis,
                                         ValuesAndIndices chosen, bool may_repeat) {
  if (!autograd::needs(x)) return chosen;
  autograd::record(operation, chosen.values, {x}, {chosen.indices},
                   [=](autograd::Backward& backward) {
                     const Tensor whole = at_least_1d(zero_(backward.destination(0)));
                     (may_repeat ? add_along : write_along)(operation, whole, axis,
                                                            at_least_1d(backward.saved(0)),
                                                            at_least_1d(backward.gradient()));
                   });
  return chosen;
}

Tensor validated(ir::Indexer indexer, const Tensor& x, const Tensor& is_valid) {
  const Tensor index = where(is_valid, 0, -1).unsqueeze(-1);
  return gather_along(indexer, x.unsqueeze(-1), x.rank(), index).squeeze(-1);
}

}  // namespace tenslet::ops
