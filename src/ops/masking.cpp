// Operations that choose elements by a mask, or by their side of a diagonal.
#include <algorithm>
#include <string_view>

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
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// Returns the shape that the two broadcast to.
Shape check_mask(std::string_view operation, const Tensor& x, const Tensor& mask) {
  require(mask.dtype() == bool_, "{}: the mask must be bool, but is {}", operation, mask.dtype());
  ops::require_same_device(operation, x, mask);
  const std::optional<Shape> shape = ops::broadcast_shape(x.shape(), mask.shape());
  if (!shape) fail("{}: x {} and the mask {} do not broadcast", operation, x.shape(), mask.shape());
  return *shape;
}

void check_mask_in_place(std::string_view operation, const Tensor& x, const Tensor& mask) {
  require(check_mask(operation, x, mask) == x.shape(), "{}: the mask {} must broadcast to x {}",
          operation, mask.shape(), x.shape());
}

/// The source's elements, each at the place of `shape` that the mask sends it to. The rest are any
/// of them. Where the mask is broadcast along the last axes, as over a token's features, whole rows
/// are counted and moved.
Tensor spread(std::string_view operation, const Tensor& x, const Tensor& mask, const Tensor& source,
              const Shape& shape) {
  ops::require_arithmetic(operation, x.dtype());
  ops::require_same_device(operation, x, source);
  require(source.dtype() == x.dtype(), "{}: the source must be {}, as x is, but is {}", operation,
          x.dtype(), source.dtype());
  const Tensor elements = flatten(source);
  if (element_count(shape) == 0) return elements.slice(0, 0, 0).reshape(shape);

  Tensor holds = mask.expand(shape);
  while (holds.rank() > 0 && (holds.size(-1) == 1 || holds.strides()[-1] == 0)) {
    holds = holds.select(-1, 0);
  }
  holds = holds.reshape({-1, 1});
  const std::int64_t width = element_count(shape) / holds.numel();
  const std::int64_t count = elements.numel() / width;
  const Tensor rows = elements.slice(0, 0, count * width).reshape({count, width});
  // Without a row there is one of zeros for the rest to read, and any that the mask names is past
  // it.
  const int first = count == 0 ? 1 : 0;
  const Tensor index = where(holds, cumsum(holds, 0, int32) + (first - 1), 0);
  const Tensor table = count == 0 ? pad(rows, {0, 0, 0, 1}) : rows;
  return ops::gather_along(ir::Indexer::masked_scatter, table, 0, index).reshape(shape);
}

Tensor triangle(std::string_view operation, const Tensor& x, std::int64_t diagonal, bool is_lower) {
  require(x.rank() >= 2, "{}: expected matrices [..., rows, columns], but got {}", operation,
          x.shape());
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  const Tensor places = ops::positions(std::max(rows, columns), x.device());
  ops::MapBuilder map(operation);
  const ops::Term element = load(map, x);
  const ops::Term row = load(map, places.slice(0, 0, rows).unsqueeze(1));
  const ops::Term offset = load(map, places.slice(0, 0, columns)) - row;
  const ops::Term edge = offset.scalar(std::clamp(diagonal, -rows, columns));
  const ops::Term is_kept = is_lower ? at_most(offset, edge) : at_most(edge, offset);
  Tensor result = map.evaluate(only_where(is_kept, element).value, x.dtype());
  if (autograd::needs(x)) {
    autograd::record(operation, result, {x}, {}, [=](autograd::Backward& backward) {
      backward.add(0, triangle(operation, backward.gradient(), diagonal, is_lower));
    });
  }
  return result;
}

}  // namespace

Tensor masked_fill(const Tensor& x, const Tensor& mask, const TensorOrNumber& value) {
  check_mask("masked_fill", x, mask);
  ops::require_arithmetic("masked_fill", x.dtype());
  return where(mask, ops::as_element("masked_fill", x, value), x);
}

Tensor masked_fill_(const Tensor& x, const Tensor& mask, const TensorOrNumber& value) {
  check_mask_in_place("masked_fill_", x, mask);
  ops::write_where("masked_fill_", x, mask, ops::as_element("masked_fill_", x, value));
  return x;
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source) {
  const Shape shape = check_mask("masked_scatter", x, mask);
  return where(mask, spread("masked_scatter", x, mask, source, shape), x);
}

Tensor masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& source) {
  check_mask_in_place("masked_scatter_", x, mask);
  ops::write_where("masked_scatter_", x, mask,
                   spread("masked_scatter_", x, mask, source, x.shape()));
  return x;
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const Shape shape = check_mask("masked_select", x, mask);
  ops::require_eager("masked_select", "where or masked_fill");
  return index(x.expand(shape), {mask.expand(shape)});
}

Tensor tril(const Tensor& x, std::int64_t diagonal) { return triangle("tril", x, diagonal, true); }

Tensor triu(const Tensor& x, std::int64_t diagonal) { return triangle("triu", x, diagonal, false); }

}  // namespace tenslet
