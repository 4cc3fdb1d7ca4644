// Reading through indices, writing whole slices, and counting.
#include <algorithm>
#include <array>
#include <string_view>

#include <tenslet/indexing.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/filling.hpp"
#include "ops/gather_scatter.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using ops::at_least_1d;

void embedding_gradient(autograd::Backward& backward, std::optional<std::int64_t> padding) {
  Tensor gradient = backward.gradient();
  if (gradient.numel() == 0) return;
  if (padding) gradient = where((backward.saved(0) == *padding).unsqueeze(-1), 0, gradient);
  const auto [destination, addend] = backward.accumulation(0, true);
  const std::array inputs{gradient.reshape({-1, gradient.size(-1)}),
                          backward.saved(0).reshape({-1}), addend};
  constexpr std::string_view name = "embedding gradient";
  dispatch(name, ir::Scatter{}, {inputs.data(), addend.defined() ? 3U : 2U}, {&destination, 1},
           ir::indexer_scalars(name));
}

/// The checked arguments of an operation on whole slices.
struct Slices {
  Slices(std::string_view name, const Tensor& whole, int given_axis, const Tensor& given_index)
      : operation(name), x(at_least_1d(whole)), axis(checked_axis(name, given_axis, x.rank())) {
    ops::require_indices(operation, given_index, x.size(axis));
    ops::require_same_device(operation, x, given_index);
    require(given_index.rank() <= 1, "{}: the index must be [count], but is {}", operation,
            given_index.shape());
    index = ops::along_axis(given_index, axis, x.rank());
  }

  Tensor checked_source(const Tensor& given) const {
    ops::require_same_device(operation, x, given);
    Tensor source = at_least_1d(given);
    Shape shape = x.shape();
    shape[axis] = index.numel();
    require(source.dtype() == x.dtype() && source.shape() == shape,
            "{}: the source must be {} {} for x {} and {} indices along axis {}, but is {} {}",
            operation, x.dtype(), shape, x.shape(), index.numel(), axis, given.dtype(),
            given.shape());
    return source;
  }

  std::string_view operation;
  Tensor x;
  int axis;
  Tensor index;
};

Tensor copy_slices(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
                   const Tensor& source) {
  const Slices slices(operation, x, axis, index);
  ops::write_along(operation, slices.x, slices.axis, slices.index, slices.checked_source(source));
  return x;
}

Tensor add_slices(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
                  const Tensor& source, const Number& alpha) {
  const Slices slices(operation, x, axis, index);
  Tensor terms = slices.checked_source(source);
  if (alpha.as<double>() != 1) {
    terms = is_float(x.dtype()) ? terms.to(float32) * alpha
                                : terms * ops::as_element(operation, x, alpha);
  }
  ops::add_along(operation, slices.x, slices.axis, slices.index, terms);
  return x;
}

Tensor fill_slices(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
                   const TensorOrNumber& value) {
  const Slices slices(operation, x, axis, index);
  ops::write_along(operation, slices.x, slices.axis,
                   ops::from_front(operation, slices.index, slices.x.size(slices.axis)),
                   ops::as_scalar(operation, x, value));
  return x;
}

/// One more than the largest index, for which it waits.
std::int64_t count_classes(std::string_view operation, const Tensor& indices) {
  const auto range = stack({min(indices), max(indices)}).to_vector<std::int64_t>();
  require(range[0] >= 0 && range[1] < max_extent, "{}: indices from {} to {} are out of range",
          operation, range[0], range[1]);
  return range[1] + 1;
}

}  // namespace

Tensor gather(const Tensor& x, int axis, const Tensor& indices) {
  if (x.rank() == 0) return gather(x.unsqueeze(0), axis, indices);
  axis = checked_axis("gather", axis, x.rank());
  if (x.rank() == 1 && indices.rank() == 0) return gather(x, 0, indices.unsqueeze(0)).squeeze(0);
  return ops::gather_along(ir::Indexer::gather, ops::reached_by("gather", x, axis, indices), axis,
                           indices);
}

Tensor take_along_dim(const Tensor& x, const Tensor& indices, std::optional<int> axis) {
  constexpr std::string_view operation = "take_along_dim";
  if (!axis) return take_along_dim(flatten(x), flatten(indices), 0);
  const int along = checked_axis(operation, *axis, x.rank());
  const std::int64_t size = x.size(along);
  ops::require_indices(operation, indices, size);
  ops::require_same_device(operation, x, indices);
  std::optional<Shape> shape;
  if (indices.rank() == x.rank()) {
    shape = ops::broadcast_shape(x.shape(), spliced(indices.shape(), along, along + 1, {1}));
  }
  if (!shape) {
    fail("{}: x {} and indices {} must have one rank, and broadcast off axis {}", operation,
         x.shape(), indices.shape(), along);
  }
  return ops::gather_along(ir::Indexer::take_along_dim, x.expand(*shape), along,
                           ops::from_front(operation, indices, size));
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
  ops::gather_into(ir::Indexer::embedding, table.expand(table_shape), rows.rank() - 2,
                   ids.unsqueeze(-1).expand(rows.shape()), rows);
  return result;
}

Tensor index_select(const Tensor& x, int axis, const Tensor& index) {
  const Slices slices("index_select", x, axis, index);
  require(x.rank() > 0 || index.numel() == 1,
          "index_select: a tensor of no axes takes one index, but got {}", index.shape());
  const Tensor result =
      ops::gather_along(ir::Indexer::index_select, slices.x, slices.axis, slices.index);
  return x.rank() == 0 ? result.squeeze(0) : result;
}

Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  return copy_slices("index_copy", x.clone(), axis, index, source);
}

Tensor index_copy_(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  return copy_slices("index_copy_", x, axis, index, source);
}

Tensor index_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                 const Number& alpha) {
  return add_slices("index_add", x.clone(), axis, index, source, alpha);
}

Tensor index_add_(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                  const Number& alpha) {
  return add_slices("index_add_", x, axis, index, source, alpha);
}

Tensor index_fill(const Tensor& x, int axis, const Tensor& index, const TensorOrNumber& value) {
  return fill_slices("index_fill", x.clone(), axis, index, value);
}

Tensor index_fill_(const Tensor& x, int axis, const Tensor& index, const TensorOrNumber& value) {
  return fill_slices("index_fill_", x, axis, index, value);
}

Tensor one_hot(const Tensor& indices, std::int64_t num_classes) {
  require(num_classes > 0 || (num_classes == -1 && indices.numel() > 0),
          "one_hot: num_classes must be positive, or -1 if there are indices, but is {}",
          num_classes);
  ops::require_indices("one_hot", indices, 1);
  if (num_classes == -1) {
    ops::require_eager("one_hot", "num_classes");
    num_classes = count_classes("one_hot", indices);
  }
  const int rank = indices.rank();
  Tensor result =
      zeros(spliced(indices.shape(), rank, rank, {num_classes}), int32, indices.device());
  ops::write_along("one_hot", result, rank, indices.unsqueeze(-1),
                   ones({}, int32, indices.device()));
  return result;
}

Tensor bincount(const Tensor& indices, const std::optional<Tensor>& weights,
                std::int64_t minlength) {
  ops::require_indices("bincount", indices, 1);
  require(indices.rank() == 1, "bincount: indices must be [count], but are {}", indices.shape());
  require(minlength >= 0, "bincount: minlength must not be negative, but is {}", minlength);
  if (weights) {
    ops::require_same_device("bincount", indices, *weights);
    require(weights->shape() == indices.shape(), "bincount: weights must be {}, but are {}",
            indices.shape(), weights->shape());
  }
  ops::require_eager("bincount", "index_add");
  const std::int64_t classes = indices.numel() > 0 ? count_classes("bincount", indices) : 0;
  const Tensor terms = weights ? weights->to(float32) : ones({}, int64, indices.device());
  Tensor bins = zeros({std::max(classes, minlength)}, terms.dtype(), indices.device());
  ops::add_along("bincount", bins, 0, indices, terms);
  return bins;
}

}  // namespace tenslet
