// Arithmetic on shapes and strides.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/shape.hpp>

namespace tenslet {

/// The product of the sizes, for a shape that has already been checked.
std::int64_t element_count(const Shape& shape);

bool broadcasts_to(const Shape& from, const Shape& to);

/// `dims`, with `middle` in place of its entries [first, last).
Dims spliced(const Dims& dims, int first, int last, const Dims& middle);

Strides contiguous_strides(const Shape& shape);

/// The strides that show the same elements in the same row-major order as `new_shape`, if any do.
std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides,
                                        const Shape& new_shape);

}  // namespace tenslet
