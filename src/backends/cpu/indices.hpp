#pragma once

#include <atomic>
#include <cstdint>

#include "backends/cpu/simd/routines.hpp"
#include "base/check.hpp"
#include "ir/indexer.hpp"

namespace tenslet::cpu {

/// The first element of a row of int32 or int64.
inline std::int64_t index_at(const MatrixView& indices, std::int64_t row) {
  const std::int64_t offset = row * indices.row_stride;
  if (indices.dtype == int64) return reinterpret_cast<const std::int64_t*>(indices.data)[offset];
  return reinterpret_cast<const std::int32_t*>(indices.data)[offset];
}

/// Keeps an index that was out of range until the workers, which must not throw, have finished.
class IndexCheck {
 public:
  explicit IndexCheck(std::int64_t size) : size_(size) {}

  /// Whether the index is in range.
  bool operator()(std::int64_t index) {
    if (index >= 0 && index < size_) return true;
    fault_ = index;
    return false;
  }

  void report(ir::Indexer indexer) const {
    if (fault_ != 0) ir::refuse_index(indexer, fault_.load(), size_);
  }

 private:
  std::int64_t size_;
  /// Zero is never out of range.
  std::atomic<std::int64_t> fault_{0};
};

}  // namespace tenslet::cpu
