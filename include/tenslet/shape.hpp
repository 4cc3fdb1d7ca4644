#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include <tenslet/export.hpp>

namespace tenslet {

/// The most axes that a tensor may have.
inline constexpr int max_rank = 10;

/// Up to `max_rank` integers, held without an allocation. Growing past that throws ArgumentError.
class TENSLET_API Dims {
 public:
  using value_type = std::int64_t;

  Dims() = default;
  Dims(std::span<const std::int64_t> values);
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span(values)) {}

  /// `count` copies of `value`.
  static Dims filled(int count, std::int64_t value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }

  /// Unchecked. A negative position counts from the end.
  std::int64_t& operator[](int at) { return begin()[at < 0 ? at + size_ : at]; }
  std::int64_t operator[](int at) const { return begin()[at < 0 ? at + size_ : at]; }

  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return begin() + size_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return begin() + size_; }

  void insert(int at, std::int64_t value);
  void erase(int at);
  void push_back(std::int64_t value) { insert(size_, value); }

  /// The values at positions [first, last). Negative positions count from the end.
  Dims slice(int first, int last) const;

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

using Shape = Dims;
/// Counted in elements, and never negative.
using Strides = Dims;

/// "[2, 3]".
TENSLET_API std::string to_string(const Dims& dims);

}  // namespace tenslet
