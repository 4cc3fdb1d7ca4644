// The reference's tensor. It has Tensor's interface, so that one generic lambda states both what a
// case runs and what it expects.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include <tenslet/dtype.hpp>
#include <tenslet/shape.hpp>

#include "cases/reference/formats.hpp"

namespace tenslet::reference {

/// The true value of an element, and how far from it a right implementation may be before it
/// rounds into the element's dtype.
struct Real {
  double value = 0;
  double error = 0;
};

/// A result that is computed in float32, where it may overflow.
Real computed(double value, double error);

/// An element as the next operation sees it: a half was rounded, unless the two were fused.
Real loaded(Real element, DType dtype);

/// The error of a float32 sum of `count` terms in any order, as a fraction of the sum of their
/// magnitudes. Roundings add up like a random walk, and their worst case would hide a dropped term.
/// Only equal terms keep rounding the same way, so only they are allowed it.
double summation_error(std::int64_t count, bool are_equal = false);

std::int64_t count_of(const Shape& shape);
Strides row_major(const Shape& shape);
Shape broadcast(const Shape& a, const Shape& b);

/// The elements from a layout's first to its last.
std::int64_t extent_of(const Shape& shape, const Strides& strides);

/// Visits the offsets of a layout in row-major order.
class OffsetIterator {
 public:
  OffsetIterator(const Shape& shape, const Strides& strides) : shape_(shape), strides_(strides) {}

  std::int64_t next() {
    const std::int64_t offset = offset_;
    for (int axis = shape_.size() - 1; axis >= 0; --axis) {
      offset_ += strides_[axis];
      if (++index_[axis] < shape_[axis]) break;
      offset_ -= strides_[axis] * shape_[axis];
      index_[axis] = 0;
    }
    return offset;
  }

 private:
  Shape shape_;
  Strides strides_;
  std::int64_t index_[max_rank] = {};
  std::int64_t offset_ = 0;
};

class Array {
 public:
  /// Contiguous zeros.
  Array(const Shape& shape, DType dtype);
  /// Numbers, which promote as those that Tenslet's operations take.
  Array(bool number);
  Array(int number);
  Array(double number);

  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  DType dtype() const { return dtype_; }
  bool is_number() const { return is_number_; }
  int rank() const { return shape_.size(); }
  std::int64_t size(int axis) const { return shape_[axis]; }
  std::int64_t numel() const { return count_of(shape_); }

  /// The first element, from which `walk` counts.
  Real* data() const { return storage_->data() + offset_; }
  OffsetIterator walk() const { return {shape_, strides_}; }

  Array transpose(int a, int b) const;
  Array T() const;
  Array permute(const Dims& order) const;
  Array slice(int axis, std::int64_t start,
              std::int64_t stop = std::numeric_limits<std::int64_t>::max(),
              std::int64_t step = 1) const;
  Array select(int axis, std::int64_t index) const;
  Array squeeze(int axis) const { return select(axis, 0); }
  Array unsqueeze(int axis) const;
  Array expand(const Shape& shape) const;
  Array as_strided(const Shape& shape, const Strides& strides, std::int64_t offset = 0) const;

  Array reshape(const Shape& shape) const;
  Array contiguous() const { return strides_ == row_major(shape_) ? *this : clone(); }
  Array clone() const;
  Array to(DType dtype) const;
  const Array& copy_(const Array& source) const;

 private:
  Array(double number, DType dtype);

  std::shared_ptr<std::vector<Real>> storage_;
  Shape shape_;
  Strides strides_;
  std::int64_t offset_ = 0;
  DType dtype_;
  bool is_number_ = false;
};

/// Hands out an array's elements in row-major order, as an operation sees them.
class Reader {
 public:
  explicit Reader(const Array& array) : array_(array), walk_(array.walk()) {}

  Real next() { return loaded(array_.data()[walk_.next()], array_.dtype()); }

 private:
  Array array_;
  OffsetIterator walk_;
};

}  // namespace tenslet::reference
