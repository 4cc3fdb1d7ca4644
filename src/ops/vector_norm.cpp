// Norms of vectors, and what is measured with them. One pass finds each vector's extreme magnitude,
// and a second sums powers in units of that, so that they neither overflow nor underflow.
#include <cmath>
#include <utility>

#include <tenslet/math.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"
#include "ops/statistics.hpp"

namespace tenslet {
namespace {

using namespace ops::elementary;
using Kind = ir::Reduce::Kind;
using ops::MapBuilder;
using ops::Point;
using ops::Reducer;
using ops::Term;

/// PyTorch's bound: with more points than this on either side, cdist multiplies matrices.
constexpr std::int64_t most_direct_points = 25;

/// The elements of x, less those of `origin` if that is defined. The differences are never stored.
struct Vectors {
  Tensor x;
  Tensor origin{};

  Term element(MapBuilder& map) const {
    const Term value = load(map, x);
    return origin.defined() ? value - load(map, origin) : value;
  }
};

Term power_of(Term x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return square(x);
  return exponent == 0.5 ? sqrt(x) : pow(x, x.scalar(exponent));
}

/// As float32 with the reduced axes kept, and without a gradient.
Tensor measure(const Reducer& reducer, const Vectors& vectors, double order) {
  const std::string_view name = reducer.operation();
  const auto extreme_magnitude = [&] {
    MapBuilder map(name);
    return reducer.reduce(order > 0 ? Kind::max : Kind::min, abs(vectors.element(map)));
  };
  if (std::isinf(order)) return extreme_magnitude();

  MapBuilder powers(name);
  const Term magnitude = abs(vectors.element(powers));
  if (order == 0) return reducer.sum(not_equal(magnitude, 0).to(ir::Type::f32));
  if (order == 1) return reducer.sum(magnitude);

  // Small powers of anything are in range, and so are the squares of float16.
  const bool is_in_range = std::abs(order) <= 1 || (order == 2 && vectors.x.dtype() == float16);
  const Tensor extreme = is_in_range ? Tensor() : extreme_magnitude();
  const auto unit = [&](MapBuilder& map) {
    return (order == 2 ? ops::unit_for_squares : ops::unit_for_powers)(load(map, extreme));
  };
  const Tensor total =
      reducer.sum(power_of(is_in_range ? magnitude : magnitude / unit(powers), order));

  MapBuilder map(name);
  const Term root = power_of(load(map, total), 1 / order);
  return map.evaluate((is_in_range ? root : root * unit(map)).value, float32);
}

Term is_extreme(Term element, Term norm) {
  return either(equal(abs(element), norm), isnan(element));
}

/// The derivative of a norm by one element. It is zero where either is zero.
Term slope_of(MapBuilder& map, const Vectors& vectors, const Tensor& norms, double order) {
  const Term element = vectors.element(map);
  if (order == 1) return sign(element);
  const Term norm = load(map, norms);
  if (std::isinf(order)) return only_where(is_extreme(element, norm), sign(element));
  if (order == 2) return except_where(equal(norm, 0), element / norm);
  const Term slope = sign(element) * power_of(abs(element) / norm, order - 1);
  return except_where(either(equal(element, 0), equal(norm, 0)), slope);
}

/// The inputs are x and the origin. They are saved, and then the norms.
void norm_gradient(autograd::Backward& backward, const Reducer& reducer, const Shape& whole,
                   double order) {
  if (order == 0) return;
  constexpr std::string_view name = "norm gradient";
  const Vectors vectors{backward.saved(0), backward.saved(1)};
  const Tensor& norms = backward.saved(2);
  Tensor gradient = backward.gradient();
  // As in PyTorch, the elements that tie for a norm share its gradient, but not for a distance.
  if (std::isinf(order) && !vectors.origin.defined()) {
    MapBuilder map(name);
    const Term element = vectors.element(map);
    gradient = gradient / reducer.sum(is_extreme(element, load(map, norms)).to(ir::Type::f32));
  }
  for (const std::size_t input : {0U, 1U}) {
    if (!backward.needs(input)) continue;
    MapBuilder map(name);
    const Term slope = slope_of(map, vectors, norms, order);
    const Term term = slope * load(map, gradient);
    add_term(backward, input, backward.saved(input).shape(), whole, input == 0 ? term : -term);
  }
}

/// `measure` with its gradient. `whole` is the shape that the operands broadcast to.
Tensor norms_of(const Reducer& reducer, const Vectors& vectors, const Shape& whole, double order) {
  Tensor norms = measure(reducer, vectors, order);
  if (autograd::needs(vectors.x) || autograd::needs(vectors.origin)) {
    autograd::record(reducer.operation(), norms, {vectors.x, vectors.origin},
                     {vectors.x, vectors.origin, autograd::only_if(order != 1, norms)},
                     [reducer, whole, order](autograd::Backward& backward) {
                       norm_gradient(backward, reducer, whole, order);
                     });
  }
  return norms;
}

Tensor checked_norms(const Reducer& reducer, const Tensor& x, double order) {
  const std::string_view name = reducer.operation();
  ops::require_float(name, "x", x.dtype());
  require(!std::isnan(order), "{}: the order must be a number, but is NaN", name);
  require(reducer.count() > 0 || (order >= 0 && std::isfinite(order)),
          "{}: order {} needs an element, but there is none along axes {} of shape {}", name, order,
          reducer.axes(), x.shape());
  return norms_of(reducer, {x}, x.shape(), order);
}

Tensor norm_named(std::string_view name, const Tensor& x, double order, const Axes& axes,
                  bool keepdims) {
  const Reducer reducer(name, axes, x.shape());
  return reducer.finish(checked_norms(reducer, x, order).to(x.dtype()), keepdims);
}

/// One operand of cosine_similarity, and the norms of its vectors.
struct Direction {
  Term element;
  Term norm;
  /// The norm, but at least eps.
  Term divisor;

  Direction(MapBuilder& map, const Tensor& x, const Tensor& norms, double eps)
      : element(load(map, x)), norm(load(map, norms)), divisor(maximum(norm, norm.scalar(eps))) {}

  Term normalized() const { return element / divisor; }
};

/// Saved are the two inputs, their two norms and the cosines. As in PyTorch, a norm below eps still
/// passes its gradient on.
void cosine_gradient(autograd::Backward& backward, const Shape& whole, double eps) {
  for (const std::size_t input : {0U, 1U}) {
    if (!backward.needs(input)) continue;
    MapBuilder map("cosine_similarity gradient");
    const Direction own(map, backward.saved(input), backward.saved(2 + input), eps);
    const Direction other(map, backward.saved(1 - input), backward.saved(3 - input), eps);
    const Term along = except_where(equal(own.norm, 0), own.element / own.norm);
    const Term across = other.normalized() - along * load(map, backward.saved(4));
    const Term term = across / own.divisor * load(map, backward.gradient());
    add_term(backward, input, backward.saved(input).shape(), whole, term);
  }
}

/// Of a distance, by its square. There is none between points that coincide.
Term distance_slope(Point& at) {
  const Term distance = at.result();
  return except_where(equal(distance, 0), 0.5F * at.gradient() / distance);
}

/// |a - b|^2 = |a|^2 + |b|^2 - 2 a b, for float32 points.
Tensor distances_by_product(const Tensor& a, const Tensor& b) {
  const auto squared_norms = [](const Tensor& points) { return sum(square(points), -1, true); };
  const auto forward = [](Point& at) {
    return sqrt((at.operand(1) + at.operand(2) - 2 * at.operand(0))(ir::Op::maximum, 0));
  };
  return ops::pointwise(
      "cdist", float32,
      {matmul(a, b.transpose(-1, -2)), squared_norms(a), squared_norms(b).transpose(-1, -2)},
      forward, {[](Point& at) { return -2 * distance_slope(at); }, distance_slope, distance_slope});
}

}  // namespace

Tensor vector_norm(const Tensor& x, double ord, const Axes& axis, bool keepdims) {
  return norm_named("vector_norm", x, ord, axis, keepdims);
}

Tensor norm(const Tensor& x, double p, const Axes& axis, bool keepdims) {
  return norm_named("norm", x, p, axis, keepdims);
}

Tensor normalize(const Tensor& x, double p, const Axes& axis, double eps) {
  const Tensor norms = checked_norms(Reducer("normalize", axis, x.shape()), x, p);
  const auto forward = [](Point& at) {
    return at.operand(0) / maximum(at.operand(1), at.operand(2));
  };
  const auto of_x = [](Point& at) { return at.gradient() / maximum(at.operand(1), at.operand(2)); };
  const auto of_norm = [](Point& at) {
    const Term norm = at.operand(1);
    return except_where(less(norm, at.operand(2)), -at.gradient() * (at.operand(0) / norm) / norm);
  };
  return ops::pointwise("normalize", x.dtype(), {x, norms, eps}, forward, {of_x, of_norm});
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis, double eps) {
  constexpr std::string_view name = "cosine_similarity";
  ops::require_float(name, "a", a.dtype());
  ops::require_float(name, "b", b.dtype());
  require(eps >= 0, "{}: eps must not be negative, but is {}", name, eps);
  const std::optional<Shape> whole = ops::broadcast_shape(a.shape(), b.shape());
  if (!whole) fail("{}: shapes {} and {} do not broadcast", name, a.shape(), b.shape());
  const Reducer reducer(name, axis, *whole);

  // An operand is broadcast only along the vectors, so that each norm is found once.
  const auto norms = [&](const Tensor& x) {
    Shape shape = x.shape();
    while (shape.size() < whole->size()) shape.insert(0, 1);
    for (const std::int64_t along : reducer.axes())
      shape[static_cast<int>(along)] = reducer.count();
    return measure(reducer, {x.detach().expand(shape)}, 2);
  };
  const Tensor a_norms = norms(a);
  const Tensor b_norms = norms(b);
  MapBuilder map(name);
  const Direction first(map, a, a_norms, eps);
  const Direction second(map, b, b_norms, eps);
  const Tensor cosines = reducer.sum(first.normalized() * second.normalized());
  if (autograd::needs(a) || autograd::needs(b)) {
    autograd::record(name, cosines, {a, b}, {a, b, a_norms, b_norms, cosines},
                     [shape = *whole, eps](autograd::Backward& backward) {
                       cosine_gradient(backward, shape, eps);
                     });
  }
  return reducer.finish(cosines.to(ops::promote(a.dtype(), b.dtype())), false);
}

Tensor cdist(const Tensor& a, const Tensor& b, double p, ComputeMode compute_mode) {
  constexpr std::string_view name = "cdist";
  ops::require_float(name, "a", a.dtype());
  ops::require_float(name, "b", b.dtype());
  ops::require_same_device(name, a, b);
  require(p >= 0, "cdist: p must not be negative, but is {}", p);
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-1),
          "cdist: expected points [..., m, width] and [..., n, width], but got {} and {}",
          a.shape(), b.shape());
  const Vectors pairs{a.unsqueeze(-2), b.unsqueeze(-3)};
  const std::optional<Shape> whole = ops::broadcast_shape(pairs.x.shape(), pairs.origin.shape());
  if (!whole) fail("cdist: the leading axes of {} and {} do not broadcast", a.shape(), b.shape());

  const DType dtype = ops::promote(a.dtype(), b.dtype());
  const bool are_many = std::max(a.size(-2), b.size(-2)) > most_direct_points;
  const bool may_multiply =
      compute_mode == ComputeMode::use_mm_for_euclid_dist ||
      (compute_mode == ComputeMode::use_mm_for_euclid_dist_if_necessary && are_many);
  if (p == 2 && may_multiply) return distances_by_product(a.to(float32), b.to(float32)).to(dtype);
  const Reducer reducer(name, -1, *whole);
  return reducer.finish(norms_of(reducer, pairs, *whole, p).to(dtype), false);
}

}  // namespace tenslet
