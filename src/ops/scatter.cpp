// Writing single elements along one axis.
#include <string_view>

#include <tenslet/indexing.hpp>
#include <tenslet/sorting.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/filling.hpp"
#include "ops/gather_scatter.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// The checked arguments of a scatter. The source is cut to the index's shape.
class Scattering {
 public:
  Scattering(std::string_view operation, const Tensor& x, int axis, const Tensor& index,
             const TensorOrNumber& source)
      : operation_(operation),
        axis_(checked_axis(operation, axis, ops::at_least_1d(x).rank())),
        index_(ops::at_least_1d(index)) {
    reached(x);
    if (!source.tensor()) {
      source_ = ops::as_scalar(operation, x, source).expand(index_.shape());
      return;
    }
    source_ = ops::at_least_1d(*source.tensor());
    ops::require_same_device(operation, x, source_);
    require(source_.dtype() == x.dtype(), "{}: the source must be {}, as x is, but is {}",
            operation, x.dtype(), source_.dtype());
    for (int at = 0; at < index_.rank(); ++at) {
      require(source_.rank() == index_.rank() && source_.size(at) >= index_.size(at),
              "{}: the source {} must have the rank of the indices {}, and be no smaller",
              operation, source.tensor()->shape(), index.shape());
      if (source_.size(at) > index_.size(at)) source_ = source_.slice(at, 0, index_.size(at));
    }
  }

  const Tensor& source() const { return source_; }

  // These take any tensor of x's shape, and give it back.

  Tensor write(const Tensor& target, const Tensor& values) const {
    ops::write_along(operation_, reached(target), axis_, index_, values);
    return target;
  }

  Tensor add(const Tensor& target, const Tensor& values) const {
    ops::add_along(operation_, reached(target), axis_, index_, values);
    return target;
  }

  /// A copy of x, in which the greatest or the least of the source's elements replaces each that
  /// is reached. They are written in order, so that it comes last. A sort puts NaN last only when
  /// it ascends, so floats are negated for the least.
  Tensor write_extremes(const Tensor& x, bool greatest) const {
    const bool is_negated = !greatest && is_float(x.dtype());
    const Tensor order = argsort(is_negated ? -source_ : source_, axis_, !greatest && !is_negated);
    Tensor result = x.clone();
    ops::write_along(operation_, reached(result), axis_, gather(index_, axis_, order),
                     gather(source_, axis_, order));
    return result;
  }

  /// For each element of the source, the one of `target` that it goes to.
  Tensor read(const Tensor& target) const {
    return ops::gather_along(ir::indexer_of(operation_), reached(target), axis_, index_);
  }

  int axis() const { return axis_; }
  const Tensor& index() const { return index_; }

 private:
  Tensor reached(const Tensor& target) const {
    return ops::reached_by(operation_, ops::at_least_1d(target), axis_, index_);
  }

  std::string_view operation_;
  int axis_;
  Tensor index_;
  Tensor source_;
};

/// All that equals an element of the result shares its gradient evenly.
void extreme_gradient(autograd::Backward& backward, int axis, bool include_self) {
  const Tensor& x = backward.saved(0);
  const Tensor& result = backward.saved(3);
  const Scattering scattering("scatter_reduce", x, axis, backward.saved(1), backward.saved(2));
  const Tensor source_wins = scattering.source() == scattering.read(result);
  const Tensor x_wins = x == result;
  if (!include_self) scattering.write(x_wins, zeros({}, bool_, x.device()));
  const Tensor winners = scattering.add(x_wins.to(float32), source_wins.to(float32));
  const Tensor share = backward.gradient() / winners;
  if (backward.needs(0)) backward.add(0, where(x_wins, share, 0));
  if (backward.needs(1)) backward.add(1, where(source_wins, scattering.read(share), 0));
}

Tensor scatter_extremes(const Scattering& scattering, const Tensor& x, bool greatest,
                        bool include_self) {
  Tensor result;
  {
    const NoGradScope no_grad;
    result = scattering.write_extremes(x, greatest);
    if (include_self) result = greatest ? maximum(x, result) : minimum(x, result);
  }
  const Tensor& source = scattering.source();
  if (autograd::needs(x) || autograd::needs(source)) {
    autograd::record("scatter_reduce", result, {x, source}, {x, scattering.index(), source, result},
                     [axis = scattering.axis(), include_self](autograd::Backward& backward) {
                       extreme_gradient(backward, axis, include_self);
                     });
  }
  return result;
}

/// In `dtype`, which is x's or a wider float.
Tensor scatter_sums(const Scattering& scattering, const Tensor& x, bool include_self, DType dtype) {
  const Tensor sums = dtype == x.dtype() ? x.clone() : x.to(dtype);
  if (!include_self) scattering.write(sums, zeros({}, dtype, x.device()));
  return scattering.add(sums, scattering.source());
}

Tensor scatter_means(const Scattering& scattering, const Tensor& x, bool include_self) {
  require(x.dtype() != bool_, "scatter_reduce: a mean needs numbers, but x is bool");
  const DType dtype = is_float(x.dtype()) ? float32 : x.dtype();
  const Tensor sums = scatter_sums(scattering, x, include_self, dtype);
  const Tensor terms = full(x.shape(), include_self, dtype, x.device());
  const Tensor counts = maximum(scattering.add(terms, ones({}, dtype, x.device())), 1);
  return is_float(dtype) ? (sums / counts).to(x.dtype()) : floor_divide(sums, counts);
}

}  // namespace

Tensor scatter(const Tensor& x, int axis, const Tensor& index, const TensorOrNumber& source) {
  const Scattering scattering("scatter", x, axis, index, source);
  return scattering.write(x.clone(), scattering.source());
}

Tensor scatter_(const Tensor& x, int axis, const Tensor& index, const TensorOrNumber& source) {
  const Scattering scattering("scatter_", x, axis, index, source);
  return scattering.write(x, scattering.source());
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  const Scattering scattering("scatter_add", x, axis, index, source);
  return scattering.add(x.clone(), scattering.source());
}

Tensor scatter_add_(const Tensor& x, int axis, const Tensor& index, const Tensor& source) {
  const Scattering scattering("scatter_add_", x, axis, index, source);
  return scattering.add(x, scattering.source());
}

Tensor scatter_reduce(const Tensor& x, int axis, const Tensor& index, const Tensor& source,
                      ScatterReduction reduce, bool include_self) {
  ops::require_arithmetic("scatter_reduce", x.dtype());
  const Scattering scattering("scatter_reduce", x, axis, index, source);
  if (reduce == ScatterReduction::sum) return scatter_sums(scattering, x, include_self, x.dtype());
  if (reduce == ScatterReduction::mean) return scatter_means(scattering, x, include_self);
  return scatter_extremes(scattering, x, reduce == ScatterReduction::amax, include_self);
}

}  // namespace tenslet
