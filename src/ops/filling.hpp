// Writing one value to many elements.
#pragma once

#include <string_view>

#include <tenslet/ops.hpp>

namespace tenslet::ops {

/// Throws, naming `operation`, if `dtype` is an integer that cannot hold the number exactly.
void require_holds(std::string_view operation, DType dtype, const Number& number);

/// A number, or a tensor of no axes, in x's dtype and on its device. Throws for any other tensor,
/// and for a number that an integer dtype cannot hold.
TensorOrNumber as_element(std::string_view operation, const Tensor& x, const TensorOrNumber& value);

/// The same as a tensor of no axes.
Tensor as_scalar(std::string_view operation, const Tensor& x, const TensorOrNumber& value);

/// `fill_`, under the caller's name, which is a literal.
void fill(std::string_view operation, const Tensor& x, const TensorOrNumber& value);

/// x = where(mask, value, x), for a value of x's dtype. Both broadcast to x.
void write_where(std::string_view operation, const Tensor& x, const Tensor& mask,
                 const TensorOrNumber& value);

}  // namespace tenslet::ops
