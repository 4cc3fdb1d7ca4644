// The little arithmetic that the engine itself does, on floats.
#pragma once

#include <tenslet/tensor.hpp>

namespace tenslet::autograd {

void fill(const Tensor& target, float value);

/// target = a + b, all of one shape.
void add_into(const Tensor& target, const Tensor& a, const Tensor& b);

/// target += source. Elements of the target that share an address all add to it.
void add_in_place(const Tensor& target, const Tensor& source);

/// gradient += term, for a leaf's gradient. A half is rounded from a float32 sum that is kept with
/// it, so that many small terms do not stall.
void accumulate(const Tensor& gradient, const Tensor& term);

/// Overwrites `target` with `source`, summed along the axes that `target` would be broadcast along.
void sum_into(const Tensor& target, const Tensor& source);

}  // namespace tenslet::autograd
