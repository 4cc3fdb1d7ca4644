// Judges what a device gave against the reference.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <tenslet/tensor.hpp>

#include "cases/reference/array.hpp"

namespace tenslet::cases {

/// A tensor's elements on the host, in row-major order.
struct Result {
  Shape shape;
  DType dtype;
  std::vector<std::byte> bytes;

  friend bool operator==(const Result&, const Result&) = default;
};

/// Reads the memory under a tensor as it lies, so that no kernel stands between it and the test.
Result download(const Tensor& tensor);

/// Empty if `got` is right, and otherwise a few lines that say where and how it is wrong. An
/// element is right if it is what some value within the reference's error rounds to. NaNs and
/// infinities must be where the reference has them.
std::string compare(const Result& got, const reference::Array& want, bool signed_zeros = false);

/// Likewise, for results that must have the same bits.
std::string compare_bits(const Result& got, const Result& want);

}  // namespace tenslet::cases
