// Care with the reference's error bounds, where a chain of operations needs more than one does.
#pragma once

#include <functional>
#include <stdexcept>

#include "programs/program.hpp"

namespace tenslet::programs {

/// The reference cannot bound this step on these values, or only so loosely that a wrong answer
/// would pass. It is thrown before any device runs, and the step or the values are drawn again.
struct Unbounded : std::runtime_error {
  Unbounded() : std::runtime_error("the reference has no useful bound") {}
};

/// A copy of `x` in which each element, as an operation sees it, went through `change`.
Array transformed(const Array& x, const std::function<Real(Real)>& change);

/// The greatest magnitude and the greatest error, or NaN if either has one.
Real peak_of(const Array& x);

/// In `dtype`, but not rounded yet: fusion may keep a temporary in float32.
Array unrounded(const Array& x, DType dtype);

/// With room for a further error, as a fraction of each element and as an amount.
Array widened(const Array& x, double relative, double absolute = 0);

/// With room for one rounding to `dtype`.
Array rounded(const Array& x, DType dtype);

/// `x` itself, if it stays clear of zero whatever its error. A pole cannot be bounded.
const Array& away_from_zero(const Array& x);

/// The least and the most that each element may be, as exact values.
Array lowest(const Array& x);
Array highest(const Array& x);

/// 1 where `x` may be the greatest along `axes`, and 0 elsewhere. Where rounding could pick another
/// winner, or make or break a tie, each contender has an error of 1.
Array contenders(const Array& x, const Axes& axes);

/// Whether two elements are equal. `==` would miss two ranges that only overlap.
inline Array equal(const Array& a, const Array& b) { return (a <= b) * (b <= a); }

}  // namespace tenslet::programs
