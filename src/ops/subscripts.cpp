// Subscripts. The integers, slices and new axes of a key give a view. The axes of that view which
// tensors index are then merged into one, so that all the tensors become one index along it.
#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ops/checks.hpp"
#include "ops/filling.hpp"
#include "ops/formula.hpp"
#include "ops/gather_scatter.hpp"
#include "runtime/overlap.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using ops::Term;

/// How many of x's axes an entry of a key stands for.
int axes_named(const Subscript& entry) {
  if (const Tensor* tensor = std::get_if<Tensor>(&entry)) {
    return tensor->dtype() == bool_ ? tensor->rank() : 1;
  }
  return std::holds_alternative<std::int64_t>(entry) || std::holds_alternative<Slice>(entry);
}

/// The elements that a slice names, in ascending order whatever its step.
Tensor sliced(std::string_view operation, const Tensor& x, int axis, const Slice& slice) {
  require(slice.step != 0, "{}: the step of a slice must not be zero", operation);
  const std::int64_t size = x.size(axis);
  if (slice.step > 0) {
    return x.slice(axis, slice.start.value_or(0), slice.stop.value_or(size), slice.step);
  }
  const auto clamped = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + size : at, -1, size - 1);
  };
  const std::int64_t high = clamped(slice.start.value_or(-1));
  const std::int64_t stop = slice.stop ? clamped(*slice.stop) : -1;
  if (high <= stop) return x.slice(axis, 0, 0);
  const std::int64_t step = -std::max(slice.step, -size);
  return x.slice(axis, high - (high - stop - 1) / step * step, high + 1, step);
}

/// A key, as far as it can be applied without a launch.
struct Key {
  Key(std::string_view name, const Tensor& x, const std::vector<Subscript>& entries)
      : operation(name), view(x) {
    int named = 0;
    int ellipses = 0;
    for (const Subscript& entry : entries) {
      named += axes_named(entry);
      ellipses += std::holds_alternative<Ellipsis>(entry) ? 1 : 0;
    }
    require<IndexingError>(ellipses <= 1, "{}: a key can have only one ellipsis", operation);
    require<IndexingError>(named <= x.rank(), "{}: {} indices are too many for shape {}", operation,
                           named, x.shape());
    int axis = 0;
    for (const Subscript& entry : entries) {
      if (const auto* position = std::get_if<std::int64_t>(&entry)) {
        const std::int64_t size = view.size(axis);
        require<IndexingError>(*position >= -size && *position < size,
                               "{}: index {} is out of range for axis {} of size {}", operation,
                               *position, x.rank() - view.rank() + axis, size);
        view = view.select(axis, *position);
      } else if (const auto* slice = std::get_if<Slice>(&entry)) {
        view = sliced(operation, view, axis, *slice);
        if (slice->step < 0 && view.size(axis) > 1) reversed.push_back(axis);
        ++axis;
      } else if (const auto* tensor = std::get_if<Tensor>(&entry)) {
        axis += add_tensor(*tensor, axis);
      } else if (std::holds_alternative<NewAxis>(entry)) {
        view = view.unsqueeze(axis++);
      } else {
        axis += x.rank() - named;
      }
    }
    if (!tensors.empty()) bring_together();
  }

  int last() const { return first + indexed.size(); }
  bool is_one_mask() const { return tensors.size() == 1 && tensors[0].dtype() == bool_; }

  /// The reversed axes of a selection in which `rank` axes replace the indexed ones.
  Dims reversed_in(int rank) const {
    Dims axes = reversed;
    for (std::int64_t& axis : axes) axis += axis < first ? 0 : rank - indexed.size();
    return axes;
  }

  std::string_view operation;
  /// Its axes [first, last()) are those that `tensors` stand for, in their order.
  Tensor view;
  std::vector<Tensor> tensors;
  int first = 0;
  /// Where those axes were before they were brought together.
  Dims indexed;
  /// The view's axes that a negative step runs through.
  Dims reversed;

 private:
  /// Returns how many axes of the view it stands for.
  int add_tensor(Tensor tensor, int axis) {
    const DType dtype = tensor.dtype();
    require<IndexingError>(dtype == int32 || dtype == int64 || dtype == bool_,
                           "{}: a tensor in a key must be int32, int64 or bool, but is {}",
                           operation, dtype);
    int count = 1;
    if (dtype == bool_) {
      // A mask of no axes chooses from a new one.
      if (tensor.rank() == 0) view = view.unsqueeze(axis);
      tensor = ops::at_least_1d(tensor);
      count = tensor.rank();
      const Shape sizes = view.shape().slice(axis, axis + count);
      require<IndexingError>(tensor.shape() == sizes, "{}: a mask {} stands for axes of sizes {}",
                             operation, tensor.shape(), sizes);
    }
    for (int at = 0; at < count; ++at) indexed.push_back(axis + at);
    if (tensor.rank() > 0) with_axes_.push_back(axis);
    if (count > 1) with_axes_.push_back(axis + count - 1);
    tensors.push_back(tensor.to(view.device()));
    return count;
  }

  /// The indexed axes go where the first of them is, or to the front if other axes lie between
  /// them. As in PyTorch, an index of no axes has no say in that, any more than an integer has.
  void bring_together() {
    Dims order;
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (std::ranges::count(indexed, axis) == 0) order.push_back(axis);
    }
    const auto others_before = [&](std::int64_t axis) {
      return static_cast<int>(std::ranges::lower_bound(order, axis) - order.begin());
    };
    if (!with_axes_.empty() && others_before(with_axes_[0]) == others_before(with_axes_[-1])) {
      first = others_before(with_axes_[0]);
    }
    order = spliced(order, first, first, indexed);
    view = view.permute(order);
    for (std::int64_t& axis : reversed) axis = std::ranges::find(order, axis) - order.begin();
  }

  /// The first and last axes of the view that each tensor with axes of its own stands for.
  Dims with_axes_;
};

/// An index for each of some neighbouring axes, and the shape that they broadcast to.
struct Indices {
  explicit Indices(const Key& key) {
    for (const Tensor& tensor : key.tensors) {
      if (tensor.dtype() != bool_) {
        each.push_back(tensor);
        continue;
      }
      ops::require_eager("indexing by a mask", "where, masked_fill or masked_scatter");
      for (const Tensor& column : unbind(nonzero(tensor), 1)) each.push_back(column);
    }
    for (const Tensor& index : each) {
      const std::optional<Shape> common = ops::broadcast_shape(shape, index.shape());
      if (!common) {
        fail<IndexingError>("{}: indices {} and {} do not broadcast", key.operation, shape,
                            index.shape());
      }
      shape = *common;
    }
    const Shape sizes = key.view.shape().slice(key.first, key.last());
    require<IndexingError>(element_count(shape) == 0 || element_count(sizes) > 0,
                           "{}: every index is out of range for a size of 0", key.operation);
  }

  /// Adds an axis at one end, all of whose elements are named.
  void take_all(std::int64_t size, bool at_front, Device device) {
    const Tensor all = ops::positions(size, device);
    if (at_front) {
      shape.insert(0, size);
      each.insert(each.begin(), ops::along_axis(all, 0, shape.size()));
      return;
    }
    for (Tensor& index : each) index = index.unsqueeze(-1);
    shape.push_back(size);
    each.push_back(all);
  }

  std::vector<Tensor> each;
  Shape shape;
};

/// A tensor whose axes [first, last) are merged into one.
struct Merged {
  /// `x` may be copied only if there are gradients, since then there is one of x's size anyway.
  /// Otherwise the new axis also runs through whatever lies between the elements of the old ones.
  Merged(const Tensor& x, int first, int last, bool has_gradient)
      : axis(first), sizes(x.shape().slice(first, last)), steps(contiguous_strides(sizes)) {
    const Shape shape = spliced(x.shape(), first, last, {element_count(sizes)});
    is_copy = !reshaped_strides(x.shape(), x.strides(), shape);
    if (!is_copy || has_gradient) {
      tensor = x.reshape(shape);
      return;
    }
    is_copy = false;
    std::int64_t stride = 0;
    for (int at = 0; at < sizes.size(); ++at) {
      steps[at] = sizes[at] == 1 ? 0 : x.strides()[first + at];
      stride = std::gcd(stride, steps[at]);
    }
    std::int64_t size = 1;
    for (int at = 0; at < sizes.size(); ++at) {
      steps[at] /= stride;
      size += steps[at] * (sizes[at] - 1);
    }
    tensor = x.as_strided(spliced(x.shape(), first, last, {size}),
                          spliced(x.strides(), first, last, {stride}));
  }

  /// The one index along the new axis. Where any is out of range, it is just past the end.
  Tensor index_for(std::string_view operation, const Indices& indices) const {
    const std::int64_t end = tensor.size(axis);
    if (sizes.size() == 1) {
      return ops::along_axis(ops::from_front(operation, indices.each[0], end), axis, tensor.rank());
    }
    const bool is_wide = !std::in_range<std::int32_t>(2 * std::max(end, element_count(sizes))) ||
                         std::ranges::count(indices.each, int64, &Tensor::dtype) > 0;
    const Tensor sums = empty(indices.shape, is_wide ? int64 : int32, tensor.device());
    // A Map takes only so many operands.
    constexpr int indices_per_map = 4;
    for (int first = 0; first < sizes.size(); first += indices_per_map) {
      ops::MapBuilder map(operation);
      const ir::Type type = ir::type_of(sums.dtype());
      Term sum = first == 0 ? Term{&map, map.zero(type)} : load(map, sums);
      const Term past_end = sum.scalar(end);
      for (int at = first; at < std::min(first + indices_per_map, sizes.size()); ++at) {
        const Term given = load(map, indices.each[static_cast<std::size_t>(at)], type);
        const Term size = given.scalar(sizes[at]);
        const Term place = select(less(given, 0), given + size, given);
        const Term moved = (sum + place * given.scalar(steps[at]))(ir::Op::minimum, past_end);
        sum = select(both(at_most(0, place), less(place, size)), moved, past_end);
      }
      map.store(sum.value, sums);
    }
    return ops::along_axis(sums, axis, tensor.rank());
  }

  Tensor tensor;
  bool is_copy = false;
  int axis;
  /// Of the old axes: their sizes, and how far a step along each goes along the new one.
  Shape sizes;
  Strides steps;
};

/// Cast, moved, and with as many axes as `shape`, which it broadcasts to.
Tensor aligned_value(const Key& key, const Tensor& given, const Shape& shape) {
  Tensor value = given;
  while (value.rank() > shape.size() && value.size(0) == 1) value = value.squeeze(0);
  require(ops::broadcast_shape(value.shape(), shape) == shape,
          "{}: cannot broadcast the value {} to the selection {}", key.operation, given.shape(),
          shape);
  while (value.rank() < shape.size()) value = value.unsqueeze(0);
  return value.to(key.view.device());
}

Tensor flipped(const Tensor& x, const Dims& axes) { return axes.empty() ? x : flip(x, axes); }

void put_in_view(const Key& key, const TensorOrNumber& given, bool accumulate) {
  const Tensor& view = key.view;
  if (given.number() && !accumulate) return ops::fill(key.operation, view, given);
  const Tensor value =
      given.number() ? ops::as_scalar(key.operation, view, given)
                     : flipped(aligned_value(key, *given.tensor(), view.shape()), key.reversed);
  if (accumulate) {
    view += value.to(view.dtype());
  } else {
    view.copy_(value);
  }
}

/// Whether the key is one mask, and the value is the same for all that it selects.
bool can_put_by_mask(const Key& key, const TensorOrNumber& given) {
  if (!key.is_one_mask() || !is_arithmetic(key.view.dtype())) return false;
  const int axis = key.last() - key.view.rank() - 1;
  return given.number() || given.tensor()->rank() < -axis || given.tensor()->size(axis) == 1;
}

/// It needs no count of the mask's elements, so it does not wait.
void put_by_mask(const Key& key, const TensorOrNumber& given, bool accumulate) {
  const Tensor& view = key.view;
  const Tensor& mask = key.tensors[0];
  const Shape ones = Shape::filled(view.rank(), 1);
  const auto spread = [&](const Tensor& tensor) {
    const Shape shape = spliced(view.shape(), key.first, key.last(), {1});
    const Tensor value = flipped(aligned_value(key, tensor, shape), key.reversed_in(1));
    return value.to(view.dtype())
        .reshape(spliced(value.shape(), key.first, key.first + 1, ones.slice(0, mask.rank())));
  };
  const TensorOrNumber value =
      given.number() ? ops::as_element(key.operation, view, given) : spread(*given.tensor());
  ops::write_where(key.operation, view,
                   mask.reshape(spliced(ones, key.first, key.last(), mask.shape())),
                   accumulate ? view + value : value);
}

void put_by_indices(const Key& key, const TensorOrNumber& given, bool accumulate) {
  const Tensor& view = key.view;
  Indices indices(key);
  const Shape shape = spliced(view.shape(), key.first, key.last(), indices.shape);
  const Tensor scalar = given.number() ? ops::as_scalar(key.operation, view, given) : Tensor();
  const Tensor value = flipped(aligned_value(key, given.number() ? scalar : *given.tensor(), shape),
                               given.number() ? Dims{} : key.reversed_in(indices.shape.size()));
  require_writable(key.operation, {&view, 1});

  // If the merged axis runs through another, that one is merged too. A destination could not have
  // two names for an element.
  const bool has_gradient = autograd::needs(view) || autograd::needs(value);
  int first = key.first;
  int last = key.last();
  Merged merged(view, first, last, has_gradient);
  while (runtime::overlaps_itself(view_of(merged.tensor).layout)) {
    const bool at_front = first > 0;
    indices.take_all(view.size(at_front ? --first : last++), at_front, view.device());
    merged = Merged(view, first, last, has_gradient);
  }

  const Tensor index = merged.index_for(key.operation, indices);
  const Tensor source = value.to(view.dtype())
                            .expand(shape)
                            .reshape(spliced(view.shape(), first, last, {index.numel()}));
  (accumulate ? ops::add_along : ops::write_along)(key.operation, merged.tensor, first, index,
                                                   source);
  if (merged.is_copy) view.copy_(merged.tensor.reshape(view.shape()));
}

Tensor put(std::string_view operation, const Tensor& x, const std::vector<Subscript>& entries,
           const TensorOrNumber& value, bool accumulate) {
  const Key key(operation, x, entries);
  if (key.tensors.empty()) {
    put_in_view(key, value, accumulate);
  } else if (can_put_by_mask(key, value)) {
    put_by_mask(key, value, accumulate);
  } else {
    put_by_indices(key, value, accumulate);
  }
  return x;
}

}  // namespace

Tensor index(const Tensor& x, const std::vector<Subscript>& key) {
  const Key applied("index", x, key);
  const Tensor& view = applied.view;
  if (applied.tensors.empty()) return flipped(view, applied.reversed);
  const Indices indices(applied);
  const Merged merged(view, applied.first, applied.last(), autograd::needs(view));
  const Tensor selection = ops::gather_along(ir::Indexer::subscript, merged.tensor, merged.axis,
                                             merged.index_for("index", indices));
  return flipped(
      selection.reshape(spliced(view.shape(), applied.first, applied.last(), indices.shape)),
      applied.reversed_in(indices.shape.size()));
}

Tensor index_put(const Tensor& x, const std::vector<Subscript>& key, const TensorOrNumber& value,
                 bool accumulate) {
  return put("index_put", x.clone(), key, value, accumulate);
}

Tensor index_put_(const Tensor& x, const std::vector<Subscript>& key, const TensorOrNumber& value,
                  bool accumulate) {
  return put("index_put_", x, key, value, accumulate);
}

}  // namespace tenslet
