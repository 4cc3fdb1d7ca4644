#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <tenslet/device.hpp>
#include <tenslet/dtype.hpp>
#include <tenslet/export.hpp>
#include <tenslet/shape.hpp>

namespace tenslet {

namespace detail {
struct TensorState;
}

/// A strided view of memory on one device. It is a handle: copies and views share their elements.
/// Operations on it are queued, and only reading it on the host waits. Axes may be negative, and
/// a bad argument throws ArgumentError.
class TENSLET_API Tensor {
 public:
  /// Refers to nothing. Any use but `defined` and assignment throws.
  Tensor() = default;
  explicit Tensor(std::shared_ptr<detail::TensorState> state) : state_(std::move(state)) {}

  bool defined() const { return state_ != nullptr; }
  const Shape& shape() const;
  const Strides& strides() const;
  DType dtype() const;
  Device device() const;
  int rank() const { return shape().size(); }
  std::int64_t size(int axis) const;
  std::int64_t numel() const;
  bool is_contiguous() const;

  // Views. None of them copies or launches.

  Tensor transpose(int a, int b) const;
  /// All axes reversed.
  Tensor T() const;
  Tensor permute(const Dims& order) const;
  /// Python's `[start:stop:step]` along one axis, with a positive step.
  Tensor slice(int axis, std::int64_t start,
               std::int64_t stop = std::numeric_limits<std::int64_t>::max(),
               std::int64_t step = 1) const;
  /// Python's `[index]` along one axis, which it removes.
  Tensor select(int axis, std::int64_t index) const;
  Tensor squeeze(int axis) const;
  Tensor unsqueeze(int axis) const;
  /// Broadcasts to `shape`, in which -1 keeps a size.
  Tensor expand(const Shape& shape) const;
  /// Any layout inside the same storage. `offset` counts elements from this view's first.
  Tensor as_strided(const Shape& shape, const Strides& strides, std::int64_t offset = 0) const;

  // These give a view, or the tensor itself, where they can, and a copy otherwise.

  /// One size may be -1.
  Tensor reshape(const Shape& shape) const;
  Tensor contiguous() const;
  /// Floats round to nearest even. To FP8 they saturate, infinity too. To an integer they truncate
  /// and saturate, and NaN gives 0. Integers wrap into narrower ones. Anything but zero is true.
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;

  /// A copy with elements of its own.
  Tensor clone() const;

  /// Overwrites the elements with those of `source`, which is broadcast, cast and moved as needed,
  /// and may overlap. Throws if two of this view's elements share an address.
  const Tensor& copy_(const Tensor& source) const;

  /// Makes this handle and all its copies view what `other` views. Compiled functions trace again.
  void set_data(const Tensor& other) const;

  // Gradients. While they are enabled, what is computed from a tensor that requires a gradient
  // remembers how. A leaf is a tensor without such a history, and only leaves keep a gradient.

  bool requires_grad() const;
  bool is_leaf() const;
  /// Of a float leaf, which it returns. False freezes it. A leaf that requires a gradient can be
  /// changed in place only inside a NoGradScope.
  Tensor set_requires_grad(bool requires_grad = true) const;

  /// The sum of what `backward` has sent here since it was cleared. Not defined if nothing has.
  Tensor grad() const;
  /// Takes a tensor of this leaf's shape, dtype and device, which `backward` then adds to in place.
  /// One that is not defined clears the gradient.
  void set_grad(const Tensor& gradient) const;

  /// Adds to the gradient of each leaf that this tensor was computed from. `gradient` has its
  /// shape, and may be left out if it has one element. The history is freed on the way, unless
  /// retained. Throws, and changes nothing, if it was freed before, or if a value that it needs has
  /// since been changed in place.
  void backward(const Tensor& gradient = {}, bool retain_graph = false) const;

  /// A view of the same elements, without their history.
  Tensor detach() const;

  /// Waits, and copies the elements in row-major order into exactly as many bytes.
  void read(std::span<std::byte> bytes) const;

  /// Waits, and returns the elements in row-major order, cast to `T`.
  template <class T>
  std::vector<T> to_vector() const {
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    std::vector<Stored> values(static_cast<std::size_t>(numel()));
    to(dtype_of<T>()).read(std::as_writable_bytes(std::span(values)));
    if constexpr (std::is_same_v<T, Stored>) {
      return values;
    } else {
      return {values.begin(), values.end()};
    }
  }

  /// Waits, and returns the only element.
  template <class T = float>
  T item() const {
    T value{};
    only_element().to(dtype_of<T>()).read(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// For the library's own use. Throws if the tensor is not defined.
  detail::TensorState& state() const;

 private:
  const Tensor& only_element() const;

  std::shared_ptr<detail::TensorState> state_;
};

/// Contiguous, with unspecified contents.
TENSLET_API Tensor empty(const Shape& shape, DType dtype = float32,
                         Device device = default_device());

/// Copies row-major elements from the host, in one upload. The sizes must agree.
TENSLET_API Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                              Device device = default_device());

/// Copies row-major values from the host. The dtype is `T`'s, and the shape is flat unless given.
template <class T>
Tensor tensor(const std::vector<T>& values, const std::optional<Shape>& shape = {},
              Device device = default_device()) {
  const Shape sizes = shape.value_or(Shape{static_cast<std::int64_t>(values.size())});
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_bytes(std::as_bytes(std::span(bytes)), sizes, bool_, device);
  } else {
    return from_bytes(std::as_bytes(std::span(values)), sizes, dtype_of<T>(), device);
  }
}

/// Shape, dtype, device and the first and last few values along each axis. Waits.
TENSLET_API std::string to_string(const Tensor& tensor);

}  // namespace tenslet
