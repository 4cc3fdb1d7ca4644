#include "ops/gather_scatter.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include <tenslet/sorting.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/formula.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet::ops {
namespace {

using ir::Indexer;

DType index_dtype(std::int64_t size) { return std::in_range<std::int32_t>(size) ? int32 : int64; }

Shape selection_shape(const Tensor& x, int axis, const Tensor& index) {
  Shape shape = x.shape();
  shape[axis] = index.size(axis);
  return shape;
}

/// The operands of a Scatter or an IndexedWrite.
struct Rows {
  /// [batch..., size, width].
  Tensor target;
  /// [batch..., count].
  Tensor index;
  /// [batch..., count, width].
  Tensor source;
};

/// Calls `launch` with the operands as Rows. The innermost axes along which the index is broadcast
/// become the width, so that an index is sorted or noted once for all of them.
template <class Launch>
void as_rows(const Tensor& x, int axis, const Tensor& given_index, const Tensor& given_source,
             const Launch& launch) {
  const Shape shape = selection_shape(x, axis, given_index);
  if (element_count(shape) == 0) return;
  const Tensor index = given_index.expand(shape);
  const Tensor source = given_source.expand(shape);

  Dims batch;
  std::int64_t width = 1;
  int column_axis = axis;
  const Dims order = memory_order({&x, 1});
  for (int at = order.size() - 1; at >= 0; --at) {
    const auto other = static_cast<int>(order[at]);
    if (other == axis || shape[other] == 1) continue;
    const auto continues = [&](const Tensor& tensor) {
      return tensor.strides()[other] == width * tensor.strides()[column_axis];
    };
    if (index.strides()[other] != 0 || (width > 1 && !(continues(x) && continues(source)))) {
      batch.insert(0, other);
      continue;
    }
    if (width == 1) column_axis = other;
    width *= shape[other];
  }
  if (batch.size() + 2 > max_rank) {
    // The width needs one more axis, so another is walked on the host.
    const auto other = static_cast<int>(batch[0]);
    for (std::int64_t at = 0; at < shape[other]; ++at) {
      as_rows(x.select(other, at), axis > other ? axis - 1 : axis, index.select(other, at),
              source.select(other, at), launch);
    }
    return;
  }

  batch.push_back(axis);
  const auto arranged = [&](const Tensor& tensor, bool has_width) {
    Shape sizes;
    Strides strides;
    for (const std::int64_t kept : batch) {
      sizes.push_back(tensor.shape()[static_cast<int>(kept)]);
      strides.push_back(tensor.strides()[static_cast<int>(kept)]);
    }
    if (has_width) {
      sizes.push_back(width);
      strides.push_back(width == 1 ? 1 : tensor.strides()[column_axis]);
    }
    return tensor.as_strided(sizes, strides);
  };
  launch(Rows{arranged(x, true), arranged(index, false), arranged(source, true)});
}

void write_rows(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
                const Tensor& source) {
  constexpr std::int64_t max_count = std::numeric_limits<std::int32_t>::max();
  require(index.size(axis) <= max_count, "{}: expected at most {} indices in a row, but got {}",
          operation, max_count, index.size(axis));
  as_rows(x, axis, index, source, [&](const Rows& rows) {
    dispatch(operation, ir::IndexedWrite{}, std::array{rows.source, rows.index, rows.target},
             {&rows.target, 1}, ir::indexer_scalars(operation));
  });
}

/// Scatter sums in float32, which would round integers. Here the indices are sorted instead, and
/// the sum of a run of equal ones is the difference of two prefix sums, which may wrap. Each
/// element of a run writes the sum so far, and the last wins.
void add_integers(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
                  const Tensor& source) {
  const Shape shape = selection_shape(x, axis, index);
  if (element_count(shape) == 0) return;
  const auto at = [&](const Tensor& tensor, const Tensor& places) {
    return gather_along(ir::indexer_of(operation), tensor, axis, places);
  };
  const auto [sorted, order] = sort(index, axis);
  const Tensor runs = sorted.transpose(axis, -1);
  const Tensor run_starts = searchsorted(runs, runs).transpose(axis, -1);
  const Tensor terms = at(source.expand(shape), order);
  const Tensor prefix_sums = cumsum(terms, axis, x.dtype() == int64 ? int64 : int32);
  const Tensor sums = prefix_sums - at(prefix_sums - terms, run_starts) + at(x, sorted);
  write_rows(operation, x, axis, sorted, sums.to(x.dtype()));
}

void gather_gradient(autograd::Backward& backward, int axis) {
  if (backward.gradient().numel() == 0) return;
  scatter_into(backward.gradient(), axis, backward.saved(0), backward.destination(0));
}

void write_gradient(std::string_view operation, autograd::Backward& backward, int axis) {
  const Tensor& gradient = backward.gradient();
  const Tensor index = backward.saved(0);
  const Device device = gradient.device();
  if (backward.needs(0)) {
    const Tensor kept = backward.destination(0);
    kept.copy_(gradient);
    write_rows(operation, kept, axis, index, zeros({}, kept.dtype(), device));
  }
  if (!backward.needs(1) || index.numel() == 0) return;

  // What a later element overwrote has no part in the result.
  const Tensor numbers = along_axis(arange(index.size(axis), int32, device), axis, index.rank());
  Shape shape = index.shape();
  shape[axis] = gradient.size(axis);
  const Tensor writers = empty(shape, int32, device);
  write_rows(operation, writers, axis, index, numbers);
  const Tensor is_last = gather_along(Indexer::index_copy, writers, axis, index) == numbers;
  backward.add(1, where(is_last, gather_along(Indexer::index_copy, gradient, axis, index), 0));
}

void add_gradient(autograd::Backward& backward, int axis) {
  const Tensor& gradient = backward.gradient();
  if (backward.needs(0)) backward.add(0, gradient);
  if (backward.needs(1)) {
    backward.add(1, gather_along(Indexer::gradient, gradient, axis, backward.saved(0)));
  }
}

/// Calls `update`, which changes x. To the history of x's base, the outcome is a new tensor with
/// this rule, which is copied into x.
template <class Rule, class Update>
void record_update(std::string_view operation, const Tensor& x, const Tensor& index,
                   const Tensor& source, const Rule& rule, const Update& update) {
  const Tensor result = x.detach();
  if (autograd::needs(x) || autograd::needs(source)) {
    autograd::record(operation, result, {x, source}, {index}, rule);
  }
  autograd::record_write(operation, result, x, update);
}

}  // namespace

Tensor as_source(const Tensor& x, int axis, Shape shape) {
  Strides strides = x.strides();
  shape.push_back(x.size(axis));
  strides.push_back(strides[axis]);
  strides[axis] = 0;
  return x.as_strided(shape, strides);
}

void gather_into(Indexer indexer, const Tensor& x, int axis, const Tensor& index,
                 const Tensor& result) {
  if (result.numel() == 0) return;
  const Tensor indices = index.expand(result.shape());
  if (x.rank() == max_rank) {
    // The primitive needs one more axis, so another is walked on the host.
    const int other = axis == 0 ? 1 : 0;
    for (std::int64_t at = 0; at < result.size(other); ++at) {
      gather_into(indexer, x.select(other, at), std::max(axis - 1, 0), indices.select(other, at),
                  result.select(other, at));
    }
    return;
  }
  dispatch(name_of(indexer), ir::Gather{}, std::array{as_source(x, axis, result.shape()), indices},
           {&result, 1}, std::array{static_cast<ir::Word>(indexer)});
}

void scatter_into(const Tensor& source, int axis, const Tensor& index, const Tensor& result) {
  constexpr std::string_view name = "gather gradient";
  as_rows(result, axis, index, source, [&](const Rows& rows) {
    dispatch(name, ir::Scatter{}, std::array{rows.source, rows.index}, {&rows.target, 1},
             ir::indexer_scalars(name));
  });
}

void reverse_into(const Tensor& x, int axis, const Tensor& result) {
  const std::int64_t size = x.size(axis);
  if (size <= 1) {
    result.copy_(x.detach());
    return;
  }
  const Tensor index = arange(size - 1, -1, -1, index_dtype(size), x.device());
  gather_into(Indexer::flip, x, axis, along_axis(index, axis, x.rank()), result);
}

Tensor gather_along(Indexer indexer, const Tensor& x, int axis, const Tensor& index) {
  Tensor result = empty(selection_shape(x, axis, index), x.dtype(), x.device());
  gather_into(indexer, x, axis, index, result);
  if (autograd::needs(x)) {
    autograd::record(name_of(indexer), result, {x}, {index},
                     [axis](autograd::Backward& backward) { gather_gradient(backward, axis); });
  }
  return result;
}

void write_along(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
                 const Tensor& source) {
  record_update(
      operation, x, index, source,
      [=](autograd::Backward& backward) { write_gradient(operation, backward, axis); },
      [&] { write_rows(operation, x, axis, index, source); });
}

void add_along(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
               const Tensor& source) {
  require_arithmetic(operation, x.dtype());
  if (!is_float(x.dtype())) return add_integers(operation, x, axis, index, source);
  const auto add_rows = [&](const Rows& rows) {
    dispatch(operation, ir::Scatter{}, std::array{rows.source, rows.index, rows.target},
             {&rows.target, 1}, ir::indexer_scalars(operation));
  };
  record_update(
      operation, x, index, source,
      [axis](autograd::Backward& backward) { add_gradient(backward, axis); },
      [&] { as_rows(x, axis, index, source, add_rows); });
}

Tensor along_axis(const Tensor& vector, int axis, int rank) {
  Shape shape = Shape::filled(rank, 1);
  shape[axis] = vector.numel();
  return vector.reshape(shape);
}

Tensor reached_by(std::string_view operation, const Tensor& x, int axis, const Tensor& index) {
  require_indices(operation, index, x.size(axis));
  require_same_device(operation, x, index);
  require(index.rank() == x.rank(), "{}: indices {} must have the rank of x {}", operation,
          index.shape(), x.shape());
  Tensor reached = x;
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || index.size(other) == x.size(other)) continue;
    require(index.size(other) < x.size(other),
            "{}: indices {} may be larger than x {} only along axis {}", operation, index.shape(),
            x.shape(), axis);
    reached = reached.slice(other, 0, index.size(other));
  }
  return reached;
}

Tensor from_front(std::string_view operation, const Tensor& index, std::int64_t size) {
  const DType dtype = index.dtype() == int64 ? int64 : index_dtype(size);
  MapBuilder map(operation);
  const Term given = load(map, index, ir::type_of(dtype));
  const Term moved = given + given.scalar(size);
  return map.evaluate(select(both(less(given, 0), at_most(0, moved)), moved, given).value, dtype);
}

Tensor positions(std::int64_t count, Device device) {
  return arange(count, index_dtype(count), device);
}

}  // namespace tenslet::ops
