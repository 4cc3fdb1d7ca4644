#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tenslet::cuda {

/// Compiled kernels in a folder, a file to each. Any number of threads and processes may share it.
/// Whatever is wrong with the folder or an entry shows only as a miss.
class DiskCache {
 public:
  /// Room for some ten thousand kernels.
  static constexpr std::int64_t default_capacity = std::int64_t{1} << 30;

  /// With an empty name, nothing is kept. The least recently used entries are deleted to stay
  /// within `capacity` bytes. Each further process that is compiling may add an eighth of that.
  explicit DiskCache(std::string folder, std::int64_t capacity = default_capacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, std::string_view value) const;

 private:
  /// Deletes entries until `bytes` are left at most.
  void evict(std::int64_t bytes) const;

  std::string folder_;
  std::int64_t capacity_;
  /// What may still be stored before the folder is measured again, which reads all its names.
  mutable std::atomic<std::int64_t> headroom_ = 0;
};

}  // namespace tenslet::cuda
