#include "cases/harness/compare.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include <fmt/core.h>

namespace tenslet::cases {
namespace {

using reference::Real;

/// Gathers wrong elements into a report that is short however many there are.
class Report {
 public:
  explicit Report(const Shape& shape)
      : shape_(shape), low_(shape), high_(Dims::filled(shape.size(), 0)) {}

  void add(std::int64_t position, double got, Real want) {
    Mistake mistake{shape_, got, want};
    for (int axis = shape_.size() - 1; axis >= 0; --axis) {
      mistake.at[axis] = position % shape_[axis];
      position /= shape_[axis];
      low_[axis] = std::min(low_[axis], mistake.at[axis]);
      high_[axis] = std::max(high_[axis], mistake.at[axis]);
    }
    if (count_ == 0 || mistake.size() > worst_.size()) worst_ = mistake;
    if (count_ < shown) first_ += "\n    " + mistake.text();
    ++count_;
    nans_ += std::isnan(got) ? 1 : 0;
    zeros_ += got == 0 ? 1 : 0;
  }

  std::string text() const {
    if (count_ == 0) return {};
    return fmt::format("{} of {} wrong ({} NaN, {} zero) in {}, within {}..{}\n    worst {}{}",
                       count_, reference::count_of(shape_), nans_, zeros_, to_string(shape_),
                       to_string(low_), to_string(high_), worst_.text(), first_);
  }

 private:
  static constexpr int shown = 4;

  struct Mistake {
    Dims at;
    double got = 0;
    Real want;

    double size() const {
      const double distance = std::abs(got - want.value);
      return std::isnan(distance) ? std::numeric_limits<double>::infinity() : distance;
    }

    std::string text() const {
      return fmt::format("{} got {:.9g} want {:.9g} +- {:.2g}", to_string(at), got, want.value,
                         want.error);
    }
  };

  Shape shape_;
  Dims low_;
  Dims high_;
  std::int64_t count_ = 0;
  std::int64_t nans_ = 0;
  std::int64_t zeros_ = 0;
  Mistake worst_;
  std::string first_;
};

bool is_right(double got, Real want, DType dtype) {
  if (std::isnan(want.value)) return std::isnan(got);
  if (std::isinf(want.value)) return got == want.value;
  // A bound that admits anything is a fault in the case.
  if (!std::isfinite(want.error)) return false;
  if (!is_float(dtype) && !is_fp8(dtype)) return std::abs(got - want.value) <= want.error;
  return reference::stored(want.value - want.error, dtype) <= got &&
         got <= reference::stored(want.value + want.error, dtype);
}

std::string compare_kinds(const Result& got, const Shape& shape, DType dtype) {
  if (got.shape == shape && got.dtype == dtype) return {};
  return fmt::format("got {}{}, want {}{}", to_string(got.dtype), to_string(got.shape),
                     to_string(dtype), to_string(shape));
}

}  // namespace

Result download(const Tensor& tensor) {
  const std::size_t width = size_of(tensor.dtype());
  const std::int64_t extent = reference::extent_of(tensor.shape(), tensor.strides());
  Result result{tensor.shape(), tensor.dtype(), std::vector<std::byte>(tensor.numel() * width)};
  if (tensor.is_contiguous() || extent == 0) {
    tensor.read(result.bytes);
    return result;
  }
  std::vector<std::byte> memory(extent * width);
  tensor.as_strided({extent}, {1}).read(memory);
  reference::OffsetIterator walk(tensor.shape(), tensor.strides());
  for (std::size_t at = 0; at < result.bytes.size(); at += width) {
    std::memcpy(&result.bytes[at], &memory[walk.next() * width], width);
  }
  return result;
}

std::string compare(const Result& got, const reference::Array& want, bool signed_zeros) {
  if (auto text = compare_kinds(got, want.shape(), want.dtype()); !text.empty()) return text;
  Report report(got.shape);
  reference::OffsetIterator walk = want.walk();
  const std::size_t width = size_of(got.dtype);
  const std::int64_t count = want.numel();
  for (std::int64_t position = 0; position < count; ++position) {
    const double value = reference::decode(&got.bytes[position * width], got.dtype);
    const Real expected = want.data()[walk.next()];
    const bool has_wrong_sign =
        signed_zeros && value == 0 && std::signbit(value) != std::signbit(expected.value);
    if (has_wrong_sign || !is_right(value, expected, got.dtype)) {
      report.add(position, value, expected);
    }
  }
  return report.text();
}

std::string compare_bits(const Result& got, const Result& want) {
  if (auto text = compare_kinds(got, want.shape, want.dtype); !text.empty()) return text;
  if (got == want) return {};
  Report report(got.shape);
  const std::size_t width = size_of(got.dtype);
  for (std::size_t at = 0; at < got.bytes.size(); at += width) {
    if (std::memcmp(&got.bytes[at], &want.bytes[at], width) == 0) continue;
    report.add(static_cast<std::int64_t>(at / width), reference::decode(&got.bytes[at], got.dtype),
               {reference::decode(&want.bytes[at], got.dtype)});
  }
  return report.text();
}

}  // namespace tenslet::cases
