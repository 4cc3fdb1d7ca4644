// Tensors on the host, as plain data. Unlike a Tensor, one can be read during a trace.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/tensor.hpp>

#include "fail.hpp"

namespace tenslet::onnx {

using models::fail;
using Ints = std::vector<std::int64_t>;

/// The most elements in a constant that is kept, or computed, on the host.
inline constexpr std::int64_t max_folded_elements = 16384;

/// Throws ArgumentError if a size is negative, or if there would be over 2^56 elements.
std::int64_t element_count(const Shape& shape);

/// Whether this is a float of 16 bits or more, float64 included.
inline bool is_real(DType dtype) { return is_float(dtype) || dtype == float64; }

struct Array {
  DType dtype = float32;
  Shape shape;
  std::string bytes;

  /// Waits for the tensor's device.
  static Array of(const Tensor& tensor);

  std::int64_t numel() const { return element_count(shape); }
  Tensor upload(Device device) const;
  /// As `upload`, but if all elements are equal it is a broadcast of one.
  Tensor upload_compact(Device device) const;

  /// The elements. These throw ArgumentError for FP8, and the first for any float.
  Ints ints() const;
  std::vector<double> reals() const;
};

}  // namespace tenslet::onnx
