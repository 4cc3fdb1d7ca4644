#include "base/shape.hpp"

#include <functional>
#include <numeric>

#include "base/check.hpp"

namespace tenslet {
namespace {

void require_rank(std::size_t rank) {
  require(rank <= max_rank, "a tensor has at most {} axes, but {} are needed", max_rank, rank);
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) : size_(static_cast<int>(values.size())) {
  require_rank(values.size());
  std::copy(values.begin(), values.end(), begin());
}

Dims Dims::filled(int count, std::int64_t value) {
  Dims dims;
  while (dims.size() < count) dims.push_back(value);
  return dims;
}

void Dims::insert(int at, std::int64_t value) {
  require_rank(static_cast<std::size_t>(size_) + 1);
  std::copy_backward(begin() + at, end(), end() + 1);
  values_[static_cast<std::size_t>(at)] = value;
  ++size_;
}

void Dims::erase(int at) {
  std::copy(begin() + at + 1, end(), begin() + at);
  --size_;
}

Dims Dims::slice(int first, int last) const {
  const auto position = [&](int at) { return begin() + (at < 0 ? at + size_ : at); };
  return {std::span(position(first), position(last))};
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int at = 0; at < dims.size(); ++at) text += fmt::format("{}{}", at ? ", " : "", dims[at]);
  return text + "]";
}

std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  for (int axis = -from.size(); axis < 0; ++axis) {
    if (from[axis] != 1 && from[axis] != to[axis]) return false;
  }
  return true;
}

Dims spliced(const Dims& dims, int first, int last, const Dims& middle) {
  Dims result = dims.slice(0, first);
  for (const std::int64_t value : middle) result.push_back(value);
  for (int at = last; at < dims.size(); ++at) result.push_back(dims[at]);
  return result;
}

Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

std::optional<Strides> reshaped_strides(const Shape& shape, const Strides& strides,
                                        const Shape& new_shape) {
  if (element_count(shape) <= 1) return contiguous_strides(new_shape);

  // From the inside out, cut the new axes from runs of old axes that step evenly through memory.
  Strides result = new_shape;
  int old_axis = shape.size() - 1;
  std::int64_t run_size = 1;
  std::int64_t run_stride = 1;
  for (int axis = new_shape.size() - 1; axis >= 0; --axis) {
    while (run_size % new_shape[axis] != 0) {
      if (old_axis < 0) return std::nullopt;
      if (run_size == 1) {
        run_stride = strides[old_axis];
      } else if (shape[old_axis] != 1 && strides[old_axis] != run_size * run_stride) {
        return std::nullopt;
      }
      run_size *= shape[old_axis--];
    }
    result[axis] = run_stride;
    run_size /= new_shape[axis];
    run_stride *= new_shape[axis];
  }
  return result;
}

}  // namespace tenslet
