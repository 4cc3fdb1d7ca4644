// Strings of bytes that are written once and read in any order, and may be more than memory holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tenslet::models {

/// The latest bytes are in memory, and the rest in a temporary file. Throws FileError.
class Records {
 public:
  Records() = default;
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;
  ~Records();

  void append(std::span<const std::byte> record);

  std::int64_t size() const { return std::ssize(starts_) - 1; }
  std::int64_t bytes() const { return starts_.back(); }
  std::int64_t bytes_of(std::int64_t record) const { return starts_[record + 1] - starts_[record]; }

  /// From an offset into all the records, one after the other.
  void read_at(std::int64_t offset, std::span<std::byte> bytes) const;

  template <class T>
  std::vector<T> read(std::int64_t record) const {
    std::vector<T> values(bytes_of(record) / sizeof(T));
    read_at(starts_[record], std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  void spill();

  std::vector<std::int64_t> starts_{0};
  std::vector<std::byte> latest_;
  std::int64_t spilled_ = 0;
  int file_ = -1;
};

}  // namespace tenslet::models
