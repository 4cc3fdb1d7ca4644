// Joining and indexing. These only move elements, so they take storage dtypes too.
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include <tenslet/indexing.hpp>
#include <tenslet/ops.hpp>

#include "autograd/arithmetic.hpp"
#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ir/indexer.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// For `indices` of the result's shape, and an `x` of its rank.
void gather_into(ir::Indexer indexer, const Tensor& x, int axis, const Tensor& indices,
                 const Tensor& result) {
  if (x.rank() == max_rank) {
    // The primitive needs one more axis, so another is walked on the host.
    const int other = axis == 0 ? 1 : 0;
    for (std::int64_t at = 0; at < result.size(other); ++at) {
      gather_into(indexer, x.select(other, at), std::max(axis - 1, 0), indices.select(other, at),
                  result.select(other, at));
    }
    return;
  }
  Shape shape = result.shape();
  Strides strides = x.strides();
  shape.push_back(x.size(axis));
  strides.push_back(strides[axis]);
  strides[axis] = 0;
  dispatch(name_of(indexer), ir::Gather{}, std::array{x.as_strided(shape, strides), indices},
           {&result, 1}, std::array{static_cast<ir::Word>(indexer)});
}

/// Overwrites `x` with the sums that `gather_into` is the transpose of. Off `axis`, all three have
/// one shape.
void scatter_into(const Tensor& x, int axis, const Tensor& indices, const Tensor& source) {
  if (x.rank() == max_rank) {
    const int other = axis == 0 ? 1 : 0;
    for (std::int64_t at = 0; at < x.size(other); ++at) {
      scatter_into(x.select(other, at), std::max(axis - 1, 0), indices.select(other, at),
                   source.select(other, at));
    }
    return;
  }
  const auto as_rows = [&](const Tensor& tensor) {
    return tensor.transpose(axis, -1).unsqueeze(-1);
  };
  dispatch("gather gradient", ir::Scatter{},
           std::array{as_rows(source), indices.transpose(axis, -1)}, std::array{as_rows(x)});
}

void gather_gradient(autograd::Backward& backward, int axis) {
  const Tensor& indices = backward.saved(0);
  if (indices.numel() == 0) return;
  const Tensor whole = backward.destination(0);
  Tensor reached = whole;
  for (int other = 0; other < whole.rank(); ++other) {
    if (other != axis) reached = reached.slice(other, 0, indices.size(other));
  }
  if (reached.shape() != whole.shape()) autograd::fill(whole, 0);
  scatter_into(reached, axis, indices, backward.gradient());
}

void embedding_gradient(autograd::Backward& backward, std::optional<std::int64_t> padding) {
  Tensor gradient = backward.gradient();
  if (gradient.numel() == 0) return;
  if (padding) gradient = where((backward.saved(0) == *padding).unsqueeze(-1), 0, gradient);
  const auto [destination, addend] = backward.accumulation(0, true);
  const std::array inputs{gradient.reshape({-1, gradient.size(-1)}),
                          backward.saved(0).reshape({-1}), addend};
  dispatch("embedding gradient", ir::Scatter{}, {inputs.data(), addend.defined() ? 3U : 2U},
           {&destination, 1});
}

/// Returns the axis, counted from the front.
int check_index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  axis = checked_axis("index_copy", axis, x.rank());
  ops::require_indices("index_copy", index, x.size(axis));
  ops::require_same_device("index_copy", x, index);
  ops::require_same_device("index_copy", x, source);
  constexpr std::int64_t max_count = std::numeric_limits<std::int32_t>::max();
  require(index.rank() == 1 && index.size(0) <= max_count,
          "index_copy: the index must be [count], with at most {} entries, but is {}", max_count,
          index.shape());
  Shape shape = x.shape();
  shape[axis] = index.size(0);
  require(
      source.dtype() == x.dtype() && source.shape() == shape,
      "index_copy: the source must be {} {} for x {} and {} indices along axis {}, but is {} {}",
      x.dtype(), shape, x.shape(), index.size(0), axis, source.dtype(), source.shape());
  return axis;
}

void write_slices(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  if (source.numel() == 0) return;
  const auto as_rows = [&](const Tensor& tensor) {
    return (tensor.rank() == 1 ? tensor.unsqueeze(1) : tensor).transpose(axis, -2);
  };
  const Tensor from = as_rows(source);
  const Tensor to = as_rows(x);
  dispatch("index_copy", ir::IndexedWrite{},
           std::array{from, index.expand(from.shape().slice(0, -1)), to}, {&to, 1});
}

void index_copy_gradient(autograd::Backward& backward, int axis) {
  const Tensor& gradient = backward.gradient();
  const Tensor& index = backward.saved(0);
  const Device device = gradient.device();
  Shape shape = gradient.shape();
  shape[axis] = index.size(0);
  if (backward.needs(0)) {
    const Tensor kept = backward.destination(0);
    kept.copy_(gradient);
    write_slices(kept, axis, index, zeros({}, kept.dtype(), device).expand(shape));
  }
  if (!backward.needs(1) || element_count(shape) == 0) return;

  // A slice that a later one overwrote has no part in the result.
  const Tensor numbers = arange(index.size(0), int32, device);
  const Tensor writers = empty({gradient.size(axis)}, int32, device);
  const Tensor last = empty(index.shape(), int32, device);
  write_slices(writers, 0, index, numbers);
  gather_into(ir::Indexer::index_copy, writers, 0, index, last);

  Shape along_axis = Shape::filled(shape.size(), 1);
  along_axis[axis] = index.size(0);
  const Tensor slices = empty(shape, gradient.dtype(), device);
  gather_into(ir::Indexer::index_copy, gradient, axis, index.reshape(along_axis).expand(shape),
              slices);
  backward.add(1, where((last == numbers).reshape(along_axis), slices, 0));
}

void record_index_copy(const Tensor& result, const Tensor& x, int axis, const Tensor& index,
                       const Tensor& source) {
  if (!autograd::needs(x) && !autograd::needs(source)) return;
  autograd::record("index_copy", result, {x, source}, {index},
                   [axis](autograd::Backward& backward) { index_copy_gradient(backward, axis); });
}

}  // namespace

Tensor concat(const std::vector<Tensor>& tensors, int axis) {
  require(!tensors.empty(), "concat: expected at least one tensor, but got none");
  const Tensor& first = tensors.front();
  axis = checked_axis("concat", axis, first.rank());
  Shape shape = first.shape();
  std::int64_t total = 0;
  for (const Tensor& part : tensors) {
    ops::require_same_device("concat", first, part);
    require(part.dtype() == first.dtype(),
            "concat: tensors must have one dtype, but have {} and {}", first.dtype(), part.dtype());
    if (part.rank() == first.rank()) shape[axis] = part.size(axis);
    require(part.shape() == shape,
            "concat: shapes may differ only along axis {}, but are {} and {}", axis, first.shape(),
            part.shape());
    require(!__builtin_add_overflow(total, shape[axis], &total),
            "concat: the sizes along axis {} add up to more than can be counted", axis);
  }
  shape[axis] = total;

  Tensor result =
      ops::empty_in_order(shape, ops::memory_order(tensors), first.dtype(), first.device());
  std::vector<std::int64_t> starts{0};
  for (const Tensor& part : tensors) {
    const NoGradScope no_grad;
    const std::int64_t start = starts.back();
    starts.push_back(start + part.size(axis));
    result.slice(axis, start, starts.back()).copy_(part);
  }
  if (std::ranges::any_of(tensors, [](const Tensor& part) { return autograd::needs(part); })) {
    autograd::record("concat", result, tensors, {}, [axis, starts](autograd::Backward& backward) {
      for (std::size_t at = 0; at + 1 < starts.size(); ++at) {
        backward.add(at, backward.gradient().slice(axis, starts[at], starts[at + 1]));
      }
    });
  }
  return result;
}

Tensor gather(const Tensor& x, int axis, const Tensor& indices) {
  axis = checked_axis("gather", axis, x.rank());
  ops::require_indices("gather", indices, x.size(axis));
  ops::require_same_device("gather", x, indices);
  require(indices.rank() == x.rank(), "gather: indices {} must have the rank of x {}",
          indices.shape(), x.shape());
  for (int other = 0; other < x.rank(); ++other) {
    require(other == axis || indices.size(other) <= x.size(other),
            "gather: indices {} may be larger than x {} only along axis {}", indices.shape(),
            x.shape(), axis);
  }
  Tensor result = empty(indices.shape(), x.dtype(), x.device());
  if (result.numel() > 0) gather_into(ir::Indexer::gather, x, axis, indices, result);
  if (autograd::needs(x)) {
    autograd::record("gather", result, {x}, {indices},
                     [axis](autograd::Backward& backward) { gather_gradient(backward, axis); });
  }
  return result;
}

Tensor embedding(const Tensor& ids, const Tensor& table, std::optional<std::int64_t> padding_idx) {
  require(table.rank() == 2, "embedding: the table must be [count, width], but is {}",
          table.shape());
  ops::require_indices("embedding", ids, table.size(0));
  ops::require_same_device("embedding", ids, table);
  const auto padding = ops::padding_row("embedding", padding_idx, table.size(0));
  require(ids.rank() < max_rank, "embedding: ids may have at most {} axes, but are {}",
          max_rank - 1, ids.shape());
  Shape shape = ids.shape();
  shape.push_back(table.size(1));
  Tensor result = empty(shape, table.dtype(), table.device());
  if (autograd::needs(table)) {
    autograd::record("embedding", result, {table}, {ids}, [padding](autograd::Backward& backward) {
      embedding_gradient(backward, padding);
    });
  }
  if (result.numel() == 0) return result;

  // Every id gathers from the same table, whose rows lie along the last of the ids' axes.
  const bool single = ids.rank() == 0;
  const Tensor rows = single ? result.unsqueeze(0) : result;
  Shape table_shape = rows.shape();
  table_shape[-2] = table.size(0);
  gather_into(ir::Indexer::embedding, table.expand(table_shape), rows.rank() - 2,
              ids.unsqueeze(-1).expand(rows.shape()), rows);
  return result;
}

Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  axis = check_index_copy(x, axis, index, source);
  Tensor result = x.detach().clone();
  write_slices(result, axis, index, source);
  record_index_copy(result, x, axis, index, source);
  return result;
}

Tensor index_copy_(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  axis = check_index_copy(x, axis, index, source);
  // To the history of x's base, the result is a new tensor that is copied into x.
  const Tensor result = x.detach();
  record_index_copy(result, x, axis, index, source);
  autograd::record_write("index_copy_", result, x, [&] { write_slices(x, axis, index, source); });
  return x;
}

}  // namespace tenslet
