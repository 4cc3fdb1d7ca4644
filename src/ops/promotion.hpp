// The rules that choose a result's dtype, as ops.hpp states them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include <tenslet/ops.hpp>

namespace tenslet::ops {

/// A value of one category can be stored in a dtype of the same or a later one.
enum class Category : std::uint8_t { boolean, integer, floating };
Category category_of(DType dtype);

/// Of two arithmetic dtypes.
DType promote(DType a, DType b);
/// What the operands are computed in. Null ones are left out. Throws for a storage dtype.
DType common_dtype(std::string_view operation,
                   std::initializer_list<const TensorOrNumber*> operands);

/// Of a function whose values are not whole numbers.
constexpr DType as_float(DType dtype) { return is_float(dtype) ? dtype : float32; }
/// Of a sum or a product.
constexpr DType widened(DType dtype) { return is_float(dtype) ? dtype : int64; }

}  // namespace tenslet::ops
