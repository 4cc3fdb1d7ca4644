// What a Tensor handle points at.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include <tenslet/tensor.hpp>

#include "runtime/view.hpp"

namespace tenslet {

namespace autograd {
struct Node;
}

/// What a tensor is to `backward`.
enum class Role : std::uint8_t {
  constant,
  leaf,
  /// A constant that was a leaf, which a module that adopts it leaves so.
  frozen,
  computed,
};

/// Copies of a handle share one state. Each view has its own.
struct detail::TensorState : std::enable_shared_from_this<TensorState> {
  TensorState(runtime::View elements, std::uint64_t maker)
      : view(std::move(elements)), recorder(maker) {}

  bool requires_grad() const { return role == Role::leaf || role == Role::computed; }

  void leave_base() {
    base.reset();
    is_detached = false;
    is_strided = false;
  }

  runtime::View view;
  /// The number of the recorder under which it was made, or zero.
  std::uint64_t recorder;

  /// Of a view: the tensor whose role and history it shares.
  std::shared_ptr<TensorState> base;
  /// Whether it was made with gradients disabled, and so does not share them after all.
  bool is_detached = false;
  /// Whether `as_strided` had a part in it, so that it may hold elements that its base does not.
  bool is_strided = false;

  Role role = Role::constant;
  std::shared_ptr<autograd::Node> history;
  /// Which of that node's results it is.
  std::size_t result = 0;
  Tensor gradient;
  /// Of a half gradient that several backward calls have added to: their sum before rounding.
  Tensor float32_sum;
};

/// The most elements, and the most bytes, that a tensor may span. It leaves room to add a few such
/// numbers, or to count their bytes, without overflow.
inline constexpr std::int64_t max_extent = std::int64_t{1} << 59;

inline const runtime::View& view_of(const Tensor& tensor) { return tensor.state().view; }

Tensor make_tensor(runtime::View view);

/// A tensor of some of `source`'s elements, through which gradients flow to it.
Tensor make_view(const Tensor& source, runtime::View view);

/// A new storage with the contents of all of the one that `tensor` views.
std::shared_ptr<runtime::Storage> copy_storage(const Tensor& tensor);

/// A tensor without a history, which lies in `storage` just where `tensor` does in its own.
Tensor same_view_in(std::shared_ptr<runtime::Storage> storage, const Tensor& tensor);

/// Throws, naming `operation`, if a size is negative or there are too many elements.
void check_shape(std::string_view operation, const Shape& shape);

/// Also checks the strides, and that the layout spans no more than `max_extent` bytes.
void check_layout(std::string_view operation, const ir::Operand& layout);

/// Gives `axis` counted from the front. Throws, naming `operation`, if it is not among `rank`.
int checked_axis(std::string_view operation, std::int64_t axis, int rank);

/// The view with one element left along each broadcast axis.
Tensor without_repeats(const Tensor& tensor);

}  // namespace tenslet
