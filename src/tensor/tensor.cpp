// Making tensors, and asking about them.
#include <algorithm>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "graph/trace.hpp"
#include "runtime/execute.hpp"
#include "tensor/checkpoint.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/effect_recorder.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// Whether a * b, of numbers that are not negative, stays within `limit`.
bool product_fits(std::int64_t a, std::int64_t b, std::int64_t limit) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) && product <= limit;
}

ir::Operand contiguous_layout(std::string_view operation, const Shape& shape, DType dtype) {
  check_shape(operation, shape);
  return {.dtype = dtype, .shape = shape, .strides = contiguous_strides(shape)};
}

Tensor allocate(const ir::Operand& layout, Device device) {
  runtime::Context& context = runtime::Context::of(device);
  const std::int64_t bytes = layout.extent_bytes();
  graph::Trace* trace = graph::Trace::current();
  return make_tensor({.storage = trace != nullptr
                                     ? trace->temporary(context, bytes)
                                     : std::make_shared<runtime::Storage>(context, bytes),
                      .layout = layout});
}

}  // namespace

Tensor make_tensor(runtime::View view) {
  const EffectRecorder* recorder = EffectRecorder::current();
  const std::uint64_t maker = recorder != nullptr ? recorder->number() : 0;
  return Tensor(std::make_shared<detail::TensorState>(std::move(view), maker));
}

void check_shape(std::string_view operation, const Shape& shape) {
  // An empty axis counts as one, since strides are still made from the other sizes.
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    require(size >= 0, "{}: sizes cannot be negative, but got {}", operation, shape);
    require(product_fits(count, size, max_extent), "{}: shape {} has too many elements", operation,
            shape);
    count *= std::max<std::int64_t>(size, 1);
  }
}

void check_layout(std::string_view operation, const ir::Operand& layout) {
  check_shape(operation, layout.shape);
  require(layout.strides.size() == layout.rank(),
          "{}: expected a stride for each axis of {}, but got {}", operation, layout.shape,
          layout.strides);
  std::int64_t room = max_extent / static_cast<std::int64_t>(size_of(layout.dtype));
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const std::int64_t stride = layout.strides[axis];
    const std::int64_t steps = std::max<std::int64_t>(layout.shape[axis] - 1, 0);
    require(stride >= 0, "{}: strides cannot be negative, but got {}", operation, layout.strides);
    require(stride <= max_extent && product_fits(stride, steps, room),
            "{}: shape {} with strides {} spans too many bytes", operation, layout.shape,
            layout.strides);
    room -= stride * steps;
  }
}

int checked_axis(std::string_view operation, std::int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "{}: axis {} is out of range for {} axes", operation, axis,
          rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

detail::TensorState& Tensor::state() const {
  require(state_ != nullptr, "this Tensor is not defined: it was never assigned, or moved from");
  if (graph::Trace* trace = graph::Trace::current()) trace->observe(state_->view);
  return *state_;
}

const Shape& Tensor::shape() const { return state().view.layout.shape; }

const Strides& Tensor::strides() const { return state().view.layout.strides; }

DType Tensor::dtype() const { return state().view.layout.dtype; }

Device Tensor::device() const { return state().view.storage->context().device(); }

std::int64_t Tensor::size(int axis) const {
  const Shape& sizes = shape();
  return sizes[checked_axis("size", axis, sizes.size())];
}

std::int64_t Tensor::numel() const { return element_count(shape()); }

bool Tensor::is_contiguous() const {
  const ir::Operand& layout = state().view.layout;
  std::int64_t expected = 1;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != expected) return numel() == 0;
    expected *= layout.shape[axis];
  }
  return true;
}

void Tensor::set_data(const Tensor& other) const {
  runtime::View& view = state().view;
  const runtime::View& replacement = view_of(other);
  if (graph::Trace* trace = graph::Trace::current()) {
    require<UnsupportedError>(trace->owns("set_data", view),
                              "set_data: a replay could not repeat this on a tensor from outside "
                              "the compiled function; use copy_ instead");
  } else {
    graph::require_real("set_data", replacement);
  }
  const bool keeps_gradient = view.layout.shape == replacement.layout.shape &&
                              dtype() == other.dtype() && device() == other.device();
  view.storage->note_rebind();
  view = replacement;
  state_->float32_sum = {};

  if (!keeps_gradient) set_grad({});
  if (state_->role == Role::leaf && !is_float(dtype())) state_->role = Role::constant;
  // A tied parameter stays tied, since its base is about to be given the same storage.
  const Role shared = state_->base != nullptr ? state_->base->role : Role::constant;
  if (shared != Role::leaf && shared != Role::frozen) state_->leave_base();
}

const Tensor& Tensor::only_element() const {
  require(numel() == 1, "item: expected one element, but the shape is {}", shape());
  return *this;
}

Tensor empty(const Shape& shape, DType dtype, Device device) {
  const ir::Operand layout = contiguous_layout("empty", shape, dtype);
  check_layout("empty", layout);
  return allocate(layout, device);
}

Tensor empty_strided(const Shape& shape, const Strides& strides, DType dtype, Device device) {
  const ir::Operand layout{.dtype = dtype, .shape = shape, .strides = strides};
  check_layout("empty", layout);
  return allocate(layout, device);
}

Tensor from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                  Device device) {
  const ir::Operand layout = contiguous_layout("tensor", shape, dtype);
  require(std::ssize(bytes) == layout.extent_bytes(),
          "tensor: shape {} of {} takes {} bytes, but got {}", shape, dtype, layout.extent_bytes(),
          bytes.size());
  runtime::View view{.storage = std::make_shared<runtime::Storage>(runtime::Context::of(device),
                                                                   layout.extent_bytes()),
                     .layout = layout};
  runtime::upload(*view.storage, bytes);
  graph::Trace* trace = graph::Trace::current();
  Tensor result = make_tensor(trace != nullptr ? trace->constant(view) : std::move(view));
  autograd::Checkpoint::note_upload(bytes, result);
  return result;
}

std::int64_t row_alignment(Device device) {
  return runtime::Context::of(device).backend().row_alignment();
}

}  // namespace tenslet
