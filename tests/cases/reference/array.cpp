#include "cases/reference/array.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tenslet::reference {
namespace {

Real cast(Real element, DType from, DType to) {
  const auto [value, error] = loaded(element, from);
  if (!is_real(to)) {
    if (!is_real(from) && to != bool_) return {wrapped(value, to), error};
    const double centre = stored(value, to);
    if (error == 0) return {centre, 0};
    return {centre, std::max(std::abs(stored(value - error, to) - centre),
                             std::abs(stored(value + error, to) - centre))};
  }
  // An integer may pass through float32 on its way to a half.
  if (!is_real(from) && is_half(to) && stored(value, float32) != value) {
    return {value, error + std::abs(stored(value, float32) - value)};
  }
  return error == 0 ? Real{stored(value, to), 0} : Real{value, error};
}

}  // namespace

Real computed(double value, double error) {
  const double rounded = stored(value, float32);
  if (!std::isfinite(rounded)) return {rounded, 0};
  return {value, error + std::abs(rounded - value)};
}

Real loaded(Real element, DType dtype) {
  const auto [value, error] = element;
  if (!(is_half(dtype) || is_fp8(dtype)) || !std::isfinite(value)) return element;
  if (error == 0) return {value, std::abs(stored(value, dtype) - value)};
  return {value, std::max({error, value - stored(value - error, dtype),
                           stored(value + error, dtype) - value})};
}

double summation_error(std::int64_t count, bool are_equal) {
  const auto terms = static_cast<double>(count);
  return (4 + (are_equal ? terms : 2 * std::sqrt(terms))) * roundoff(float32);
}

std::int64_t count_of(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

Strides row_major(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape shape = a;
  for (int axis = -b.size(); axis < 0; ++axis) {
    if (shape[axis] == 1) shape[axis] = b[axis];
  }
  return shape;
}

std::int64_t extent_of(const Shape& shape, const Strides& strides) {
  if (count_of(shape) == 0) return 0;
  std::int64_t extent = 1;
  for (int axis = 0; axis < shape.size(); ++axis) extent += (shape[axis] - 1) * strides[axis];
  return extent;
}

Array::Array(const Shape& shape, DType dtype)
    : storage_(std::make_shared<std::vector<Real>>(count_of(shape))),
      shape_(shape),
      strides_(row_major(shape)),
      dtype_(dtype) {}

Array::Array(double number, DType dtype) : Array(Shape{}, dtype) {
  data()->value = stored(number, dtype);
  is_number_ = true;
}

Array::Array(bool number) : Array(number ? 1.0 : 0.0, bool_) {}
Array::Array(int number) : Array(static_cast<double>(number), int32) {}
Array::Array(double number) : Array(number, float32) {}

Array Array::as_strided(const Shape& shape, const Strides& strides, std::int64_t offset) const {
  Array view = *this;
  view.shape_ = shape;
  view.strides_ = strides;
  if (count_of(shape) > 0) view.offset_ += offset;
  return view;
}

Array Array::transpose(int a, int b) const {
  Array view = *this;
  std::swap(view.shape_[a], view.shape_[b]);
  std::swap(view.strides_[a], view.strides_[b]);
  return view;
}

Array Array::T() const {
  Array view = *this;
  std::ranges::reverse(view.shape_);
  std::ranges::reverse(view.strides_);
  return view;
}

Array Array::permute(const Dims& order) const {
  Array view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape_[axis] = shape_[static_cast<int>(order[axis])];
    view.strides_[axis] = strides_[static_cast<int>(order[axis])];
  }
  return view;
}

Array Array::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  const auto inside = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + size(axis) : at, 0, size(axis));
  };
  Shape shape = shape_;
  Strides strides = strides_;
  shape[axis] = (std::max(inside(stop), inside(start)) - inside(start) + step - 1) / step;
  strides[axis] *= step;
  return as_strided(shape, strides, inside(start) * strides_[axis]);
}

Array Array::select(int axis, std::int64_t index) const {
  Array view = slice(axis, index);
  view.shape_.erase(axis < 0 ? axis + rank() : axis);
  view.strides_.erase(axis < 0 ? axis + rank() : axis);
  return view;
}

Array Array::unsqueeze(int axis) const {
  Array view = *this;
  view.shape_.insert(axis < 0 ? axis + rank() + 1 : axis, 1);
  view.strides_.insert(axis < 0 ? axis + rank() + 1 : axis, 0);
  return view;
}

Array Array::expand(const Shape& shape) const {
  Shape sizes = shape;
  Strides strides = Strides::filled(shape.size(), 0);
  for (int axis = -rank(); axis < 0; ++axis) {
    if (sizes[axis] == -1) sizes[axis] = shape_[axis];
    if (sizes[axis] == shape_[axis]) strides[axis] = strides_[axis];
  }
  return as_strided(sizes, strides);
}

Array Array::reshape(const Shape& shape) const {
  Shape sizes = shape;
  for (std::int64_t& size : sizes) {
    if (size == -1) size = numel() / -count_of(shape);
  }
  return contiguous().as_strided(sizes, row_major(sizes));
}

Array Array::clone() const {
  Array copy(shape_, dtype_);
  OffsetIterator from = walk();
  for (Real& element : *copy.storage_) element = data()[from.next()];
  return copy;
}

Array Array::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  Array copy = clone();
  copy.dtype_ = dtype;
  for (Real& element : *copy.storage_) element = cast(element, dtype_, dtype);
  return copy;
}

const Array& Array::copy_(const Array& source) const {
  const Array values = (source.storage_ == storage_ ? source.clone() : source).to(dtype_);
  OffsetIterator from = values.expand(shape_).walk();
  OffsetIterator into = walk();
  for (std::int64_t left = numel(); left > 0; --left) {
    data()[into.next()] = values.data()[from.next()];
  }
  return *this;
}

}  // namespace tenslet::reference
