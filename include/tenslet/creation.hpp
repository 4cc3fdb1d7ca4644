// New tensors, beyond the `zeros`, `full`, `arange` and `rand` of ops.hpp. A bad size, or a number
// that the dtype cannot hold, throws ArgumentError.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/ops.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// [rows, columns], square by default, with ones on the diagonal and zeros elsewhere.
TENSLET_API Tensor eye(std::int64_t rows, std::optional<std::int64_t> columns = {},
                       DType dtype = float32, Device device = default_device());
/// `steps` evenly spaced values from `start` to `end`, both included. For int32 or int64, the two
/// ends and then the values are truncated.
TENSLET_API Tensor linspace(double start, double end, std::int64_t steps, DType dtype = float32,
                            Device device = default_device());
/// Integers drawn uniformly from [low, high), which spans less than 2^63. One seed gives the same
/// on every device.
TENSLET_API Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape,
                           DType dtype = int32, Device device = default_device());

/// What is left out is as in the given tensor.
struct LikeOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// These have x's shape and its order of axes in memory, and no history.
TENSLET_API Tensor empty_like(const Tensor& x, const LikeOptions& options = {});
TENSLET_API Tensor zeros_like(const Tensor& x, const LikeOptions& options = {});
TENSLET_API Tensor ones_like(const Tensor& x, const LikeOptions& options = {});
TENSLET_API Tensor full_like(const Tensor& x, const TensorOrNumber& value,
                             const LikeOptions& options = {});
/// These draw what `rand`, `randn` and `randint` would for x's shape.
TENSLET_API Tensor rand_like(const Tensor& x, const LikeOptions& options = {});
TENSLET_API Tensor randn_like(const Tensor& x, const LikeOptions& options = {});
TENSLET_API Tensor randint_like(const Tensor& x, std::int64_t low, std::int64_t high,
                                const LikeOptions& options = {});

/// Overwrites every element with a number, or with a tensor of no axes. These give x.
TENSLET_API Tensor fill_(const Tensor& x, const TensorOrNumber& value);
TENSLET_API Tensor zero_(const Tensor& x);

}  // namespace tenslet
